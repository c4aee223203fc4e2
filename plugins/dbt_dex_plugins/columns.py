"""Reports the columns that a plan or a build adds, removes and retypes, and what follows from that."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Finding, Node, QueryError, did_you_mean, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Project

Columns = Mapping[str, Sequence[Column]]

_TEXT = re.compile(r"(?i)(text|string|varchar|character varying)\b[^\[]*$")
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
        differences = Column.changes(
            before.get(key, ()), columns, exact=project.database.warehouse.case_matters
        ).described()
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
    if earlier and node.kind == "snapshot" and (told_and_fix := _stored_snapshot(project, earlier, node, how, entry)):
        message, data = f"{message} {told_and_fix[0]}", {**entry, "change": how, "snapshot": True}
        fix = f"{told_and_fix[1]} A full refresh does not rebuild a snapshot, and dropping it loses its history."
        return Finding("incremental_schema_change", "warning", message, fix, column=name, data=data, **where)
    return Finding(f"column_{how}", "info", message, column=name, data=dict(entry), **where)


def _stored_snapshot(
    project: Project, earlier: Node, node: Node, how: str, entry: dict[str, str]
) -> tuple[str, str] | None:
    """What a snapshot's next run does with its stored table, and the fix. dbt adds ordinary columns by itself."""
    name, (old, new) = entry["name"], (_meta_columns(each) for each in (earlier, node))
    if earlier.place.name != node.place.name or earlier.config.get("schema") != node.config.get("schema"):
        return None
    fails = "will fail"
    if any("alter" in hook["sql"].lower() and name.lower() in hook["sql"].lower() for hook in node.config["pre-hook"]):
        fails = "depends on the pre-hook that alters it"
    role = next((role for role, column in new.items() if column.lower() == name.lower()), None)
    if how == "added" and role:
        told = f"dbt does not add it to the stored table, so the next run {fails}."
        if role in old:
            return told, f"First rename the stored column `{old[role]}` to `{name}`."
        return told, f"First add `{name}` to the stored table as text, with 'False' in every row."
    key = node.config.get("unique_key") or ""
    key = re.sub(r"'[^']*'", "", key if isinstance(key, str) else " ".join(key))
    if how == "added" and name.lower() in re.findall(r"\w+", key.lower()):
        told = f"Its `unique_key` reads that from the stored table, which lacks it, so the next run {fails}."
        return told, f"First add `{name}` to the stored table and fill it, or rename the old key to it."
    if how != "retyped":
        return None
    fix = f"Cast it back to {entry['was']}, or first alter the stored column's type."
    try:
        fits = project.database.warehouse.can_store(project.database, entry["type"], entry["was"])
        null = project.database.warehouse.typed_null(entry["was"])
        if fits and _is_compared(node, name) and project.probe(node, f"{project.database.quote(name)} != {null}"):
            return f"dbt cannot compare it with the stored column, so the next run {fails}.", fix
    except QueryError:
        fits = None
    if fits is None:
        return f"The stored table keeps the old type, so the next run {fails} if a value does not convert.", fix
    if fits and all(_TEXT.match(entry[side]) for side in ("type", "was")):
        return None  # dbt widens it.
    return "The stored table keeps the old type" + ("." if fits else f", so the next run {fails}."), fix


def _meta_columns(snapshot: Node) -> dict[str, str]:
    """Those that dbt requires of the stored table, by their usual names."""
    roles = ["dbt_scd_id", "dbt_valid_from", "dbt_valid_to"]
    roles += ["dbt_is_deleted"] if snapshot.config.get("hard_deletes") == "new_record" else []
    return {role: (snapshot.config.get("snapshot_meta_column_names") or {}).get(role) or role for role in roles}


def _is_compared(snapshot: Node, column: str) -> bool:
    config = snapshot.config
    checked = config.get("check_cols") if config.get("strategy") == "check" else None
    named = re.findall(r"\w+", f"{config.get('unique_key')} {checked}".lower())
    return (checked == "all" and not column.lower().startswith("dbt_")) or column.lower() in named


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
