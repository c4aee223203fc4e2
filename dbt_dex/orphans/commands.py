"""The command that finds what the project no longer builds."""

from __future__ import annotations

from dataclasses import replace

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope, StrPath
from dbt_dex.command import Offer, command


@command("maintain orphans", tool=Offer("reads", summary="List the tables and views that no node builds."))
@click.option("--drop", is_flag=True, help="Drop those in dev. It asks first, unless --confirm is given.")
@click.option("--state", metavar="DIR", help="Production's artifacts, which say what it builds and where.")
def orphans(scope: Scope, *, drop: bool = False, state: StrPath | None = None, confirm: bool = False) -> Report:
    """List the tables and views that no node builds, and the schemas that a killed `ci` left.

    For production's it only prints the statements.

    Example: dbt-dex maintain orphans --drop --confirm
    """
    from dbt_dex.orphans import sweeping

    scope = replace(scope, state=str(state)) if state else scope
    return sweeping.orphans(scope.confirming(confirm), drop=drop)
