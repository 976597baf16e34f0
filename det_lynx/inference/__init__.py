"""From an image to the fused boxes of every task."""
