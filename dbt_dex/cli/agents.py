"""Arguments and help texts of `mcp`."""

import click

COMMANDS: list[click.Command] = []
