"""A resident process that keeps dbt imported and a project loaded, and forks a fresh child for each command."""
