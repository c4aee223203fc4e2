"""Detects drift from the stored baseline, and plans fixes for it."""

AXES = ("schema", "volume", "grain", "semantic")
