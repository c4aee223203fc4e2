"""Has dbt parse a project, as it is or with edits laid over it."""
