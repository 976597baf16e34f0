"""Figures from detections and true boxes. Nothing here runs a network."""
