"""Serves coding agents over MCP, and limits them to what a person has allowed."""
