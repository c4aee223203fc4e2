"""Answers "where is this used" from the index."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.names import REFABLE, RELATIONS, package_of, spelled_like
from dbt_dex.lineage.index import ColumnId, Index

KINDS = (*RELATIONS, "macro", "var", "column", "metric", "entity", "dimension", "measure")


class Reference(NamedTuple):
    path: str
    line: int
    form: str
    via: str = ""
    """How a column's name gets into the SQL: written there, as a macro's argument, or from a loop or a macro."""
    column: str = ""


class Doubt(NamedTuple):
    path: str
    line: int
    reason: str


@dataclass
class Answer:
    name: str
    kind: str
    scope: str = "exact"
    references: set[Reference] = field(default_factory=set)
    doubts: set[Doubt] = field(default_factory=set)
    limits: set[str] = field(default_factory=set)

    def as_data(self) -> dict[str, Any]:
        found = sorted(self.references, key=lambda reference: (reference.form != "definition", reference))
        return {
            "name": self.name,
            "kind": self.kind,
            "scope": self.scope,
            "sites": dict(Counter(reference.form for reference in found)),
            "references": [{key: value for key, value in each._asdict().items() if value} for each in found],
        }


def references(index: Index, name: str, kind: str | None = None) -> list[Answer]:
    """One answer for each kind of thing that has this name."""
    answers = []
    for each in [kind] if kind else KINDS:
        find = _column if each == "column" else _relation if each in RELATIONS else _named
        answer = find(index, Answer(name, each))
        if answer.references or kind or (each == "column" and (answer.doubts or _is_column(index, name))):
            answers.append(answer)
    return answers


def _is_column(index: Index, name: str) -> bool:
    """Whether `model.column` is a column, or may be one."""
    owner, _, column = name.rpartition(".")
    return any(index.column(key, column) or not index.nodes[key]["columns"] for key in index.names.find(owner))


def nearest_name(index: Index, name: str) -> str | None:
    owner = name.rpartition(".")[0]
    columns = [index.label(key, column) for key in index.names.find(owner) for column in index.nodes[key]["columns"]]
    others = {row[1] for _, row in _rows(index) if row[2] == "definition"} | {c.column for c in index.all_columns()}
    return did_you_mean(name, columns or {*others, *(entry["name"] for entry in index.nodes.values())})


def _rows(index: Index, kind: str | None = None) -> Iterator[tuple[str, list[Any]]]:
    return ((path, row) for path, rows in index.mentions.items() for row in rows if kind is None or row[0] == kind)


def _is_own(index: Index, path: str) -> bool:
    return not path.startswith(f"{index.packages}/")


def _named(index: Index, answer: Answer) -> Answer:
    """A macro, a var or a part of the semantic layer."""
    kind = answer.kind
    owner, _, name = answer.name.rpartition(".") if kind != "var" else ("", "", answer.name)
    names = {name}
    if kind == "macro":
        names = {
            macro for macro in index.macros if name in (macro, macro.partition("__")[2], macro.removeprefix("test_"))
        }
    for path, (_, found, form, line, held_by, _) in _rows(index, kind):
        if found in names and (not owner or held_by.removesuffix(".*") in ("", owner) or form == "semantic"):
            answer.references.add(Reference(path, line, form))
        elif not found and _is_own(index, path):
            answer.doubts.add(Doubt(path, line, f"the name of this {kind} is computed"))
    if owner and kind != "macro" and all(reference.form != "definition" for reference in answer.references):
        answer.references.clear()
    if answer.doubts:
        answer.limits.add(f"Some calls compute the name of a {kind}, and may mean this one.")
    return answer


def _may_mean(index: Index, path: str, row: list[Any], ids: Collection[str]) -> bool:
    """Whether a mention of a node's name is one of these nodes, and not another version's or another package's."""
    kind, name, form, _, package, version = row
    home = package_of(path, index.packages)
    if form in ("yaml_entry", "definition") and kind == "ref":
        return any(key.split(".")[1] == (home or index.project) for key in ids)
    if form not in ("ref", "source"):
        return True
    meant = index.names.called(kind, name, package, version, home)
    return not meant or any(key in ids for key in meant)


