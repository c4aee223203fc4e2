"""What differs by warehouse, described without loading dbt."""
