"""Pure functions over SQL text."""
