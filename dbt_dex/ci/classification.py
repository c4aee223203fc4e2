"""Classifies each changed model as breaking, changing data, safe or unknown, and says why."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from dbt_dex.base.edits import FileChange
from dbt_dex.base.findings import Finding, counted, some
from dbt_dex.base.nodes import Column, ColumnChanges, Node
from dbt_dex.ci.selection import Selection, upstream
from dbt_dex.engine.project import Project
from dbt_dex.rows.attribution import MeasuredRows
from dbt_dex.rows.comparison import Difference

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
Columns = Mapping[str, ColumnChanges]


@dataclass(frozen=True)
class ClassedModel:
    node: str
    name: str
    kind: str
    reasons: list[str]

    def described(self) -> dict[str, Any]:
        return {"node": self.node, "name": self.name, "class": self.kind, "reasons": self.reasons}


def foresee(
    selection: Selection, columns: Columns, rows: MeasuredRows, findings: Sequence[Finding]
) -> dict[str, list[Reason]]:
    """What can be said of each changed model before anything is built."""
    significant, reasons = {node.id for node in selection.significant}, {}
    for node in (node for node in selection.changed if node.kind in _MODELS):
        reasons[node.id] = [
            *_shape(selection, node, columns.get(node.id), findings),
            *_rows(rows.differences.get(node.id)),
        ]
        if node.id in significant:
            reasons[node.id] += _doubts(selection, node, rows)
        elif selection.same_code(node):
            reasons[node.id].append(("safe", "Only comments, spacing or descriptions change."))
        else:
            reasons[node.id].append(("safe", "It compiles to the same SQL."))
    for key, reason in _below(selection, reasons, columns, findings):
        reasons[key].append(reason)
    return reasons


def _below(
    selection: Selection, reasons: Mapping[str, list[Reason]], columns: Columns, findings: Sequence[Finding]
) -> Iterator[tuple[str, Reason]]:
    """A model that only gains or reorders columns can still harm one that reads all of them."""
    project, changed = selection.after, reasons.keys() & {node.id for node in selection.significant}
    for finding in findings:
        node = project.nodes.get(finding.node or "")
        if not node or node.id in changed or not (_fails_next_run(finding) or finding.code in _MOVED):
            continue
        above = [each.id for each in upstream(project, [node]) if each.id in changed]
        if _fails_next_run(finding):
            yield from ((key, ("breaking", finding.message)) for key in above if _reshapes(columns.get(key), finding))
        elif all(kind == "safe" for key in above for kind, _ in reasons[key]):
            yield from ((key, ("data", f"It changes the rows of `{node.name}`.")) for key in above)


def _fails_next_run(finding: Finding) -> bool:
    return finding.code == "incremental_schema_change" and "will fail" in finding.message


def _reshapes(changes: ColumnChanges | None, finding: Finding) -> bool:
    return any(column.name == finding.column for column in getattr(changes, finding.data["change"], ()))


def classify(
    selection: Selection,
    reasons: dict[str, list[Reason]],
    columns: Columns,
    built: set[str],
    findings: Sequence[Finding],
) -> list[ClassedModel]:
    nodes = [selection.after.nodes[key] for key in reasons]
    suspects = reasons.keys() & {node.id for node in selection.significant}
    harmless = {key for key in suspects if all(kind == "safe" for kind, _ in reasons[key])}
    for finding in findings:
        if finding.severity == "error":
            for key in _culprits(selection.after, finding, suspects, harmless, columns):
                reasons[key].append(("breaking", finding.message))
    for node in nodes:
        if node.id in suspects - built and node.materialized != "ephemeral":
            reasons[node.id].append(("unknown", "It was not built."))
    entries = [_entry(node, reasons[node.id]) for node in nodes]
    entries += [_entry(node, [_removal(selection.before, node)]) for node in selection.removed if node.kind in _MODELS]
    return _worst_first(entries)


def classify_unparsed(
    before: Project | None, files: Sequence[FileChange], findings: Sequence[Finding]
) -> list[ClassedModel]:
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


def _entry(node: Node, reasons: Sequence[Reason]) -> ClassedModel:
    kind = min((kind for kind, _ in reasons), key=CLASSES.index)
    also = {"breaking": "data", "data": "unknown"}.get(kind)
    shown = [reason for reason in reasons if reason[0] in (kind, also)]
    texts = list(dict.fromkeys(text for _, text in sorted(shown, key=lambda reason: CLASSES.index(reason[0]))))
    more = [f"And {len(texts) - _MOST_REASONS:,} more."] if len(texts) > _MOST_REASONS else []
    return ClassedModel(node.id, node.name, kind, texts[:_MOST_REASONS] + more)


def _worst_first(entries: list[ClassedModel]) -> list[ClassedModel]:
    return sorted(entries, key=lambda entry: (CLASSES.index(entry.kind), entry.name))


def _removal(before: Project | None, node: Node) -> Reason:
    readers = [child.name for child in before.children(node) if "test" not in child.kind] if before else []
    read = f" On the base it is read by {_named(readers)}." if readers else ""
    if node.materialized == "ephemeral":
        return "safe", f"It is removed, and had no relation.{read}"
    return "breaking", f"It is removed, so its relation is no longer refreshed.{read}"


def _shape(
    selection: Selection, node: Node, changes: ColumnChanges | None, findings: Sequence[Finding]
) -> Iterator[Reason]:
    if not selection.before or node.id not in selection.before.nodes:
        return
    if node.id in selection.moved and selection.before.nodes[node.id].materialized != "ephemeral":
        yield "breaking", "Its relation gets another name or goes away, so the old one is no longer refreshed."
    yield from _promises(selection.before.nodes[node.id].config, node.config)
    for column in changes.removed if changes else ():
        failing = [f.node for f in findings if f.severity == "error" and _is_about(f, column)]
        below = {each.id: each for each in selection.after.downstream([node])}
        readers = [below[key].name for key in dict.fromkeys(failing) if key in below]
        yield "breaking", f"It loses the column `{column.name}`" + (f", read by {_named(readers)}." if readers else ".")
    for column, was in changes.retyped.items() if changes else ():
        yield "breaking", f"`{column.name}` changes from {was} to {column.type}."
    if changes and (added := [column.name for column in changes.added]):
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


def _rows(found: Difference | None) -> Iterator[Reason]:
    if not found:
        return
    if not found.moved:
        apart = f", leaving out {_named(found.ignored)}, which no two runs share" if found.ignored else ""
        yield "safe", f"It gives the same {counted(found.rows_after, 'row')} as before{apart}."
        return
    if found.delta:
        yield "data", f"It goes from {found.rows_before:,} to {found.rows_after:,} rows ({found.delta:+,})."
    elif found.added and (found.key or not found.columns):
        yield "data", f"{found.added:,} of its {found.rows_after:,} rows are replaced by others."
    for column, count in found.columns.items():
        yield "data", f"`{column}` changes in {count:,} of {found.rows_after:,} rows."


def _doubts(selection: Selection, node: Node, rows: MeasuredRows) -> Iterator[Reason]:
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
    if node.id in rows.differences or node.kind == "snapshot":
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
        reason = rows.attributions[node.id].why_unmeasured if node.id in rows.attributions else None
        reason = "it is Python" if node.is_python else reason or "one of its two versions does not bind"
        yield "unknown", f"Its rows were not compared: {reason}."


def _culprits(project: Project, finding: Finding, suspects: set[str], harmless: set[str], columns: Columns) -> set[str]:
    """The changed models to blame for an error: the nearest that can explain it."""
    failing = project.nodes.get(finding.node or "")
    if not failing:
        return {key for key in suspects if project.nodes[key].path == finding.path}
    above = {node.id for node in upstream(project, [failing])} & suspects
    losing = {key for key in above & columns.keys() for column in columns[key].removed if _is_about(finding, column)}
    own = {failing.id} & suspects
    tested = set(failing.parents) & suspects if "test" in failing.kind else set()
    return losing | own or tested - harmless or above - harmless or tested or above


def _is_about(finding: Finding, column: Column) -> bool:
    return (finding.column or "").lower() == column.name.lower()


def _named(names: Sequence[str]) -> str:
    return some([f"`{name}`" for name in names], _MOST_REASONS)
