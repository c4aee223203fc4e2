"""Arguments and help texts of the authoring commands."""

import click

COMMANDS: list[click.Command] = []
