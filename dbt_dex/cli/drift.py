"""Arguments and help texts of the drift commands."""

import click

from dbt_dex.cli.options import Options
from dbt_dex.report import Report

_CHECKS = {
    "check": "Compare the project and the warehouse with the baseline, on every axis.",
    "schema": "Find tables and columns that were added, dropped, retyped or renamed since the baseline.",
    "volume": "Find row counts that jumped, emptied tables, and columns gone null since the baseline.",
    "grain": "Find keys that repeat, and joins that lose or multiply rows since the baseline.",
    "semantic": "Find changed models, declarations and metrics, new values and new scales since the baseline.",
}


@click.command()
@click.option("--project-only", is_flag=True, help="Open no connection, and keep what is known of the warehouse.")
@click.pass_obj
def snapshot(options: Options, project_only: bool) -> Report:
    """Write the baseline, .dex/snapshot.json. Take it after a good build, and commit it.

    Example: dbt-dex maintain snapshot
    """
    from dbt_dex.commands import drift

    return drift.snapshot(options.scope, project_only=project_only)


def _checking(name: str) -> click.Command:
    @click.command(name, help=f"{_CHECKS[name]}\n\nExample: dbt-dex maintain {name}{' orders' * (name != 'check')}")
    @click.argument("objects", metavar="[TABLE]...", nargs=-1)
    @click.pass_obj
    def command(options: Options, objects: tuple[str, ...]) -> Report:
        from dbt_dex.commands import drift

        return drift.check(options.scope, objects, None if name == "check" else name)

    return command


@click.command()
@click.argument("axis", metavar="[AXIS]", required=False)
@click.pass_obj
def reconcile(options: Options, axis: str | None) -> Report:
    """Plan the edits that answer drift. AXIS is schema, volume, grain or semantic.

    Example: dbt-dex maintain reconcile schema
    """
    from dbt_dex.commands import drift

    return drift.reconcile(options.scope, axis)


COMMANDS: list[click.Command] = [snapshot, *map(_checking, _CHECKS), reconcile]
