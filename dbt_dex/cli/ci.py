"""Arguments and help texts of `ci`."""

import click

COMMANDS: list[click.Command] = []
