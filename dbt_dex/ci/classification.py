"""Classes each changed model as breaking, changing data, safe or unknown, and says why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from dbt_dex.base.edits import FileChange
from dbt_dex.base.findings import Finding, counted, some
from dbt_dex.base.nodes import Node
from dbt_dex.ci.selection import Selection, upstream
from dbt_dex.engine.project import Project

CLASSES = ("breaking", "data", "unknown", "safe")
_MODELS = ("model", "seed", "snapshot")
# These decide which rows a later run keeps or writes, which one build from nothing cannot show.
_SETTINGS_OVER_TIME = frozenset(
    "unique_key incremental_strategy incremental_predicates merge_update_columns merge_exclude_columns event_time"
    " lookback begin batch_size full_refresh pre-hook post-hook sql_header".split()
)
_MOVED = ("rows_changed", "values_changed")
_REBUILT = ("view", "table", "ephemeral")
_MOST_REASONS = 8

Reason = tuple[str, str]
"""A class, and a sentence."""


def foresee(selection: Selection, data: Mapping[str, Any], findings: Sequence[Finding]) -> dict[str, list[Reason]]:
    """What can be said of each changed model before anything is built."""
    significant, reasons = {node.id for node in selection.significant}, {}
    for node in (node for node in selection.changed if node.kind in _MODELS):
        reasons[node.id] = [*_shape(selection, node, data, findings), *_rows(node, data)]
        if node.id in significant:
            reasons[node.id] += _doubts(selection, node, data)
        elif selection.same_code(node):
            reasons[node.id].append(("safe", "Only comments, spacing or descriptions change."))
        else:
            reasons[node.id].append(("safe", "It compiles to the same SQL."))
    for key, reason in _below(selection, reasons, data, findings):
        reasons[key].append(reason)
    return reasons


def _below(
    selection: Selection, reasons: Mapping[str, list[Reason]], data: Mapping[str, Any], findings: Sequence[Finding]
) -> Iterator[tuple[str, Reason]]:
    """A model that only gains or reorders columns can still harm one that reads all of them."""
    project, changed = selection.after, reasons.keys() & {node.id for node in selection.significant}
    for finding in findings:
        node = project.nodes.get(finding.node or "")
        if not node or node.id in changed or not (_fails_next_run(finding) or finding.code in _MOVED):
            continue
        above = [each.id for each in upstream(project, [node]) if each.id in changed]
        if _fails_next_run(finding):
            yield from ((key, ("breaking", finding.message)) for key in above if _reshapes(key, finding, data))
        elif all(kind == "safe" for key in above for kind, _ in reasons[key]):
            yield from ((key, ("data", f"It changes the rows of `{node.name}`.")) for key in above)


def _fails_next_run(finding: Finding) -> bool:
    return finding.code == "incremental_schema_change" and "will fail" in finding.message


def _reshapes(key: str, finding: Finding, data: Mapping[str, Any]) -> bool:
    columns = data.get("columns", {}).get(key, {}).get(finding.data["change"], ())
    return any(column["name"] == finding.column for column in columns)


def classify(
    selection: Selection, reasons: dict[str, list[Reason]], data: Mapping[str, Any], findings: Sequence[Finding]
) -> list[dict[str, Any]]:
    significant = {node.id for node in selection.significant}
    built = {entry["node"] for entry in data.get("nodes", ()) if entry["status"] == "success"}
    nodes = [selection.after.nodes[key] for key in reasons]
    suspects = {key for key, found in reasons.items() if key in significant}
    harmless = {key for key in suspects if all(kind == "safe" for kind, _ in reasons[key])}
    for finding in findings:
        if finding.severity == "error":
            for key in _culprits(selection.after, finding, suspects, harmless, data):
                reasons[key].append(("breaking", finding.message))
    for node in nodes:
        if node.id in suspects - built and node.materialized != "ephemeral":
            reasons[node.id].append(("unknown", "It was not built."))
    entries = [_entry(node, reasons[node.id]) for node in nodes]
    entries += [_entry(node, [_removal(selection.before, node)]) for node in selection.removed if node.kind in _MODELS]
    return _worst_first(entries)


def classify_unparsed(
    before: Project | None, files: Sequence[FileChange], findings: Sequence[Finding]
) -> list[dict[str, Any]]:
    """When dbt cannot load the branch, only the files say which models changed."""
    edited, entries = {file.path: file for file in files}, []
    created = {PurePosixPath(file.path).name for file in files if file.before is None}
    for node in before.nodes.values() if before else ():
        if node.kind in _MODELS and (file := edited.get(node.path)):
            reasons = [("breaking", f.message) for f in findings if f.severity == "error" and f.path == node.path]
            gone = file.after is None and PurePosixPath(node.path).name not in created
            reasons += [("breaking", _removal(before, node)[1])] if gone else []
            entries.append(_entry(node, reasons or [("unknown", "dbt cannot load the branch.")]))
    return _worst_first(entries)


def _entry(node: Node, reasons: Sequence[Reason]) -> dict[str, Any]:
    kind = min((kind for kind, _ in reasons), key=CLASSES.index)
    shown = [
        reason
        for reason in reasons
        if reason[0] == kind or (kind, reason[0]) in (("breaking", "data"), ("data", "unknown"))
    ]
    texts = list(dict.fromkeys(text for _, text in sorted(shown, key=lambda reason: CLASSES.index(reason[0]))))
    more = [f"And {len(texts) - _MOST_REASONS:,} more."] if len(texts) > _MOST_REASONS else []
    return {"node": node.id, "name": node.name, "class": kind, "reasons": texts[:_MOST_REASONS] + more}


def _worst_first(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(entries, key=lambda entry: (CLASSES.index(entry["class"]), entry["name"]))


def _removal(before: Project | None, node: Node) -> Reason:
    readers = [child.name for child in before.children(node) if "test" not in child.kind] if before else []
    read = f" On the base it is read by {_named(readers)}." if readers else ""
    if node.materialized == "ephemeral":
        return "safe", f"It is removed, and had no relation.{read}"
    return "breaking", f"It is removed, so its relation is no longer refreshed.{read}"


def _shape(selection: Selection, node: Node, data: Mapping[str, Any], findings: Sequence[Finding]) -> Iterator[Reason]:
    if not selection.before or node.id not in selection.before.nodes:
        return
    if node.id in selection.moved and selection.before.nodes[node.id].materialized != "ephemeral":
        yield "breaking", "Its relation gets another name or goes away, so the old one is no longer refreshed."
    yield from _promises(selection.before.nodes[node.id].config, node.config)
    columns = data.get("columns", {}).get(node.id, {})
    for column in columns.get("removed", ()):
        failing = [
            f.node for f in findings if f.severity == "error" and (f.column or "").lower() == column["name"].lower()
        ]
        below = {each.id: each for each in selection.after.downstream([node])}
        readers = [below[key].name for key in dict.fromkeys(failing) if key in below]
        yield (
            "breaking",
            f"It loses the column `{column['name']}`" + (f", read by {_named(readers)}." if readers else "."),
        )
    for column in columns.get("retyped", ()):
        yield "breaking", f"`{column['name']}` changes from {column['was']} to {column['type']}."
    if added := [column["name"] for column in columns.get("added", ())]:
        yield "safe", f"It gains {_named(added)}."
    # The stored table is not rebuilt on a merge, so a build from nothing does not show this.
    for finding in findings:
        if finding.code == "incremental_schema_change" and finding.node == node.id:
            yield "breaking" if _fails_next_run(finding) else "unknown", finding.message


def _promises(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Reason]:
    """What readers outside the project rely on."""

    def grantees(config: Mapping[str, Any], privilege: str) -> set[str]:
        given = (config.get("grants") or {}).get(privilege) or ()
        return set(map(str, [given] if isinstance(given, str) else given))

    for privilege in old.get("grants") or ():
        if lost := sorted(grantees(old, privilege) - grantees(new, privilege)):
            yield "breaking", f"It no longer grants `{privilege}` to {_named(lost)}."
    if old.get("access") == "public" != new.get("access"):
        yield "breaking", "It is no longer public, so other projects cannot `ref` it."
    if old.get("contract", {}).get("enforced") and not new.get("contract", {}).get("enforced"):
        yield "breaking", "Its contract is no longer enforced."


def _rows(node: Node, data: Mapping[str, Any]) -> Iterator[Reason]:
    found = data.get("value_diff", {}).get(node.id)
    if not found:
        return
    if not (found["added"] or found["removed"] or found["changed"]):
        apart = f", leaving out {_named(found['ignored'])}, which no two runs share" if found["ignored"] else ""
        yield "safe", f"It gives the same {counted(found['rows_after'], 'row')} as before{apart}."
        return
    before, after = found["rows_before"], found["rows_after"]
    if before != after:
        yield "data", f"It goes from {before:,} to {after:,} rows ({after - before:+,})."
    elif found["added"] and (found["key"] or not found["columns"]):
        yield "data", f"{found['added']:,} of its {after:,} rows are replaced by others."
    for column, count in found["columns"].items():
        yield "data", f"`{column}` changes in {count:,} of {after:,} rows."


def _doubts(selection: Selection, node: Node, data: Mapping[str, Any]) -> Iterator[Reason]:
    was = selection.before.nodes.get(node.id) if selection.before else None
    if node.id in selection.successors:
        yield "unknown", "It takes over the relation of a removed node, and their rows were not compared."
    if not was:
        known = selection.before or selection.starts_project
        yield ("safe", "It is new.") if known else ("unknown", "dbt cannot load the base, to compare with.")
        return
    settings, same_code = selection.settings_changed(node), selection.same_code(node)
    if node.kind == "snapshot":
        yield "unknown", "A snapshot's rows are its history, which its code cannot give."
    elif over_time := sorted(_SETTINGS_OVER_TIME.intersection(settings)):
        yield "unknown", f"It changes {_named(over_time)}, whose effect shows only in production's runs."
    elif selection.other_hooks(node):
        yield "unknown", "A macro or a var that its hooks use changes."
    elif node.id in selection.rematerialized:
        yield "unknown", "A macro that materializes it changes."
    elif was.materialized != node.materialized and not {was.materialized, node.materialized} <= {*_REBUILT}:
        change = f"It goes from `{was.materialized}` to `{node.materialized}`"
        yield "unknown", f"{change}, which changes what is kept from one run to the next."
    elif node.materialized == "incremental" and selection.other_increments(node):
        yield "unknown", "What it does on an incremental run changes, and only a full refresh was compared."
    if selection.differs_elsewhere(node):
        yield (
            "unknown",
            "What is edited depends on the target or the environment, so production may get something else.",
        )
    if node.id in selection.calling:
        yield "unknown", "A function that it calls changes, and its rows were not compared."
    if node.id in data.get("value_diff", {}) or node.kind == "snapshot":
        return
    if (
        node.kind != "seed"
        and same_code
        and (settings or node.id in selection.recontracted)
        and node.id not in selection.rerouted
        and sorted(was.parents) == sorted(node.parents)
    ):
        yield "safe", f"Its code is the same, and {_named(settings) or 'its contract'} changes."
    elif node.kind != "seed" and selection.same_compiled(node):
        yield "safe", "It compiles to the same SQL."
    else:
        reason = data.get("row_attribution", {}).get(node.id, {}).get("reason")
        reason = "it is Python" if node.is_python else reason or "one of its two versions does not bind"
        yield "unknown", f"Its rows were not compared: {reason}."


def _culprits(
    project: Project, finding: Finding, suspects: set[str], harmless: set[str], data: Mapping[str, Any]
) -> set[str]:
    """The changed models that an error is laid to: the nearest that can explain it."""
    failing = project.nodes.get(finding.node or "")
    if not failing:
        return {key for key in suspects if project.nodes[key].path == finding.path}
    above = {node.id for node in upstream(project, [failing])} & suspects
    losing = {
        key
        for key in above
        for column in data.get("columns", {}).get(key, {}).get("removed", ())
        if column["name"].lower() == (finding.column or "").lower()
    }
    own = {failing.id} & suspects
    tested = set(failing.parents) & suspects if "test" in failing.kind else set()
    return losing | own or tested - harmless or above - harmless or tested or above


def _named(names: Sequence[str]) -> str:
    return some([f"`{name}`" for name in names], _MOST_REASONS)
