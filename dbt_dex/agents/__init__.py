"""Serves coding agents over MCP, and holds them to what a person allowed."""
