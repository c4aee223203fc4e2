"""Arguments and help texts of the data commands."""

import click

COMMANDS: list[click.Command] = []
