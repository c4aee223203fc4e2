"""Questions about rows. Each is answered in the warehouse, and only aggregates come back."""
