"""Checks the rows of built models: keys, joins, nulls and declarations."""
