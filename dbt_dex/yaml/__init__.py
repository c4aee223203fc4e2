"""Pure functions over YAML text."""
