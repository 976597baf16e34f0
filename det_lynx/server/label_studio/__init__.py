"""Label Studio's protocol for an ML backend, for rectangle predictions."""
