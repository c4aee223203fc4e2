"""Writes new models the way that the project already does."""
