"""Verifies, for free, that each node compiles, is in the warehouse and has the columns that it should."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, did_you_mean, hookimpl, some

if TYPE_CHECKING:
    from dbt_dex import Verification


@hookimpl(tryfirst=True)
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    project = verification.project
    # dbt has just compiled and built these, so only their documentation can be wrong.
    binding = None if verification.after_build or node.kind == "source" else project.bind(node)
    if binding and (problem := binding.problem):
        where = replace(project.locate(node), line=problem.line) if problem.line else project.locate(node)
        message = f"The {node.label} does not build: {problem.message.rstrip('.!')}."
        verification.record("structure", node, "code", "contradicted", message)
        yield Finding(problem.code, "error", message, problem.fix, column=problem.name, **where)
    elif binding and binding.unchecked:
        verification.record("structure", node, "code", "unchecked", binding.unchecked)
    if not node.has_columns or node.materialized == "ephemeral":
        return
    stored = verification.columns(node)
    if stored is None:
        yield from _absent(verification, node)
        return
    verification.record("structure", node, "relation", "satisfied", "it is in the warehouse")
    present = {column.name.lower() for column in stored}
    selected = [column.name for column in (binding.columns if binding else None) or ()]
    if stale := [name for name in selected if name.lower() not in present]:
        message = f"The {node.label} selects {_listed(stale)}, but its relation was built without that."
        where = project.locate(node, stale[0])
        data = {"subject": "selected columns", "columns": stale}
        yield Finding("column_missing", "warning", message, "Build it again.", column=stale[0], data=data, **where)
    known = {*present, *map(str.lower, selected)}
    if absent := [name for name in node.declared_columns if name.strip('"`').lower().partition(".")[0] not in known]:
        message = f"The {node.label} is documented with {_listed(absent)}, which it does not have."
        fix, where = (
            did_you_mean(absent[0], present - node.declared_columns.keys()),
            project.locate(node, absent[0], in_yaml=True),
        )
        data = {"subject": "documented columns", "columns": absent, "cause": where.path}
        yield Finding("column_missing", "warning", message, fix, column=absent[0], data=data, **where)


def _listed(names: list[str]) -> str:
    return "the column " + some([f"`{name}`" for name in names], 1)


def _absent(verification: Verification, node: Node) -> Iterator[Finding]:
    project = verification.project
    if reason := verification.database.why_unreachable():
        verification.record("structure", node, "relation", "unchecked", reason)
        return
    read = (
        node.kind == "source"
        and not project.seed_loading(node)
        and any(child.kind == "model" for child in project.children(node))
    )
    if node.kind == "source" and not read:
        verification.suppress("relation_missing", node, "no model needs this source to be there")
        return
    message = f"The {node.label} cannot be read from the warehouse, as {node.relation_name}."
    verification.record("structure", node, "relation", "contradicted", message)
    verification.suppress("rows", node, "it is not in the warehouse")
    # Packages declare optional sources, and check for themselves whether they exist.
    needed = read and any(not project.bind(child).columns for child in project.children(node) if child.kind == "model")
    fix = "Load it, or correct its declaration." if read else f"Build it: dbt-dex build --select {node.bare_name}"
    where, data = project.locate(node), {"subject": "relation"}
    yield Finding("relation_missing", "error" if needed else "warning", message, fix, data=data, **where)
