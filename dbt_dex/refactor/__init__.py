"""Renames, removes and places, with proof."""
