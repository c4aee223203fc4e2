"""Arguments and help texts of the lineage and refactoring commands."""

import click

COMMANDS: list[click.Command] = []
