"""The connection to the warehouse, and the gate in front of it."""
