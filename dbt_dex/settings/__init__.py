"""What a person has configured or allowed."""
