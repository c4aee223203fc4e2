"""Compares and attributes rows. Each question is answered in the warehouse, and only aggregates come back."""
