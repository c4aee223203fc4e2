"""What the commands that read rows have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project


def on_project(scope: Scope, command: str, view: str, work: Callable[[Project], Report]) -> Report:
    """Parse the project, do read-only work on it, and settle what that cost."""
    from dbt_dex.engine.parsing.parser import Parser

    with Parser.opened(scope, command) as parser:
        parsed = parser.parse({})
        if not parsed.project:
            return Report({"suppressed": [{"check": "all", "reason": "dbt cannot load the project"}]}, parsed.findings)
        try:
            report = work(parsed.project)
        except DexError:
            parsed.project.database.require_unbroken()
            if not (stops := [finding for finding in parser.gate.findings if finding.code == "budget_spent"]):
                raise
            report = Report(findings=stops)
        parsed.project.database.require_unbroken()
        if scope.for_reports:
            from dbt_dex.lineage.report_graph import picture_of_findings

            report.graph = picture_of_findings(parsed.project, report.findings, report.data.get("verified", ()))
        report.cost = parser.gate.settle()
    report.view = view if report.data else ""
    return report


def objected(objection: Finding) -> Report:
    return Report(findings=[objection], needs_confirmation=objection.code == "cost_unconfirmed")


def offer(project: Project, queries: Sequence[str], flags: str) -> dict[str, Any]:
    """The estimated cost of the checks that were skipped because they scan rows."""
    from dbt_dex.engine.cost.estimates import estimate_queries
    from dbt_dex.engine.cost.forecast import forecast

    expected = forecast(project, estimate_queries(project.database, queries))
    # With a committed ceiling only the request is missing, which is the first flag.
    needed = flags.split()[0] if project.session.config.budget.ceiling else flags
    return expected.described() | {"unit": expected.unit, "flags": needed}
