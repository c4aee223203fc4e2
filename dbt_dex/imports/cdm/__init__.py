"""A star schema from a dlt canonical data model."""
