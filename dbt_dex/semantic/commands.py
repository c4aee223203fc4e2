"""The commands that plan changes to a semantic layer, list it and query it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from dbt_dex.base.edits import Edit
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import COVERED, GROUPS, Offer, command
from dbt_dex.explore.commands import DEFAULT_ROWS, row_limit
from dbt_dex.plans.commands import edits_file

if TYPE_CHECKING:
    from dbt_dex.semantic.layer_edits import Mode

GROUPS["semantic"] = "Plan changes to the semantic layer."
GROUPS["explore semantic"] = "List the semantic layer, and query its metrics."
_MODES: dict[Mode, tuple[str, str]] = {
    "define": ("Plan new {} definitions. A name that exists is refused.", "add orders"),
    "update": ("Plan changes to {} definitions. A new name is refused.", "count refunds"),
    "plan": ("Plan new and changed {} definitions together.", "split revenue"),
}


def _of_dbts_layer(function: Callable[..., Report]) -> Callable[..., Report]:
    unparsed = "Check only the YAML's shape and names; skip dbt's parser."
    function = click.option("--no-parse", "parse", flag_value=False, default=True, help=unparsed)(function)
    function = edits_file("The JSON payload, as for `transform plan`, or - for standard input.", required=True)(
        function
    )
    return click.argument("intent")(function)


@command("semantic define", tool=COVERED)
@_of_dbts_layer
def semantic_define(scope: Scope, intent: str, edits: Sequence[Edit], *, parse: bool = True) -> Report:
    """Plan new dbt semantic models and metrics. Names that exist may not change.

    A project without a time spine gets one in the same plan.

    Example: dbt-dex semantic define "add revenue" --edits-file edits.json
    """
    from dbt_dex.semantic import dbt_plans

    return dbt_plans.author(scope, "define", intent, edits, parse=parse)


@command("semantic update", tool=COVERED)
@_of_dbts_layer
def semantic_update(scope: Scope, intent: str, edits: Sequence[Edit], *, parse: bool = True) -> Report:
    """Plan changes to dbt semantic models and metrics that exist, and show each value before and after.

    Example: dbt-dex semantic update "leave tax out of revenue" --edits-file edits.json
    """
    from dbt_dex.semantic import dbt_plans

    return dbt_plans.author(scope, "update", intent, edits, parse=parse)


@command(
    "semantic plan",
    tool=Offer("plans", "intent edits", {"layer": "For a layer other than dbt's."}, layers=("ossie", "slayer", "cube")),
)
@_of_dbts_layer
def semantic_plan(scope: Scope, intent: str, edits: Sequence[Edit], *, parse: bool = True) -> Report:
    """Plan new and changed dbt semantic models and metrics together.

    Example: dbt-dex semantic plan "split revenue by kind" --edits-file edits.json
    """
    from dbt_dex.semantic import dbt_plans

    return dbt_plans.author(scope, "plan", intent, edits, parse=parse)


def _declare_plan_of(title: str, mode: Mode) -> None:
    vendor, (summary, example) = title.lower(), _MODES[mode]

    @click.argument("intent")
    @edits_file("The JSON payload, or - for standard input.", required=True)
    def plan_layer(scope: Scope, intent: str, edits: Sequence[Edit]) -> Report:
        from dbt_dex.semantic import layer_plans

        return layer_plans.author(scope, vendor, mode, intent, edits)

    path = f"semantic {vendor} {mode}"
    plan_layer.__doc__ = f'{summary.format(title)}\n\nExample: dbt-dex {path} "{example}" --edits-file edits.json'
    command(path, tool=COVERED, method=path.replace(" ", "_"))(plan_layer)


for _title in ("Ossie", "SLayer", "Cube"):
    GROUPS[f"semantic {_title.lower()}"] = f"Plan changes to {_title}'s files."
    for _mode in _MODES:
        _declare_plan_of(_title, _mode)


@command("explore semantic list", tool=Offer("reads"))
def semantic_list(scope: Scope) -> Report:
    """List the datasets, fields, joins and metrics of every semantic layer in the project.

    Example: dbt-dex explore semantic list
    """
    from dbt_dex.semantic import dbt_plans

    return dbt_plans.listing(scope)


@command("explore semantic query", tool=Offer("reads", "metrics group_by where order_by limit"))
@click.argument("metrics", metavar="METRIC...", nargs=-1, required=True)
@click.option("--group-by", metavar="NAMES", multiple=True, help="Such as metric_time__month,customer__region.")
@click.option("--where", metavar="FILTER", multiple=True, help="Such as \"{{ Dimension('order__status') }} = 'paid'\".")
@click.option("--order-by", metavar="NAMES", multiple=True, help="Metrics or groups; -revenue sorts downwards.")
@row_limit
def semantic_query(
    scope: Scope,
    *metrics: str,
    group_by: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    order_by: str | Sequence[str] = (),
    limit: int = DEFAULT_ROWS,
) -> Report:
    """Compute dbt metrics. MetricFlow writes the SQL, which runs under the rules of `explore query`.

    Example: dbt-dex explore semantic query revenue --group-by metric_time__month
    """
    from dbt_dex.semantic import dbt_plans

    groups, filters, order = ([given] if isinstance(given, str) else given for given in (group_by, where, order_by))
    return dbt_plans.query(scope, metrics, groups, filters, order, limit)
