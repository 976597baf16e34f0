"""Finding near-identical images, so that no split divides them."""
