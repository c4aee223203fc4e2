"""The commands that keep a baseline and compare with it."""

from __future__ import annotations

import click

from dbt_dex.base.findings import require_choice
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import COVERED, Offer, command
from dbt_dex.drift import AXES

_tables = click.argument("objects", metavar="[TABLE]...", nargs=-1)


@command("maintain snapshot", tool=Offer("destructive"))
@click.option("--project-only", is_flag=True, help="Open no connection, and keep what is known of the warehouse.")
def snapshot(scope: Scope, *, project_only: bool = False) -> Report:
    """Write the baseline, .dex/snapshot.json. Take it after a good build, and commit it.

    Example: dbt-dex maintain snapshot
    """
    from dbt_dex.drift import checking

    return checking.snapshot(scope, project_only=project_only)


@command(
    "maintain check",
    tool=Offer("reads", "objects verify", {"objects": "Models, seeds or source.table; all by default."}),
)
@_tables
def check(scope: Scope, *objects: str) -> Report:
    """Compare the project and the warehouse with the baseline, on every axis.

    Example: dbt-dex maintain check
    """
    from dbt_dex.drift import checking

    return checking.check(scope, objects)


def _declare_check_of(axis: str, summary: str) -> None:
    @_tables
    def check_axis(scope: Scope, *objects: str) -> Report:
        from dbt_dex.drift import checking

        return checking.check(scope, objects, axis)

    check_axis.__doc__ = f"Find {summary} since the baseline.\n\nExample: dbt-dex maintain {axis} orders"
    command(f"maintain {axis}", tool=COVERED, method=axis)(check_axis)


_declare_check_of("schema", "tables and columns that were added, dropped, retyped or renamed")
_declare_check_of("volume", "row counts that jumped, emptied tables, and columns gone null")
_declare_check_of("grain", "keys that repeat, and joins that lose or multiply rows")
_declare_check_of("semantic", "changed models, declarations and metrics, new values and new scales")


@command(
    "maintain reconcile",
    tool=Offer(
        "plans", "axis", {"axis": "Only schema, volume, grain or semantic."}, "Plan the edits that answer drift."
    ),
    completes={"axis": AXES},
)
@click.argument("axis", metavar="[AXIS]", required=False)
def reconcile(scope: Scope, axis: str | None = None) -> Report:
    """Plan the edits that answer drift. AXIS is schema, volume, grain or semantic.

    Example: dbt-dex maintain reconcile schema
    """
    if axis:
        require_choice(axis, AXES, "an axis of drift")
    from dbt_dex.drift import checking

    return checking.reconcile(scope, axis)
