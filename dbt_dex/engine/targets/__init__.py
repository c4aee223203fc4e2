"""The profile's other targets, and what they build."""
