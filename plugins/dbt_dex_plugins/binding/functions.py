"""Says what a changed function runs into where an earlier run has stored it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, QueryError

if TYPE_CHECKING:
    from dbt_dex import Change, Project


def against_stored(project: Project, change: Change, function: Node) -> Iterator[Finding]:
    """dbt runs `create or replace`, which replaces only a function that takes the same types."""
    earlier = change.earlier(function)
    if not (change.before and earlier and earlier.relation == function.relation) or function.hooks:
        return
    old, new = (node.manifest_entry.get("arguments") or [] for node in (earlier, function))
    old_types, new_types = ([_type(project, each["data_type"]) for each in side] for side in (old, new))
    if old_types != new_types:
        required = sum(each.get("default_value") is None for each in old)
        callers = (project.bind(child).sql or "" for child in project.children(function))
        counts = {count for sql in callers for count in project.binder.steps.calls.argument_counts(function, sql)}
        shared = [count for count in counts if required <= count <= len(old)]
        if any(old_types[:count] == new_types[:count] for count in shared):
            clash = "its arguments, and a call fits the stored one too, so that call will fail"
            yield _warning(project, function, f"{clash} wherever it exists already")
        elif shared:
            reason = "the stored function stays beside the new one, and a call may take either. Drop it first."
            yield Finding.unchecked("functions", f"A call of the {function.label}", reason, **project.locate(function))
        return
    was, now = change.before.bind(earlier).columns, project.bind(function).columns
    pairs = list(zip(old, new, strict=True))
    differences = {
        "its return type": was and now and was[0].type.partition("(")[0] != now[0].type.partition("(")[0],
        "the name of an argument": any(a["name"].lower() != b["name"].lower() for a, b in pairs),
        "a default": any(a.get("default_value") is not None and b.get("default_value") is None for a, b in pairs),
    }
    if what := next((what for what, differs in differences.items() if differs), None):
        yield _warning(project, function, f"{what}, so its next build will fail wherever it exists already")


def _type(project: Project, written: str) -> str:
    """`int` is `integer`, and a signature has no lengths."""
    try:
        written = project.database.describe(f"select {project.database.warehouse.typed_null(written)} as v")[0].type
    except QueryError:
        written = written.lower()
    return re.sub(r"\(.*\)", "", written)


def _warning(project: Project, function: Node, what: str) -> Finding:
    message, fix = f"The {function.label} changes {what}.", "Drop the stored function first, or give it a new name."
    data = {"change": "retyped", "function": True}
    return Finding("incremental_schema_change", "warning", message, fix, data=data, **project.locate(function))
