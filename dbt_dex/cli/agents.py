"""Arguments and help texts of `mcp`."""

import click

from dbt_dex.cli.options import Options
from dbt_dex.errors import DexError


@click.command()
@click.option(
    "--allow-dir", "folders", metavar="DIR", multiple=True, help="Let the agent's commands read files here too."
)
@click.option("--allow-unchecked", is_flag=True, help="Let its builds run what the guard cannot read, such as Python.")
@click.pass_context
def mcp(context: click.Context, folders: tuple[str, ...], allow_unchecked: bool) -> None:
    """Serve these commands to a coding agent, over standard input and output.

    The project, the target and the budget for each call are fixed here, and the agent cannot change them.

    Example: dbt-dex mcp --target dev --budget 2min
    """
    from importlib.util import find_spec

    options: Options = context.obj
    if not find_spec("mcp"):
        raise DexError("The MCP SDK is not installed.", "Run: pip install 'dbt-dex[mcp]'")

    from dbt_dex.agents.calls import Host
    from dbt_dex.agents.server import serve

    serve(context.find_root().command, Host.of(options.scope, folders, allow_unchecked))


COMMANDS: list[click.Command] = [mcp]
