"""Holds a project to the conventions of the layers that its config names."""
