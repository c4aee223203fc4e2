"""Estimates, budgets and the meter."""
