"""Model folders and task files."""
