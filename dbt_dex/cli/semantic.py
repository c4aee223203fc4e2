"""Arguments and help texts of the semantic layer's commands."""

import click


@click.group()
def semantic() -> None:
    """Plan changes to the semantic layer."""