def _relation(index: Index, answer: Answer) -> Answer:
    name, is_source = answer.name, answer.kind == "source"
    ids = index.names.find(name, [answer.kind])
    ids += [key for key in index.names.find(f"{name}.*", [answer.kind]) if key not in ids]
    if is_source and not ids:
        held = {key: key.split(".")[2] for key, entry in index.nodes.items() if entry["kind"] == "source"}
        name = spelled_like(name, held.values())
        ids = [key for key, source in held.items() if source == name]
    elif not ids:
        name = spelled_like(name, index.disabled.values())
    if not ids and (is_source or answer.kind != "model" or name not in index.disabled.values()):
        return answer
    written = ids[0].split(".")[2] if ids else name
    if is_source and index.names.find(name, ["source"]):
        written = index.label(ids[0])
    computed: dict[str, int] = {}
    for path, row in _rows(index, "source" if is_source else "ref"):
        _, found, form, line, *_ = row
        if found == written and (not ids or _may_mean(index, path, row, ids)):
            answer.references.add(Reference(path, line, form))
        elif not found:
            computed.setdefault(path, line)
    defined = {reference.path for reference in answer.references if reference.form == "definition"}
    paths = {index.nodes[key]["path"] for key in ids} | {path for path, off in index.disabled.items() if off == name}
    answer.references |= {Reference(path, 1, "definition") for path in paths - defined if not is_source}
    # dbt knows who reads it even when the call is computed, or is in a macro.
    named_in = {reference.path for reference in answer.references}
    for child in (index.nodes[child] for key in ids for child in index.children(key)):
        if child["path"] not in named_in and child["kind"] != "source":
            answer.references.add(Reference(child["path"], computed.get(child["path"], 1), "indirect"))
    compiled = {entry["path"] for entry in index.nodes.values()}
    for path in (path for path in computed if path not in compiled and _is_own(index, path)):
        answer.doubts.add(Doubt(path, computed[path], "the name in this call is computed"))
        answer.limits.add("Some calls compute a name in code that may not have run.")
    return answer


def _column(index: Index, answer: Answer) -> Answer:
    owner, _, name = answer.name.rpartition(".")
    asked = index.names.find(owner)
    if owner:
        starts = [index.column(key, name) or ColumnId(key, name) for key in asked]
        columns = {column for start in starts for column in index.namesakes(start)}
        answer.scope = "lineage"
    else:
        columns = {column for column in index.all_columns() if column.column.lower() == name.lower()}
        answer.scope = "name_matched"
    holders, name = {column.node for column in columns}, name.lower()
    readers = holders | {child for key in holders for child in index.children(key)} if owner else index.nodes.keys()
    for key, entry in index.nodes.items():
        for node, column, line, form, via in entry["sites"]:
            # Where a model passes a column on is a read of its parent's, unless the question starts at that model.
            form = "definition" if form == "passed_on" and node in asked else form
            if column.lower() == name and form != "passed_on" and (not owner or node in holders):
                answer.references.add(Reference(entry["path"], line, form, via, index.label(node, column)))
        if key in readers:
            answer.doubts |= {Doubt(entry["path"], *doubt[1:]) for doubt in entry["doubts"] if doubt[0].lower() == name}
            if entry["problem"]:
                answer.limits.add(f"The {entry['kind']} `{entry['name']}` was not traced: {entry['problem']}.")
    for key, column in columns:
        entry = index.nodes[key]
        if entry["kind"] == "seed" and column in entry["columns"]:
            answer.references.add(Reference(entry["path"], 1, "seed_header", "", index.label(key, column)))
    labels = {owner: index.label(*column) for column in columns for owner in index.nodes[column.node]["owners"]}
    labels |= {index.nodes[column.node]["path"]: index.label(*column) for column in columns}
    read = {key.split(".")[2] if key.startswith(REFABLE) else index.label(key) for key in holders}
    for path, row in _rows(index):
        kind, found, form, line, held_by, _ = row
        if kind == "column" and found.lower() == name and (held_by or path) in labels:
            answer.references.add(Reference(path, line, form, "", labels[held_by or path]))
        elif (
            kind in ("ref", "source")
            and found in read
            and path in index.disabled
            and _may_mean(index, path, row, holders)
        ):
            answer.doubts.add(Doubt(path, line, f"this node is disabled, and reads `{found}`"))
    if answer.doubts:
        answer.limits.add("Some places that may name it could not be resolved.")
    return answer
