"""Binds semantic expressions, metrics and time spines, which dbt builds green without ever reading."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.plugin_host.manager import hookimpl

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project
    from dbt_dex.plans.change import Change

_NUMERIC = {"sum": "sum", "average": "avg"}
Expression = tuple[str, str, str]
"""What an element is, its name, and the SQL that must bind."""


@hookimpl
def dex_validate(project: Project, change: Change | None) -> list[Finding]:
    if not change:
        return []
    findings = list(_expressions(project, change))
    if project.has("semantic_model"):
        from dbt_dex.semantic.dbt_rules import broken_semantic_rules

        findings += broken_semantic_rules(change)
    # A metric's query would only stumble over the same expressions again.
    if project.has("metric") and all(finding.severity != "error" for finding in findings):
        from dbt_dex.semantic.metric_changes import MetricChanges

        findings += MetricChanges(change).unbound()
    return findings


def _expressions(project: Project, change: Change) -> Iterator[Finding]:
    for node in change.affected:
        if node.kind == "semantic_model":
            yield from _bind(project, node, node, list(_elements(node.manifest_entry)), "semantic_broken")
        elif node.kind == "metric" and (how := node.manifest_entry["type_params"].get("metric_aggregation_params")):
            measured = _aggregated(node.manifest_entry["type_params"]["expr"] or node.name, how["agg"])
            for parent in (parent for parent in project.parents(node) if parent.kind == "semantic_model"):
                yield from _bind(project, node, parent, [("expression", node.name, measured)], "semantic_broken")
        elif node.kind == "model" and (columns := _spine_columns(project, node)):
            yield from _bind(
                project, node, None, [("time spine column", name, name) for name in columns], "time_spine_broken"
            )


def _aggregated(expression: str, aggregation: str) -> str:
    function = _NUMERIC.get(aggregation)
    return f"{function}({expression}) over ()" if function else expression


def _elements(model: dict[str, Any]) -> Iterator[Expression]:
    yield from (("entity", entity["name"], entity["expr"] or entity["name"]) for entity in model["entities"])
    yield from (("dimension", each["name"], each["expr"] or each["name"]) for each in model["dimensions"])
    for measure in model["measures"]:
        yield "measure", measure["name"], _aggregated(str(measure["expr"] or measure["name"]), measure["agg"])


def _spine_columns(project: Project, model: Node) -> list[str]:
    if spine := model.manifest_entry.get("time_spine"):
        custom = (grain["column_name"] or grain["name"] for grain in spine["custom_granularities"])
        return [spine["standard_granularity_column"], *custom]
    return ["date_day"] if model.name == "metricflow_time_spine" and project.has("semantic_model") else []


def _bind(
    project: Project, owner: Node, semantic: Node | None, expressions: list[Expression], code: str
) -> Iterator[Finding]:
    model = next((parent for parent in project.parents(semantic) if parent.has_columns), None) if semantic else owner
    if not model or not expressions or project.bind(model).problem:
        return
    if project.columns(model) is None:
        reason = f"{project.bind(model).unchecked}."
        yield Finding.unchecked("semantic", f"The {owner.label}", reason, **project.locate(owner))
        return
    # One query for all of them; one each only to find the culprits.
    if not project.probe(model, ", ".join(f"{sql}\n as dex_{at}" for at, (_, _, sql) in enumerate(expressions))):
        return
    for what, name, sql in expressions:
        if problem := project.probe(model, sql):
            message = (
                f"The {what} `{name}` of the {owner.label} does not fit `{model.name}`: {problem.message.rstrip('.')}."
            )
            where = project.locate(owner, name, in_yaml=True)
            yield Finding(code, "error", message, problem.fix, column=problem.name, **where)
