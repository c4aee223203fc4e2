"""Which columns are marked as personal, and whether SQL would turn their values into column names or into code."""

from collections.abc import Iterable
from functools import partial

from dbt_common.exceptions import DbtRuntimeError

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.results import Bindings
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.traces import Field, InputTable, Trace, Untraceable


class NamedByPersonalData(DbtRuntimeError):  # type: ignore[misc]
    """Raised through dbt. Its `msg` is the column, as `table.column`."""


def said_to_be_personal(node: Node) -> list[str]:
    """The columns whose `meta` says so, in lower case."""
    return [
        name.lower()
        for name, column in (node.dbt.columns.items() if node.has_columns else ())
        if any(meta.get(key) for meta in (column.meta, column.config.meta) for key in ("pii", "contains_pii"))
    ]


def personal_columns(project: ProjectGraph, node: Node, columns: Iterable[Column]) -> list[Column]:
    """Those that are personal by their own name, type or meta."""
    said, table = said_to_be_personal(node), node.bare_name
    stored_as = node.dbt.identifier if node.has_columns else ""
    is_personal = partial(project.session.config.is_personal, stored_as=stored_as)
    return [c for c in columns if is_personal(c.name, table, data_type=c.type, declared=c.name.lower() in said)]


def is_marked(project: ProjectGraph, node: Node, column: Column) -> bool:
    return bool(personal_columns(project, node, [column]))


class Exposure:
    """Follows lineage while a node is being bound, so it asks only about nodes that are bound already."""

    def __init__(self, project: ProjectGraph, binder: Bindings) -> None:
        self._project, self._binder = project, binder
        self._origins: dict[tuple[str, str], str | None] = {}

    def in_pivots(self, node: Node, sql: str) -> str | None:
        """The personal column, if any, after whose values a pivot names columns."""
        traced = self._trace(node, sql)
        known = traced and not any(field.unknown and not field.origins for field in traced.headings)
        return self._shown_by(traced.headings) if traced and known else self._mentioned(node, sql)

    def _shown_by(self, fields: Iterable[Field]) -> str | None:
        for table, name, how in sorted(origin for field in fields for origin in field.origins):
            if how == "counted":
                continue
            if node := self._project.nodes.get(table):
                if found := self.origin(node, name):
                    return found
            elif self._project.session.config.is_personal(name, table.rpartition(".")[2]):
                return f"{table}.{name}"
        return None

    def origin(self, node: Node, name: str) -> str | None:
        """The marked column that this one is, or is made from."""
        if (node.id, name) not in self._origins:
            self._origins[node.id, name] = None  # An incremental model may read itself.
            self._origins[node.id, name] = self._find_origin(node, name)
        return self._origins[node.id, name]

    def _find_origin(self, node: Node, name: str) -> str | None:
        columns = self._binder.columns(node) or ()
        if is_marked(self._project, node, next((each for each in columns if each.name == name), Column(name, ""))):
            return f"{node.name}.{name}"
        if node.kind in ("source", "seed") or self._project.session.config.clears(node.bare_name, name):
            return None
        sql, names = self._binder.bind(node).sql, [column.name for column in columns]
        traced = self._trace(node, sql) if sql and name in names else None
        made = traced.outputs_named(names)[names.index(name)] if traced else None
        return self._shown_by([made]) if made and not made.unknown else self._mentioned(node, None)

    def _mentioned(self, node: Node, sql: str | None) -> str | None:
        """Without a trace: a personal column of a parent that the SQL names, or any at all."""
        found = (
            self.origin(parent, column.name)
            for parent in self._parents(node).values()
            for column in self._binder.columns(parent) or ()
            if sql is None or column.name.lower() in sql.lower()
        )
        return next(filter(None, found), None)

    def _parents(self, node: Node) -> dict[Name, Node]:
        return {self._project.name_in_sql(each): each for each in self._project.parents(node) if each.has_columns}

    def _trace(self, node: Node, sql: str) -> Trace | None:
        parents = self._parents(node)

        def tables(name: Name) -> InputTable | None:
            parent = next((each for known, each in parents.items() if known[-len(name) :] == name), None)
            columns = self._binder.columns(parent) if parent else None
            return InputTable(parent.id, [column.name for column in columns]) if parent and columns else None

        try:
            return trace(sql, self._project.database.warehouse.dialect, tables)
        except Untraceable:
            return None
