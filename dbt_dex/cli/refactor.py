"""Arguments and help texts of the lineage and refactoring commands."""

from typing import IO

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


@click.command()
@click.argument("kind")
@click.argument("old")
@click.argument("new")
@click.pass_obj
def rename(options: Options, kind: str, old: str, new: str) -> Report:
    """Plan a rename across SQL, Jinja and YAML, and prove that nothing else changes.

    KIND is column, model, seed, snapshot, source, macro or var. A column is written model.column, and a source's
    table source.table.

    Example: dbt-dex transform rename column stg_orders.status order_status
    """
    from dbt_dex.commands import refactor

    return refactor.rename(options.scope, kind, old, new, confirm=options.confirm)


@click.command()
@click.argument("kind")
@click.argument("name")
@click.option(
    "--edits-file", type=click.File("rb"), metavar="FILE", help="Edits that remove its reads, or - for standard input."
)
@click.pass_obj
def remove(options: Options, kind: str, name: str, edits_file: IO[bytes] | None) -> Report:
    """Plan the removal of a definition. It is refused while anything reads it.

    KIND is column, model, seed, snapshot, source, macro or var.

    Example: dbt-dex transform remove column stg_orders.discount
    """
    from dbt_dex.commands import refactor
    from dbt_dex.plans.payload import MAX_PAYLOAD_BYTES, parse_payload

    edits = parse_payload(edits_file.read(MAX_PAYLOAD_BYTES + 1)) if edits_file else []
    return refactor.remove(options.scope, kind, name, edits, confirm=options.confirm)


@click.command()
@click.argument("column")
@click.option("--targets", metavar="A,B", required=True, help="The models that need the column.")
@click.option("--expr", metavar="SQL", required=True, help="How it is computed from other columns.")
@click.option("--explain", is_flag=True, help="Give the reasoning only, and store no plan.")
@click.pass_obj
def place(options: Options, column: str, targets: str, expr: str, explain: bool) -> Report:
    """Plan a derived column once, in the lowest model that all targets descend from.

    Example: dbt-dex transform place net --targets orders,returns --expr "amount - discount"
    """
    from dbt_dex.commands import refactor

    names = [name.strip() for name in targets.split(",") if name.strip()]
    return refactor.place(options.scope, column, names, expr, explain=explain, confirm=options.confirm)


COMMANDS: list[click.Command] = [references, lineage, dependencies, rename, remove, place]
