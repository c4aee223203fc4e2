"""Every change that dbt-dex makes to dbt."""
