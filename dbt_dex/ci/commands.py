"""The command that reviews a branch."""

from __future__ import annotations

from collections.abc import Callable

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope, StrPath
from dbt_dex.ci.verdict import LEVELS
from dbt_dex.command import Offer, command


@command("ci", tool=Offer("destructive", "base fail_on"))
@click.option("--base", required=True, metavar="REF", help="The branch that this one will be merged into.")
@click.option("--state", metavar="DIR", help="Production's artifacts, to read unchanged models from its relations.")
@click.option(
    "--fail-on",
    type=click.Choice(LEVELS),
    default="error",
    show_default=True,
    help="What fails the review. Each level includes the ones before it, but for exposure.",
)
def ci(
    scope: Scope,
    base: str,
    state: StrPath | None = None,
    fail_on: str = "error",
    *,
    confirm: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Review a branch: validate it, build what it affects in a throwaway schema, and compare the rows.

    It keeps to the base's guards and budget, never asks, and drops the schemas that it made.

    Example: dbt-dex ci --base origin/main --report-dir review
    """
    from dbt_dex.ci import running

    return running.ci(scope, base, state, fail_on, confirm=confirm, progress=progress or (lambda _: None))
