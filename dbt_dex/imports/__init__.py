"""Plans models from what another tool describes."""
