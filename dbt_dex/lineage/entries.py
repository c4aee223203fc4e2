"""Makes the index's entry for each node, or takes the saved one when nothing that it was made from has changed."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.engine.binding.personal import said_to_be_personal
from dbt_dex.engine.project import Project
from dbt_dex.lineage.cache import digest
from dbt_dex.lineage.files import line_finder
from dbt_dex.lineage.index import Entry
from dbt_dex.lineage.mentions import sql_names
from dbt_dex.lineage.metrics import metric_inputs
from dbt_dex.lineage.tracing import Traced, Tracer, column_names
from dbt_dex.sql.templates import Template
from dbt_dex.sql.traces import Field, InputTable, Untraceable

Site = tuple[str, str, str, tuple[int, str]]
"""A node's column, the form of its use, and its offset in the file with how it gets from there into the SQL."""


class Entries:
    def __init__(self, project: Project, saved: Mapping[str, Entry]) -> None:
        self._project, self._saved = project, saved
        self._made: dict[str, Entry] = {}
        self.traced: dict[str, Entry] = {}
        """Those that were not saved before, and can be."""
        self.tracer = Tracer(project, self._table)

    def __getitem__(self, node: Node) -> Entry:
        pending = [node]
        while node.id not in self._made:  # Parents first, without recursion: a chain may be very long.
            if missing := [parent for parent in self._project.inputs(pending[-1]) if parent.id not in self._made]:
                pending += missing
            elif (current := pending.pop()).id not in self._made:
                self._made[current.id] = self._entry(current)
        return self._made[node.id]

    def _table(self, node: Node) -> InputTable:
        entry = self._made.get(node.id)
        return InputTable(node.id, (list(entry["columns"]) or None) if entry else column_names(self._project, node))

    def _entry(self, node: Node) -> Entry:
        entry = Entry(
            key="",
            kind=node.kind,
            name=node.name,
            owners=node.owner_names,
            path=self._project.path_of(node),
            materialized=node.materialized,
            parents=[parent.id for parent in self._project.inputs(node)],
            columns={},
            unknown=[],
            rows=[],
            passes={},
            sites=[],
            doubts=[],
            problem=None,
        )
        if node.kind in ("source", "seed"):
            self._add_stored(node, entry)
        elif node.kind == "metric":
            entry["columns"] = {node.name: _listed(self._metric_links(node))}
        elif is_written_in_sql(node):
            entry["key"] = self._key(node)
            saved = self._saved.get(node.id)
            if saved and saved["key"] == entry["key"] and not saved["problem"]:
                return {**saved, "owners": entry["owners"]}
            self._add_traced(node, entry)
            self.traced |= {} if entry["problem"] else {node.id: entry}
        return entry

    def _key(self, node: Node) -> str:
        parents = [
            (p.id, p.relation_name, list(self._made[p.id]["columns"]))
            for p in self._project.inputs(node)
            if p.has_columns
        ]
        text = self._project.read(self._project.path_of(node)) if node.path.endswith((".sql", ".py")) else node.code
        macros = [self._project.macros[key].code for key in self._project.macro_calls.mentioned(node.code)]
        return digest(self._settings, node.path, text, node.config, node.relation_name, parents, macros)

    @cached_property
    def _settings(self) -> str:
        project = self._project
        # A pivot's columns are not listed once the values that name them are flagged as personal.
        described = ((node.id, name) for node in self._project.nodes.values() for name in said_to_be_personal(node))
        flags = [self._project.session.config.pii_overrides, sorted(described)]
        return digest(
            project.vars, project.cli_vars, project.dispatch, project.target, sorted(project.env_vars.items()), flags
        )

    @cached_property
    def _catalog(self) -> Mapping[str, Sequence[Any]]:
        database = self._project.database
        return {} if database.why_unreachable() else database.catalog(self._project.sources)

    def _add_stored(self, node: Node, entry: Entry) -> None:
        if seed := next(iter(entry["parents"]), None):
            entry["passes"] = {name: [seed, name] for name in self._made[seed]["columns"]}
            entry["columns"] = {name: [[*origin, "copied"]] for name, origin in entry["passes"].items()}
            return
        columns = (node.kind == "source" and self._catalog.get(node.id)) or self._project.columns(node)
        entry["columns"] = {column.name: [] for column in columns or ()}
        if not columns:
            binding = self._project.bind(node)
            entry["problem"] = binding.problem.message if binding.problem else binding.unchecked

    def _metric_links(self, metric: Node) -> Iterator[tuple[str, str, str]]:
        for node, name in metric_inputs(self._project, metric):
            for column in self[node]["columns"]:
                if column.lower() == name.lower():
                    yield node.id, column, "derived" if node.kind == "metric" else "aggregated"

    def _add_traced(self, node: Node, entry: Entry) -> None:
        runs: list[Traced] = []
        try:
            for variant in self.tracer.variants(node):
                runs.append(self.tracer.traced(node, variant))
        except Untraceable as error:
            entry["problem"] = f"on an incremental run, {error}" if runs else str(error)
        if node.has_columns and not runs:
            entry["columns"] = {name: [] for name in column_names(self._project, node) or ()}
            entry["unknown"] = list(entry["columns"])
        elif node.has_columns and runs[0].trace.result.other and self._project.columns(node) is None:
            entry["problem"] = "its columns cannot be listed"
        sites: set[Site] = set()
        for run in runs:
            outputs = self.tracer.outputs(run) if node.has_columns else {}
            _add_outputs(node, outputs, entry)
            sites.update(_sites(run, outputs))
        template = self.tracer.template(node)
        line_at = line_finder(template.text)
        readable = {name.lower() for parent in entry["parents"] for name in self._made[parent]["columns"]}
        doubts = _doubts(node, template, runs, readable | {name.lower() for name in entry["columns"]}, entry["problem"])
        rows = {origin[:2] for run in runs for origin in run.trace.result.row_origins}
        entry["sites"] = _listed((key, name, line_at(at), form, via) for key, name, form, (at, via) in sites)
        entry["doubts"] = _listed((name, line_at(at), reason) for name, at, reason in doubts)
        entry["rows"] = _listed(rows)


