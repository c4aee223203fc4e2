"""Names the downstream columns and metrics that a change reaches."""
