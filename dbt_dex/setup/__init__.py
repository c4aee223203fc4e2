"""Starts a project with dbt-dex, and checks that all is in place."""
