"""Arguments and help texts of runs and jobs."""

import click

COMMANDS: list[click.Command] = []
TRANSFORM_COMMANDS: list[click.Command] = []
