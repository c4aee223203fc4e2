"""Generates a model's unit test, and scores its tests by mutation testing."""
