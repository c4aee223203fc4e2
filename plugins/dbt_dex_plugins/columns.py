"""Reports the columns that a plan or a build adds, removes and retypes, and what follows from that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Finding, Node, did_you_mean, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Project

Columns = Mapping[str, Sequence[Column]]

# What the next incremental run does about each kind of difference, where that needs saying.
_REFRESH = "Build it once with --full-refresh."
_ON_SCHEMA_CHANGE = {
    "ignore": {
        "added": "the stored table will not get it",
        "removed": "the next incremental run will fail",
        "retyped": "the stored table keeps the old type",
    },
    "fail": dict.fromkeys(("added", "removed", "retyped"), "the next incremental run will fail"),
    "append_new_columns": {
        "added": "it will be null in the existing rows",
        "removed": "the stored table keeps it, null in new rows",
        "retyped": "the stored table keeps the old type",
    },
    "sync_all_columns": {
        "added": "it will be null in the existing rows",
        "removed": "it will be dropped from the stored table, with its values",
        "retyped": "the stored column will be converted",
    },
}


@hookimpl
def dex_diff(
    project: Project, before: Columns, after: Columns, change: Change | None, data: dict[str, Any]
) -> Iterator[Finding]:
    data["columns"] = {}
    for key, columns in after.items():
        node = project.nodes[key]
        if change:
            yield from _documented_but_absent(project, change, node, columns, before.get(key))
        if key not in before and change and change.earlier(node):
            continue  # It did not build before, so there is nothing to compare with.
        differences = Column.changes(before.get(key, ()), columns).described()
        unwritten = any(entry["name"].lower() not in node.code.lower() for how in differences.values() for entry in how)
        if unwritten and not change and project.bind(node).named_by:
            continue
        if any(differences.values()):
            data["columns"][key] = differences
        for how, entries in differences.items() if key in before else ():
            for entry in entries:
                yield _finding(project, change, node, how, entry)


def _finding(project: Project, change: Change | None, node: Node, how: str, entry: dict[str, str]) -> Finding:
    name = entry["name"]
    told = {
        "added": f"{'gains' if change else 'gained'} the column `{name}` ({entry['type']})",
        "removed": f"{'loses' if change else 'lost'} the column `{name}`",
        "retyped": f"{'changes' if change else 'changed'} `{name}` from {entry.get('was')} to {entry['type']}",
    }
    message = f"The {node.label} {told[how]}."
    where = project.locate(node) if how == "removed" else project.locate(node, name)
    earlier = change.earlier(node) if change else None
    if earlier and earlier.materialized == node.materialized == "incremental":
        setting = node.config.get("on_schema_change")
        setting = setting if setting in _ON_SCHEMA_CHANGE else "ignore"
        message += f" It is incremental with `on_schema_change: {setting}`, so {_ON_SCHEMA_CHANGE[setting][how]}."
        details = {**entry, "change": how, "on_schema_change": setting}
        return Finding("incremental_schema_change", "warning", message, _REFRESH, column=name, data=details, **where)
    return Finding(f"column_{how}", "info", message, column=name, data=dict(entry), **where)


def _documented_but_absent(
    project: Project, change: Change, node: Node, columns: Sequence[Column], before: Sequence[Column] | None
) -> Iterator[Finding]:
    if node.kind == "model" and node.config["contract"]["enforced"]:
        return
    earlier = change.earlier(node)
    present, was_present = ({column.name.lower() for column in side or ()} for side in (columns, before))
    for name in node.declared_columns:
        key = name.strip('"`').lower()
        # A struct's fields are documented as `column.field`.
        absent = key not in present and key.partition(".")[0] not in present
        if absent and (key in was_present or not earlier or name not in earlier.declared_columns):
            message = f"The column `{name}` is documented, but the {node.label} will not have it."
            fix = did_you_mean(name, present - was_present if key in was_present else present) or "Remove its entry."
            where = project.locate(node, name, in_yaml=True)
            yield Finding("documented_column_missing", "warning", message, fix, column=name, **where)
