"""Detects drift from the stored baseline, and plans fixes for it."""
