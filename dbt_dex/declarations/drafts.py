"""Drafts a declaration for each model that a plan edits, and reports what is missing or contradicted."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.rows.declared import keys_of
from dbt_dex.rows.profiles import Profiler, withhold
from dbt_dex.rows.scanning import Scanning
from dbt_dex.sql.type_families import family
from dbt_dex.verify.verification import Verification

MOST_MODELS = 10
MOST_SIBLINGS = 12


def draft_declarations(
    project: Project, edited: Sequence[Node], reached: Sequence[Node], data: dict[str, Any]
) -> list[Finding]:
    models = [node for node in edited if node.kind == "model" and project.bind(node).columns][:MOST_MODELS]
    scanning = Scanning(project, "--verify")
    if project.database.warehouse.metered and not project.gate.spending.agreed:
        scanning.why_not = scanning.why_not or "its cost was not agreed"
    verification = Verification(project, scanning, planned=[node.id for node in reached])
    findings = []
    for node in models:
        declared = node.dex_meta
        # A plan is never refused for its rows, so what verify calls an error is a warning here.
        judged = verification.run([node]) if declared or node.column_meta else []
        contradictions = [replace(found, severity="warning") for found in judged if found.severity == "error"]
        findings += contradictions
        data.setdefault("declarations", {})[node.name] = {
            "drafted": _drafted(verification, node),
            "missing": _missing(project, node),
            "contradictions": [{"code": found.code, "message": found.message} for found in contradictions],
        }
        data.setdefault("decisions", []).extend(
            {"model": node.name, **taken} for taken in declared.get("assumptions") or ()
        )
    return findings


def _drafted(verification: Verification, node: Node) -> dict[str, Any]:
    project, origins = verification.project, verification.origins
    columns = verification.columns(node) or ()
    running = [
        column.name
        for column in columns
        if (found := origins.additivity(node, column.name)) and found[0] == "a running total"
    ]
    drafted: dict[str, Any] = {"running_totals": running, "precedent": _precedent(verification, node)}
    if verification.scanning.why_not:
        return drafted | {"unmeasured": verification.scanning.why_not}
    personal = {column.name for column in columns if origins.is_personal(node, column.name)}
    with verification.scanning.limited(), suppress(QueryError):
        profile = Profiler(project.database).measure(
            verification.rows_of(node), columns, personal, keys_of(project, node)
        )
        listed = [column for column, found in zip(columns, profile["columns"], strict=True) if found.get("values")]
        withhold(profile, verification.screen.suspects(verification.rows_of(node), listed, node))
        drafted["keys"] = profile["keys"]
        drafted["domains"] = {
            column["name"]: list(column["values"]) for column in profile["columns"] if column.get("values")
        }
        drafted["units"] = {column["name"]: unit for column in profile["columns"] if (unit := _unit(column))}
    return drafted


def _unit(column: dict[str, Any]) -> str | None:
    """What a column's name suggests, where its values agree."""
    low, high, name = column.get("min"), column.get("max"), column["name"].lower()
    if not isinstance(low, int | float) or not isinstance(high, int | float) or low < 0:
        return None
    if re.search(r"(^|_)(rate|ratio|share|fraction|pct|percent\w*)(_|$)", name):
        return "fraction" if high <= 1 else "percent" if high <= 100 else None
    return "count" if re.search(r"(^|_)(count|num|number_of|quantity)(_|$)", name) and isinstance(high, int) else None


def _precedent(verification: Verification, node: Node) -> dict[str, Any]:
    """How the other readers of its parents filter them, and what its columns are declared to mean upstream."""
    project = verification.project
    siblings = {
        child.id: child
        for parent in project.parents(node)
        for child in project.children(parent)
        if child.kind == "model"
    }
    known = {
        column.name.lower()
        for parent in project.parents(node)
        if parent.has_columns
        for column in project.columns(parent) or ()
    }
    filters: dict[str, list[str]] = {}
    for sibling in [other for other in siblings.values() if other is not node and "where" in other.code.lower()][
        :MOST_SIBLINGS
    ]:
        outline = verification.outline(sibling)
        for term in (term for block in outline.blocks for term in block.filters["where"]) if outline else ():
            if outline and known & set(outline.words(term)):
                filters.setdefault(" ".join(outline.text(term).split()), []).append(sibling.name)
    inherited = {
        column.name: meaning
        for column in verification.columns(node) or ()
        for parent, name, how in verification.origins.made_from(node, column.name)
        if how == "copied" and (meaning := parent.column_meta.get(name.lower()))
    }
    return {"filters": [{"filter": text, "models": models} for text, models in filters.items()], "columns": inherited}


def _missing(project: Project, node: Node) -> list[str]:
    declared, meanings = node.dex_meta, node.column_meta
    owed = {
        "description": node.description,
        "grain": keys_of(project, node),
        "population": declared.get("population"),
    }
    if any(parent.kind == "snapshot" for parent in project.parents(node)):
        owed["history"] = declared.get("history")
    for column in project.columns(node) or ():
        meaning = meanings.get(column.name.lower(), {})
        numeric = family(column.type) in ("number", "float") and not re.search(r"(?i)(^|_)(id|key)$", column.name)
        wanted = (
            ("aggregation", "additivity", "unit") if meaning.get("role") == "measure" else ("role",) if numeric else ()
        )
        owed |= {f"columns.{column.name}.{key}": meaning.get(key) for key in wanted}
    return [name for name, given in owed.items() if not given]
