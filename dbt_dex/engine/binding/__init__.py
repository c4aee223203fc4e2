"""Binding: the warehouse resolves a query's names and types without running it, so nothing has to be built."""
