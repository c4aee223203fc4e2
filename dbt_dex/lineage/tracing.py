"""Traces dbt nodes: their compiled SQL, against their parents' columns, tied back to their source text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.engine.rendering import render
from dbt_dex.sql.alignment import Alignment, align
from dbt_dex.sql.effects import Name
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.templates import Template
from dbt_dex.sql.traces import Field, InputTable, Trace, Untraceable


@dataclass(frozen=True)
class Variant:
    """One way in which a node compiles: as it is, on an incremental run, or with some conditions settled."""

    incremental: bool = False
    branches: tuple[tuple[str, bool], ...] = ()


AS_IT_IS, INCREMENTAL = Variant(), Variant(incremental=True)


@dataclass
class Traced:
    node: Node
    template: Template
    variant: Variant
    sql: str
    trace: Trace

    @cached_property
    def alignment(self) -> Alignment:
        return align(self.template, self.sql)


class Tracer:
    def __init__(self, project: Project, table_of: Callable[[Node], InputTable] | None = None) -> None:
        """`table_of` gives a node's columns, for those who know them already or call them something else."""
        self.project, self.dialect = project, project.database.warehouse.dialect
        self.warehouse = project.database.warehouse
        self._table_of = table_of or (lambda node: InputTable(node.id, column_names(project, node)))
        self._templates: dict[str, Template] = {}
        self._traced: dict[tuple[str, Variant], Traced | Untraceable] = {}

    def traced(self, node: Node, variant: Variant = AS_IT_IS) -> Traced:
        """Raises `Untraceable`, with the reason."""
        if (node.id, variant) not in self._traced:
            try:
                sql = self.sql(node, variant)
                found = Traced(node, self.template(node), variant, sql, self.trace(sql, node))
                self._traced[node.id, variant] = found
            except Untraceable as error:
                self._traced[node.id, variant] = error
        known = self._traced[node.id, variant]
        if isinstance(known, Untraceable):
            raise known
        return known

    def variants(self, node: Node) -> list[Variant]:
        """The ways in which dbt itself compiles a node."""
        return [AS_IT_IS, INCREMENTAL] if node.materialized == "incremental" else [AS_IT_IS]

    def sql(self, node: Node, variant: Variant = AS_IT_IS, template: Template | None = None) -> str:
        """Compile a node, or another template in its place."""
        if node.is_python:
            raise Untraceable("it is Python")
        if reason := self.project.why_aside(node):
            raise Untraceable(reason)
        code = (
            (template or self.template(node)).forcing(dict(variant.branches)) if template or variant.branches else None
        )
        if code is None and self.project.binder.steps.surroundings.header(node):
            code = node.code  # As it is written, so that its text can be found in the file.
        sql = render(self.project, node, code, incremental=variant.incremental)
        if sql is None:
            raise Untraceable("it does not compile")
        return sql

    def trace(self, sql: str, reader: Node | None = None) -> Trace:
        """Trace any SQL that reads the project's relations. Origins name nodes by id."""
        parents = [parent for parent in self.project.parents(reader) if parent.has_columns] if reader else []
        own = {self.project.name_in_sql(parent): parent for parent in parents}
        for at, source in enumerate(parent for parent in parents if parent.kind == "source" and not parent.relation):
            # A file read in place gets a table's name, of the same length so that no offset moves.
            written = source.relation_name
            if len(written) > len(name := f"dex{at}"):
                sql, own[name,] = sql.replace(written, name.ljust(len(written))), source

        def tables(name: Name) -> InputTable | None:
            node = own.get(name) or self._relations.get(name)
            return self._table_of(node) if node else None

        return trace(sql, self.dialect, tables)

    def outputs(self, traced: Traced) -> dict[str, Field]:
        """A node's own fields, by the names that the warehouse gives its columns."""
        names = column_names(self.project, traced.node) or [output.name for output in traced.trace.outputs]
        added = snapshot_columns(traced.node)
        selected = [name for name in names if name.lower() not in added]
        found = dict(zip(selected, traced.trace.outputs_named(selected), strict=True))
        return {name: found.get(name) or Field(name, name.lower(), 0) for name in names}

    def template(self, node: Node) -> Template:
        if node.id not in self._templates:
            text = self.project.read(self.project.path_of(node)) if node.path.endswith((".sql", ".py")) else ""
            start = text.find(node.code) if node.code else -1
            known = start >= 0
            self._templates[node.id] = Template(text, (start, start + len(node.code))) if known else Template(node.code)
        return self._templates[node.id]

    @cached_property
    def _relations(self) -> Mapping[Name, Node]:
        stored = [node for node in self.project.nodes.values() if node.has_columns and node.relation]
        named = {self.project.name_in_sql(node): node for node in sorted(stored, key=lambda n: n.kind != "source")}
        return {name[-2:]: node for name, node in named.items()} | named


def column_names(project: Project, node: Node) -> Sequence[str] | None:
    columns = project.columns(node)
    return None if columns is None else [column.name for column in columns]


def snapshot_columns(node: Node) -> set[str]:
    """The columns that dbt adds to a snapshot's select."""
    if node.kind != "snapshot":
        return set()
    renamed = node.config.get("snapshot_meta_column_names") or {}
    names = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted")
    return {str(renamed.get(name) or name).lower() for name in names}
