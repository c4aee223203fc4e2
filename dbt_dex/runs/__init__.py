"""Runs dbt on the record, and jobs."""
