"""Images, labels and their file formats."""
