"""Pretrained networks: finding their files, telling them apart, and running them fast."""
