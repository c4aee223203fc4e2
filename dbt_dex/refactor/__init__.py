"""Refactorings (rename, remove, add a derived column), each checked to change nothing else."""
