"""Imports models from other tools: dlt canonical data models and Metabase transforms."""
