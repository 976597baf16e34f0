"""OWL-ViT, cut into a frozen trunk and a tail per task."""
