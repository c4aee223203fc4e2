"""Checks what is built."""
