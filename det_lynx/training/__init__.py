"""Learning one task from cached features."""
