"""Our own queries, sent through the project's dbt adapter."""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Column, Node, Relation
from dbt_dex.engine.patches import declared
from dbt_dex.engine.warehouse.connection import Connection
from dbt_dex.engine.warehouse.rewriting import Rewriting
from dbt_dex.engine.warehouse.traits import AdapterTraits
from dbt_dex.plugin_host.manager import Plugins
from dbt_dex.sql.queries import string_literal

_FEW = 8  # Describing this many tables is as quick as reading a remote catalog.


class DbtDatabase(Connection):
    def __init__(self, adapter: Any, plugins: Plugins) -> None:
        super().__init__(adapter, plugins)
        self.traits, self.rewriting = AdapterTraits(adapter), Rewriting(self.warehouse)
        self.deadline: tuple[float, str] | None = None
        """When scans must have ended, by the monotonic clock, and what to say after that."""
        self._described: dict[str, tuple[Column, ...] | None] = {}
        self._bound: dict[str, tuple[Column, ...]] = {}

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query of metadata, which no budget counts."""
        with self.querying():
            return [tuple(row) for row in self.adapter.execute(sql, fetch=True)[1].rows]

    def scan(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query that reads rows. It is capped and counted; on a metered warehouse, authorize it first."""
        return self.rewriting.sending(sql, self._scan)

    def _scan(self, sql: str) -> list[tuple[Any, ...]]:
        self._require_time()
        try:
            with self.querying(metered=True):
                if self.warehouse.has_cursors:
                    # dbt's own result tables are slow to make, and turn text that looks like a number into one.
                    cursor = self.adapter.connections.add_query(sql, auto_begin=False)[1]
                    return [tuple(row) for row in cursor.fetchall()]
                return [tuple(row) for row in self.adapter.execute(sql, fetch=True)[1].rows]
        except QueryError:
            self._require_time()
            raise

    def _require_time(self) -> None:
        if self.deadline and time.monotonic() >= self.deadline[0]:
            raise QueryError(self.deadline[1])

    def records(self, sql: str) -> list[dict[str, Any]]:
        """`rows` by column name, for `show` commands, whose column order is not fixed."""
        with self.querying():
            table = self.adapter.execute(sql, fetch=True)[1]
        return [dict(zip(map(str.lower, table.column_names), row, strict=True)) for row in table.rows]

    def cursor(self, sql: str) -> Any:
        """Run a query and return the driver's own cursor, on adapters that have one."""
        with self.querying():
            return self.adapter.connections.add_query(self.rewriting.sendable(sql), auto_begin=False)[1]

    def adapter_columns(self, sql: str) -> list[Column]:
        """The columns of a query as dbt sees them, which is how it enforces contracts. The query is run."""
        with self.querying():
            found = self.adapter.get_column_schema_from_query(self.rewriting.sendable(sql))
        return [Column(c.name, str(c.data_type if getattr(c, "mode", "") == "REPEATED" else c.dtype)) for c in found]

    def describe(self, sql: str) -> tuple[Column, ...]:
        """The columns of a select, as the warehouse binds it. Nothing is scanned."""
        if sql not in self._bound:
            # dbt's query comment would shift the line numbers in errors.
            with declared.QUERY_COMMENT.applied(lambda _: None, self.adapter.connections):
                self._bound[sql] = self._describe(sql)
        return self._bound[sql]

    def describe_stored(self, relation: str) -> tuple[Column, ...]:
        """Unlike `describe`, which changes the adapter for a moment, it is safe on threads."""
        try:
            return self._describe(f"select * from {relation}")
        except QueryError as error:
            if not (wanted := self.warehouse.filter_wanted(str(error))):
                raise
        # It is a view, which may pass a filter on to its table.
        columns = tuple(self.warehouse.listed_columns(self, relation))
        if any(column.name == wanted[1].strip("`") for column in columns):
            self.rewriting.filter(relation, wanted[1])
        return columns

    def _describe(self, sql: str) -> tuple[Column, ...]:
        return tuple(self.rewriting.sending(sql, partial(self.warehouse.describe, self)))

    def why_unfiltered(self, sql: str) -> str | None:
        """If a select reads a table without the filter that this requires: the warehouse's words."""
        try:
            self.warehouse.describe(self, self.rewriting.sendable(sql, filtering=False))
        except QueryError as error:
            return str(error) if self.warehouse.filter_wanted(str(error)) else None
        return None

    def stored_columns(self, node: Node) -> tuple[Column, ...] | None:
        """The columns that a node has in the warehouse now, or `None` when it cannot be read."""
        return self.columns_of(node.relation_name) if node.relation_name else None

    def columns_of(self, relation: str) -> tuple[Column, ...] | None:
        if relation not in self._described:
            try:
                self._described[relation] = self.describe_stored(relation)
            except QueryError:
                self._described[relation] = None
        return self._described[relation]

    def columns_of_all(
        self, tables: Mapping[str, Relation | None], *, as_listed: bool = False
    ) -> dict[str, Sequence[Column]]:
        """By their names in SQL, in few queries. The catalog may also list tables that this role cannot read.

        `as_listed` takes the catalog's word however few they are, so that types are always spelled alike.
        """
        asked = {name: place for name, place in tables.items() if place and (as_listed or name not in self._described)}
        listed = self.warehouse.catalog(self, set(asked.values())) if len(asked) > (0 if as_listed else _FEW) else None
        found = {} if listed is None else {name: listed.get(place, []) for name, place in asked.items()}
        rest = [name for name in tables if not (name in found if as_listed else found.get(name))]
        self.on_threads(self.columns_of, rest)
        read = {**found, **{name: self.columns_of(name) or () for name in rest}}
        return {name: read[name] for name in tables}

    def forget_columns(self) -> None:
        self._described.clear()
        self._bound.clear()

    def catalog(self, nodes: Collection[Node]) -> dict[str, list[Column]]:
        """The columns of the nodes that exist, by id, read afresh from the warehouse's metadata."""
        placed = {node.relation: node for node in nodes if node.relation}
        found = self.warehouse.catalog(self, placed) if placed else {}
        if found is None:
            found = {relation: self._columns_in(node) for relation, node in placed.items()}
        return {node.id: found[relation] for relation, node in placed.items() if found.get(relation)}

    def existing(self, relations: Mapping[str, Relation]) -> set[str]:
        """Those that the warehouse has, by their names in SQL. It is one query where there is a catalog."""
        listed = self.warehouse.catalog(self, set(relations.values())) if relations else {}
        return {
            name for name, each in relations.items() if (self.columns_of(name) if listed is None else each in listed)
        }

    def columns_by_relation(self, sql: str) -> dict[Relation, list[Column]]:
        """Group the rows of a catalog query: database, schema, relation, column and type, in column order."""
        found: dict[Relation, list[Column]] = {}
        for database, schema, name, column, kind in self.cursor(sql).fetchall():
            found.setdefault(Relation.of(database, schema, name), []).append(Column(column, kind))
        return found

    def quote(self, name: str) -> str:
        marks = self.adapter.quote("")  # Only some adapters double a mark in the name themselves.
        return f"{marks[0]}{name.replace(marks[-1], marks[-1] * 2)}{marks[-1]}"

    def identifier(self, name: str, is_reserved: Callable[[str], bool]) -> str:
        """A name as SQL, in quotes only where it needs them."""
        plain = r"[A-Z_][A-Z0-9_]*" if self.warehouse.folds_upper else r"[a-z_][a-z0-9_]*"
        return name if re.fullmatch(plain, name) and not is_reserved(name) else self.quote(name)

    def literal(self, text: str) -> str:
        return string_literal(text, self.warehouse.dialect)

    def stop(self, connection: Any) -> None:
        if self.warehouse.can_cancel and connection and connection.state == "open":
            with suppress(Exception, KeyboardInterrupt), self.unmetered(judged=False):
                self.warehouse.cancel(self, connection)

    def _columns_in(self, node: Node) -> list[Column]:
        with self.querying():
            relation = self.adapter.get_relation(*node.place)
            columns = self.adapter.get_columns_in_relation(relation) if relation else []
            return [Column(column.name, column.data_type) for column in columns]
