"""The commands that show what the warehouse holds."""

from __future__ import annotations

from dataclasses import replace

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import GROUPS, NO_HELP_TO_AN_AGENT, Offer, command

GROUPS["explore"] = "See what the warehouse holds."
DEFAULT_ROWS = 100
_refresh = click.option("--refresh", is_flag=True, help="Scan again, even if a cached profile looks current.")
_full = click.option("--full", is_flag=True, help="Describe every table, not only the 50 that are read most.")
_ROWS = "The most rows to return, up to 1,000."
row_limit = click.option("--limit", type=int, metavar="N", default=DEFAULT_ROWS, show_default=True, help=_ROWS)


@command("explore map", tool=Offer("reads", "full verify"), method="map")
@_full
@_refresh
def warehouse_map(scope: Scope, *, full: bool = False, refresh: bool = False) -> Report:
    """List the tables with their rows, keys, personal data and likely joins.

    Example: dbt-dex explore map --full
    """
    from dbt_dex.explore import exploring

    return exploring.warehouse_map(scope, full=full, refresh=refresh)


@command("explore profile", tool=Offer("reads", "objects", {"objects": "Models, seeds, source.table or schema.table."}))
@click.argument("objects", metavar="TABLE...", nargs=-1, required=True)
@_refresh
def profile(scope: Scope, *objects: str, refresh: bool = False) -> Report:
    """Show a table's proven keys, null rates, ranges and small sets of values.

    Example: dbt-dex explore profile orders shop.payments
    """
    from dbt_dex.explore import exploring

    return exploring.profile(scope, objects, refresh=refresh)


@command("explore relationships", tool=Offer("reads", "verify", {"verify": "Count the matches of each join."}))
def relationships(scope: Scope, *, verify: bool = False) -> Report:
    """List the joins that tests declare or names suggest. With --verify, measure each.

    Example: dbt-dex explore relationships --verify
    """
    from dbt_dex.explore import exploring

    return exploring.relationships(replace(scope, measure=True) if verify else scope)


@command("explore diagram", tool=NO_HELP_TO_AN_AGENT)
@_full
def diagram(scope: Scope, *, full: bool = False) -> Report:
    """Print the tables and their joins as a Mermaid diagram.

    Example: dbt-dex explore diagram > warehouse.mmd
    """
    from dbt_dex.explore import exploring

    return exploring.diagram(scope, full=full)


@command("explore query", tool=Offer("reads", "sql limit", {"sql": "It may name models and source.table directly."}))
@click.argument("sql")
@row_limit
def query(scope: Scope, sql: str, limit: int = DEFAULT_ROWS) -> Report:
    """Run one read-only select, for at most 30 s. Personal data can be counted but not shown.

    Example: dbt-dex explore query "select status, count(*) from orders group by 1"
    """
    from dbt_dex.explore import exploring

    return exploring.query(scope, sql, limit)
