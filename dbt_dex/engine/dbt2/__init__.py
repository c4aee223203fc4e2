"""dbt 2 as a program: asking it about a project, and reading what it writes."""
