"""The command that serves coding agents."""

from __future__ import annotations

from collections.abc import Sequence

import click

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import A_PERSONS_DECISION, command


@command("mcp", tool=A_PERSONS_DECISION, method="", reads_project=False)
@click.option(
    "--allow-dir", "folders", metavar="DIR", multiple=True, help="Let the agent's commands read files here too."
)
@click.option("--allow-unchecked", is_flag=True, help="Let its builds run what the guard cannot read, such as Python.")
def mcp(scope: Scope, folders: Sequence[str], allow_unchecked: bool) -> Report:
    """Serve these commands to a coding agent, over standard input and output.

    The project, the target and the budget for each call are fixed here, and the agent cannot change them.

    Example: dbt-dex mcp --target dev --budget 2min
    """
    from importlib.util import find_spec

    if not find_spec("mcp"):
        raise DexError("The MCP SDK is not installed.", "Run: pip install 'dbt-dex[mcp]'")

    from dbt_dex.agents.calls import Host
    from dbt_dex.agents.server import serve

    serve(click.get_current_context().find_root().command, Host.of(scope, folders, allow_unchecked))
    return Report()
