"""Finds plugins and calls them."""
