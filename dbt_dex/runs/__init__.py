"""Runs dbt commands and records their history, and runs scheduled jobs."""
