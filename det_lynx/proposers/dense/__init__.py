"""A small dense head for each task, on a frozen ViT."""
