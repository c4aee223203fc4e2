"""The command that compares a model's rows."""

from __future__ import annotations

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import Offer, command


@command("diff", tool=Offer("reads", "model base sample"))
@click.argument("model")
@click.option("--base", metavar="REF", help="Compare with the code where the branch left REF. The default is HEAD.")
@click.option("--against", metavar="TARGET", help="Compare with the table that another target has built.")
@click.option(
    "--sample", type=int, default=0, metavar="N", help="Show up to N rows that differ, without personal data."
)
def diff(scope: Scope, model: str, *, base: str | None = None, against: str | None = None, sample: int = 0) -> Report:
    """Count the rows and values of a model that differ.

    Example: dbt-dex diff orders --base main
    """
    from dbt_dex.diff import comparing

    return comparing.diff(scope, model, base, against, sample)
