"""The commands that answer from the lineage index."""

from __future__ import annotations

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import COVERED, Offer, command
from dbt_dex.files.completions import KINDS, nodes

_refresh = click.option("--refresh", is_flag=True, help="Build the index again, from the warehouse's columns now.")


@command("transform references", tool=Offer("reads", "names kind usage"), completes={"names": nodes, "kind": KINDS})
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option(
    "--kind",
    metavar="KIND",
    help="model, seed, snapshot, source, macro, var, column, metric, entity, dimension or measure.",
)
@click.option("--usage", is_flag=True, help="Show how models filter, join and aggregate a column.")
@_refresh
def references(
    scope: Scope, *names: str, kind: str | None = None, usage: bool = False, refresh: bool = False
) -> Report:
    """List where names are used, with file and line.

    A column written as model.column is followed through its lineage. A bare one is matched by name.

    Example: dbt-dex transform references stg_orders.status --usage
    """
    from dbt_dex.lineage import queries

    return queries.references(scope, names, kind=kind, usage=usage, refresh=refresh)


@command(
    "transform lineage",
    tool=Offer("reads", "name upstream downstream depth", {"name": "A model, or model.column."}),
    completes={"name": nodes},
)
@click.argument("name")
@click.option("--upstream", is_flag=True, help="Only what it is made from.")
@click.option("--downstream", is_flag=True, help="Only what is made from it.")
@click.option("--depth", type=int, metavar="N", help="Stop after N steps.")
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart in place of the tree.")
@_refresh
def lineage(
    scope: Scope,
    name: str,
    *,
    direction: str | None = None,
    upstream: bool = False,
    downstream: bool = False,
    depth: int | None = None,
    mermaid: bool = False,
    refresh: bool = False,
) -> Report:
    """Show what a model or a column is made from, and what it feeds.

    Example: dbt-dex transform lineage orders.amount
    """
    from dbt_dex.lineage import queries

    direction = direction or (None if upstream == downstream else "upstream" if upstream else "downstream")
    return queries.lineage(scope, name, direction, depth, mermaid=mermaid, refresh=refresh)


@command("transform dependencies", tool=COVERED)
@click.argument("model")
@_refresh
def dependencies(scope: Scope, model: str, *, refresh: bool = False) -> Report:
    """List what a model must run after, in build order.

    Example: dbt-dex transform dependencies customers
    """
    from dbt_dex.lineage import queries

    return queries.dependencies(scope, model, refresh=refresh)