def _listed(rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    return sorted(map(list, set(map(tuple, rows))))


def _add_outputs(node: Node, outputs: Mapping[str, Field], entry: Entry) -> None:
    for name, output in outputs.items():
        upstream = (origin for origin in output.origins if origin.table != node.id)
        entry["columns"][name] = _listed([*entry["columns"].get(name, ()), *upstream])
        if output.unknown and name not in entry["unknown"]:
            entry["unknown"].append(name)
        if origin := output.table_column:
            entry["passes"].setdefault(name, list(origin))


def _sites(run: Traced, outputs: Mapping[str, Field]) -> Iterator[Site]:
    place, defined = run.alignment.place, dict[Field, tuple[str, str]]()
    for name, output in outputs.items():
        *_, first = naming = list(output.naming())
        stars = [step.star for step in naming if step.star]
        if first.span and not first.column:
            defined[first] = (run.node.id, name)
            yield run.node.id, name, "definition", place(first.span, name)
        elif first.column and (span := next((step.span for step in naming if step.span), None)):
            yield run.node.id, name, "passed_on", place(span, name)
        elif first.column and stars:
            yield run.node.id, name, "passed_on", place(stars[-1].span, "*")
            yield *first.column, "star", place(stars[-1].span, "*")
    for use in run.trace.uses:
        *_, first = use.field.naming()
        if column := first.column or defined.get(first):
            yield *column, use.clause, place(use.span, column[1])


def _doubts(
    node: Node, template: Template, runs: Sequence[Traced], columns: set[str], problem: str | None
) -> Iterator[tuple[str, int, str]]:
    for run in runs:
        for name, span in run.trace.unresolved:
            yield name, run.alignment.place(span, name)[0], "which table it belongs to is unknown"
    for piece in template.pieces:
        skipped = piece.kind == "text" and piece.branches and all(piece not in run.alignment.ran for run in runs)
        if skipped or not runs:
            names = _words(template.text[piece.start : piece.end], node.is_python or piece.kind != "text")
            reason = "its branch did not run" if runs else problem or ""
            yield from ((name, piece.start + at, reason) for name, at, _ in names if name.lower() in columns)
    for hook in node.hooks:
        at = max(template.text.find(hook), 0)
        yield from ((name, at, "it is in a hook") for name, *_ in sql_names(hook) if name.lower() in columns)


def _words(text: str, in_strings_too: bool) -> Iterator[tuple[str, int, int]]:
    return ((word[0], *word.span()) for word in re.finditer(r"\w+", text)) if in_strings_too else sql_names(text)


def is_written_in_sql(node: Node) -> bool:
    """Whether it has code of its own to trace. A generic test's columns are in its YAML."""
    return node.kind in ("model", "snapshot", "analysis") or (node.kind == "test" and node.path.endswith(".sql"))
