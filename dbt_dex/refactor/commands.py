"""The commands that plan a rename, a removal or a derived column."""

from __future__ import annotations

from collections.abc import Sequence

import click

from dbt_dex.base.edits import Edit
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import Offer, command
from dbt_dex.files.completions import KINDS, nodes_of_kind
from dbt_dex.plans.commands import edits_file


def _listed(_: click.Context, __: click.Parameter, names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


@command(
    "transform rename", tool=Offer("plans", "kind old new through"), completes={"kind": KINDS, "old": nodes_of_kind}
)
@click.argument("kind")
@click.argument("old")
@click.argument("new")
@click.option(
    "--through",
    is_flag=True,
    help="Rename a column also where it is stored or promised, with deploy steps and new model versions.",
)
def rename(scope: Scope, kind: str, old: str, new: str, *, through: bool = False, confirm: bool = False) -> Report:
    """Plan a rename across SQL, Jinja and YAML, and prove that nothing else changes.

    KIND is column, model, seed, snapshot, source, macro or var. A column is written model.column, and a source's
    table source.table. A column keeps its old name in incremental models, snapshots, public models and enforced
    contracts, and below them.

    Example: dbt-dex transform rename column stg_orders.status order_status
    """
    from dbt_dex.refactor import planning

    return planning.rename(scope, kind, old, new, through=through, confirm=confirm)


@command(
    "transform remove",
    tool=Offer("plans", "kind name edits", {"edits": "Edits that remove its reads."}),
    completes={"kind": KINDS, "name": nodes_of_kind},
)
@click.argument("kind")
@click.argument("name")
@edits_file("Edits that remove its reads, or - for standard input.")
def remove(scope: Scope, kind: str, name: str, edits: Sequence[Edit] = (), *, confirm: bool = False) -> Report:
    """Plan the removal of a definition. It is refused while anything reads it.

    KIND is column, model, seed, snapshot, source, macro or var.

    Example: dbt-dex transform remove column stg_orders.discount
    """
    from dbt_dex.refactor import planning

    return planning.remove(scope, kind, name, edits, confirm=confirm)


@command("transform place", tool=Offer("plans", "column targets expr explain"))
@click.argument("column")
@click.option("--targets", metavar="A,B", required=True, callback=_listed, help="The models that need the column.")
@click.option("--expr", metavar="SQL", required=True, help="How it is computed from other columns.")
@click.option("--explain", is_flag=True, help="Give the reasoning only, and store no plan.")
def place(
    scope: Scope, column: str, targets: Sequence[str], expr: str, *, explain: bool = False, confirm: bool = False
) -> Report:
    """Plan a derived column once, in the lowest model that all targets descend from.

    Example: dbt-dex transform place net --targets orders,returns --expr "amount - discount"
    """
    from dbt_dex.refactor import planning

    return planning.place(scope, column, targets, expr, explain=explain, confirm=confirm)
