"""Naming each candidate from a frozen network's description of its crop, by statistics that add up."""
