"""The networks that tasks adapt."""
