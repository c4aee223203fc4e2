"""What the commands that read rows have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, some
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project


def on_project(
    scope: Scope,
    command: str,
    view: str,
    work: Callable[[Project], Report],
    *,
    reads: Literal["target", "built", "rows"] = "target",
) -> Report:
    """Parse the project, do read-only work on it, and settle what that cost.

    It `reads` this target alone; or what is built, here or in production; or rows, from code if need be.
    """
    from dbt_dex.engine.parsing.parser import Parser
    from dbt_dex.engine.parsing.supplying import supply, supply_as_built

    with Parser.opened(scope, command) as parser:
        parsed = parser.parse({})
        if not parsed.project:
            return Report({"suppressed": [{"check": "all", "reason": "dbt cannot load the project"}]}, parsed.findings)
        inputs = supply_as_built(parser, parsed.project) if reads == "built" else {}
        supplied = supply(parser, parsed.project, {}) if reads == "rows" else None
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
        inputs = supplied.described() if supplied else inputs
        if report.data and inputs.get("production_by") and (inputs["production"] or inputs["dev_of_unknown_age"]):
            report.data["inputs"] = inputs
            report.warnings.append(about_the_inputs(inputs))
        report.cost = parser.gate.settle()
    report.view = view if report.data else ""
    return report


def about_the_inputs(inputs: Mapping[str, Any]) -> str:
    places = {"production": f"production, by {inputs.get('production_by')}", "dev": "dev", "code": "code"}
    told = [f"{len(inputs[key]):,} from {place}" for key, place in places.items() if inputs.get(key)]
    if stale := [f"`{key.split('.', 2)[-1]}`" for key in inputs.get("dev_of_unknown_age", ())]:
        told.append(f"{some(stale, 3)} from dev, of unknown age")
    return f"Inputs: {'; '.join(told)}." if told else ""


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
