"""Reads and writes the project's files, `.dex/` and git."""
