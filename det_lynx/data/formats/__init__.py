"""Label formats: reading, writing and converting them."""
