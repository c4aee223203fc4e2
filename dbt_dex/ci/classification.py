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
from dbt_dex.plans.doubts import doubts
from dbt_dex.plans.node_changes import STORED
from dbt_dex.rows.comparison import Difference
from dbt_dex.rows.effects import MeasuredRows
from dbt_dex.rows.sizes import Size
from dbt_dex.rows.wording import column_change

CLASSES = ("breaking", "data", "unknown", "safe")
_MOVED = ("rows_changed", "values_changed")
_OVER_TIME = {"incremental_diverges": "unknown", "backfill_needed": "data"}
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
    for node in (node for node in selection.changed if node.kind in STORED):
        reasons[node.id] = [
            *_shape(selection, node, columns.get(node.id), findings),
            *(_on_the_next_run(node, findings) or _rows(rows.differences.get(node.id), rows.sizes.get(node.id, {}))),
        ]
        if node.id in significant:
            reasons[node.id] += [("unknown", doubt) for doubt in doubts(selection, node, rows)]
            reasons[node.id] += [] if node.id in rows.differences else _why_safe(selection, node)
        elif selection.same_code(node):
            reasons[node.id].append(("safe", "Only comments, spacing or descriptions change."))
        else:
            reasons[node.id].append(("safe", "It compiles to the same SQL."))
    for key, reason in _below(selection, reasons, columns, findings):
        reasons[key].append(reason)
    for key in sorted(rows.unknown.keys() - significant):
        node = selection.after.nodes[key]
        above = {each.id for each in upstream(selection.after, [node])} & significant & reasons.keys()
        for each in sorted(above | ({key} & reasons.keys())):
            reasons[each].append(("unknown", f"`{node.name}` was not shown to stay the same: {rows.unknown[key]}."))
    return reasons


def _on_the_next_run(node: Node, findings: Sequence[Finding]) -> list[Reason]:
    figures = [finding for finding in findings if finding.node == node.id and finding.code in _MOVED]
    return [("data", each.message) for each in figures] if any("next_run" in each.data for each in figures) else []


def _why_safe(selection: Selection, node: Node) -> list[Reason]:
    """For a model whose rows were not compared. It is shown only if there is no doubt."""
    if not (selection.before and node.id in selection.before.nodes):
        return [("safe", "It is new.")]
    if selection.only_settings(node):
        return [
            ("safe", f"Its code is the same, and {_named(selection.settings_changed(node)) or 'a property'} changes.")
        ]
    names = "" if selection.same_compiled(node) else ", but for the names of its own tables"
    return [("safe", f"It compiles to the same SQL{names}.")]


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
        if finding.severity == "error" or finding.data.get("cured"):
            for key in _culprits(selection.after, finding, suspects, harmless, columns):
                reasons[key].append(("breaking", finding.message))
        elif finding.code in _OVER_TIME and finding.node in reasons:
            reasons[finding.node].append((_OVER_TIME[finding.code], finding.message))
    for node in nodes:
        if node.id in suspects - built and node.materialized != "ephemeral":
            reasons[node.id].append(("unknown", "It was not built."))
    entries = [_entry(node, reasons[node.id]) for node in nodes]
    entries += [_entry(node, [_removal(selection.before, node)]) for node in selection.removed if node.kind in STORED]
    return _worst_first(entries)


def classify_unparsed(
    before: Project | None, files: Sequence[FileChange], findings: Sequence[Finding]
) -> list[ClassedModel]:
    """When dbt cannot load the branch, only the files say which models changed."""
    edited, entries = {file.path: file for file in files}, []
    created = {PurePosixPath(file.path).name for file in files if file.before is None}
    for node in before.nodes.values() if before else ():
        if node.kind in STORED and (file := edited.get(node.path)):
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


def _rows(found: Difference | None, sizes: Mapping[str, Size]) -> Iterator[Reason]:
    if not found:
        return
    if not found.moved:
        apart = f", leaving out {_named(found.ignored)}, which no two runs share" if found.ignored else ""
        apart += f", but for noise in {_named(found.noisy)}" if found.noisy else ""
        yield "safe", f"It gives the same {counted(found.rows_after, 'row')} as before{apart}."
        return
    if found.delta:
        yield "data", f"It goes from {found.rows_before:,} to {found.rows_after:,} rows ({found.delta:+,})."
    elif found.rows_moved:
        yield "data", f"{found.added:,} of its {found.rows_after:,} rows are replaced by others."
    for column in found.columns:
        yield "data", column_change(column, found, sizes.get(column))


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
