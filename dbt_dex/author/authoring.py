"""Runs an authoring command: collects its files in a `Workbench`, then validates and stores them as a plan."""

from collections.abc import Callable, Sequence
from typing import Any

from dbt_dex.author.questions import Stop
from dbt_dex.author.staging import scaffold
from dbt_dex.author.workbench import Workbench
from dbt_dex.base.edits import Edit
from dbt_dex.base.findings import has_errors
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.plans.payload import resolve
from dbt_dex.plans.pipeline import judge
from dbt_dex.plans.planning import refused, store
from dbt_dex.plans.remembering_parser import RememberingParser


def authored(
    scope: Scope,
    command: str,
    intent: str,
    write: Callable[[Workbench], dict[str, Any]],
) -> Report:
    """`write` returns what the report should say about its files. The view has the command's name."""
    with RememberingParser.opened(scope, command) as parser:
        try:
            bench = Workbench(parser)
            data = write(bench)
            files = bench.changes()
        except Stop as stop:
            report = Report({"plan_id": None, **stop.data}, stop.findings)
            report.needs_confirmation = not has_errors(stop.findings)
        else:
            report = judge(parser, files) if files else Report({"plan_id": None})
            report.data |= data
            report.findings += bench.findings
            report.warnings += bench.notes
            report = store(parser, intent, files, report, confirm=scope.spend.confirm) if files else report
        report.cost, report.view = parser.gate.settle(), command
    return report


def plan_scaffold(scope: Scope, intent: str, tables: Sequence[str], edits: Sequence[Edit]) -> Report:
    files, refusals = resolve(scope.root(), edits)
    if refusals:
        return refused(refusals)
    command = "transform plan --scaffold"
    return authored(scope, command, intent, lambda bench: {"scaffolded": scaffold(bench, tables, files)})
