"""Adapters for any torch module. Nothing here knows of detection."""
