"""Runs a branch as production will: on copies of its tables, or on history fed in slices."""
