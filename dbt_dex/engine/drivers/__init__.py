"""The two ways to run a dbt command: dbt 1 in this process, and dbt 2 as a program."""
