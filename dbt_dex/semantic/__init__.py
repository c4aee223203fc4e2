"""Semantic layers, whichever format they are written in."""
