"""What has moved since the baseline, and what to do about it."""
