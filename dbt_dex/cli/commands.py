"""The command that sets up shell completion."""

from __future__ import annotations

import click

from dbt_dex.base.report import Report
from dbt_dex.cli.shells import SCRIPTS
from dbt_dex.command import NO_HELP_TO_AN_AGENT, command


@command("completion", tool=NO_HELP_TO_AN_AGENT, method="")
@click.argument("shell", type=click.Choice(list(SCRIPTS)))
def completion(shell: str) -> Report:
    """Print the script that completes commands, flags and names in a shell.

    Example: eval "$(dbt-dex completion bash)"
    """
    return Report({"shell": shell, "script": SCRIPTS[shell]}, view="completion")
