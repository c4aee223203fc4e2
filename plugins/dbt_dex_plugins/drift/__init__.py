"""The checks of `maintain check`."""
