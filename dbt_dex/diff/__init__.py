"""Compares a model's rows."""
