"""Arguments and help texts of the lineage and refactoring commands."""

import click

from dbt_dex.cli.options import Options
from dbt_dex.report import Report

_refresh = click.option("--refresh", is_flag=True, help="Build the index again, from the warehouse's columns now.")


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option(
    "--kind",
    metavar="KIND",
    help="model, seed, snapshot, source, macro, var, column, metric, entity, dimension or measure.",
)
@click.option("--usage", is_flag=True, help="Show how models filter, join and aggregate a column.")
@_refresh
@click.pass_obj
def references(options: Options, names: tuple[str, ...], kind: str | None, usage: bool, refresh: bool) -> Report:
    """List where names are used, with file and line.

    A column written as model.column is followed through its lineage. A bare one is matched by name.

    Example: dbt-dex transform references stg_orders.status --usage
    """
    from dbt_dex.commands import lineage

    return lineage.references(options.scope, names, kind=kind, usage=usage, refresh=refresh)


@click.command()
@click.argument("name")
@click.option("--upstream", is_flag=True, help="Only what it is made from.")
@click.option("--downstream", is_flag=True, help="Only what is made from it.")
@click.option("--depth", type=int, metavar="N", help="Stop after N steps.")
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart in place of the tree.")
@_refresh
@click.pass_obj
def lineage(
    options: Options, name: str, upstream: bool, downstream: bool, depth: int | None, mermaid: bool, refresh: bool
) -> Report:
    """Show what a model or a column is made from, and what it feeds.

    Example: dbt-dex transform lineage orders.amount
    """
    from dbt_dex.commands import lineage

    direction = None if upstream == downstream else "upstream" if upstream else "downstream"
    return lineage.lineage(options.scope, name, direction=direction, depth=depth, mermaid=mermaid, refresh=refresh)


@click.command()
@click.argument("model")
@_refresh
@click.pass_obj
def dependencies(options: Options, model: str, refresh: bool) -> Report:
    """List what a model must run after, in build order.

    Example: dbt-dex transform dependencies customers
    """
    from dbt_dex.commands import lineage

    return lineage.dependencies(options.scope, model, refresh=refresh)


COMMANDS: list[click.Command] = [references, lineage, dependencies]
