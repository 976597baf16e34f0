"""Teach an object detector new classes without changing what it has learned."""
