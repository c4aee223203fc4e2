"""Writes a model's unit test, and measures its tests."""
