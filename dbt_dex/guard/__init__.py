"""What the guard needs to know beyond the project's graph."""
