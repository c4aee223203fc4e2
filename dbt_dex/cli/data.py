"""Arguments and help texts of the commands that read rows."""

import click

from dbt_dex.cli.options import Options
from dbt_dex.report import Report

_refresh = click.option("--refresh", is_flag=True, help="Scan again, even if a cached profile looks current.")
_full = click.option("--full", is_flag=True, help="Describe every table, not only the 50 that are read most.")


@click.command()
@click.argument("model")
@click.option("--base", metavar="REF", help="Compare with the code where the branch left REF. The default is HEAD.")
@click.option("--against", metavar="TARGET", help="Compare with the table that another target has built.")
@click.option(
    "--sample", type=int, default=0, metavar="N", help="Show up to N rows that differ, without personal data."
)
@click.pass_obj
def diff(options: Options, model: str, base: str | None, against: str | None, sample: int) -> Report:
    """Count the rows and values of a model that differ.

    Example: dbt-dex diff orders --base main
    """
    from dbt_dex.commands import diff

    return diff.diff(options.scope, model, base, against, sample)


@click.group()
def maintain() -> None:
    """Check that what is built is right, and stays so."""


@maintain.command()
@click.argument("objects", metavar="[TABLE]...", nargs=-1)
@click.pass_obj
def verify(options: Options, objects: tuple[str, ...]) -> Report:
    """Look for broken keys, joins that multiply or lose rows, empty columns and broken declarations.

    On a metered warehouse, the checks that scan need --verify and a budget.

    Example: dbt-dex maintain verify orders customers
    """
    from dbt_dex.commands import verify

    return verify.verify(options.scope, objects)


@click.group()
def explore() -> None:
    """See what the warehouse holds."""


@explore.command("map")
@_full
@_refresh
@click.pass_obj
def explore_map(options: Options, full: bool, refresh: bool) -> Report:
    """List the tables with their rows, keys, personal data and likely joins.

    Example: dbt-dex explore map --full
    """
    from dbt_dex.commands import explore

    return explore.warehouse_map(options.scope, full=full, refresh=refresh)


@explore.command()
@click.argument("objects", metavar="TABLE...", nargs=-1, required=True)
@_refresh
@click.pass_obj
def profile(options: Options, objects: tuple[str, ...], refresh: bool) -> Report:
    """Show a table's proven keys, null rates, ranges and small sets of values.

    Example: dbt-dex explore profile orders shop.payments
    """
    from dbt_dex.commands import explore

    return explore.profile(options.scope, objects, refresh=refresh)


@explore.command()
@click.pass_obj
def relationships(options: Options) -> Report:
    """List the joins that tests declare or names suggest. With --verify, measure each.

    Example: dbt-dex explore relationships --verify
    """
    from dbt_dex.commands import explore

    return explore.relationships(options.scope)


@explore.command()
@_full
@click.pass_obj
def diagram(options: Options, full: bool) -> Report:
    """Print the tables and their joins as a Mermaid diagram.

    Example: dbt-dex explore diagram > warehouse.mmd
    """
    from dbt_dex.commands import explore

    return explore.diagram(options.scope, full=full)


@explore.command()
@click.argument("sql")
@click.option(
    "--limit", type=int, metavar="N", default=100, show_default=True, help="The most rows to return, up to 1,000."
)
@click.pass_obj
def query(options: Options, sql: str, limit: int) -> Report:
    """Run one read-only select, for at most 30 s. Personal data can be counted but not shown.

    Example: dbt-dex explore query "select status, count(*) from orders group by 1"
    """
    from dbt_dex.commands import explore

    return explore.query(options.scope, sql, limit)


COMMANDS: list[click.Command] = [diff, explore, maintain]
