"""Generates new models that follow the project's conventions."""
