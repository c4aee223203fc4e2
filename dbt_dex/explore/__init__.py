"""Shows what the warehouse holds."""
