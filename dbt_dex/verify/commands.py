"""The command that checks what is built."""

from __future__ import annotations

import click

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import GROUPS, Offer, command

GROUPS["maintain"] = "Check that what is built is right, and stays so."


@command(
    "maintain verify",
    tool=Offer(
        "reads",
        "objects verify incremental",
        {"objects": "Models, seeds or source.table; all by default."},
        "Check what is built: keys, joins that multiply or lose rows, empty columns and declarations.",
    ),
)
@click.argument("objects", metavar="[TABLE]...", nargs=-1)
@click.option("--accept", is_flag=True, help="Accept today's findings, in .dex/accepted.json. Commit that file.")
@click.option("--show-accepted", is_flag=True, help="Report the accepted findings too.")
@click.option("--incremental", is_flag=True, help="Instead, compare incremental tables with their full refresh.")
def verify(
    scope: Scope, *objects: str, accept: bool = False, show_accepted: bool = False, incremental: bool = False
) -> Report:
    """Look for broken keys, joins that multiply or lose rows, empty columns and broken declarations.

    An accepted finding is reported again only when it gets clearly worse.
    On a metered warehouse, the checks that scan need --verify and a budget.

    Example: dbt-dex maintain verify orders customers
    """
    from dbt_dex.verify import verifying

    if incremental and (accept or show_accepted):
        raise DexError("--incremental does not go with accepted findings.", "Leave out --accept and --show-accepted.")
    if incremental:
        return verifying.against_refresh(scope, objects)
    return verifying.verify(scope, objects, accept=accept, show_accepted=show_accepted)
