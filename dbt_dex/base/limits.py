"""Limits that files and SQL share."""

MAX_DEPTH = 100
