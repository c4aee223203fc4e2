"""Queries that stand in for relations as they will be, so that a child can be bound before its parent is built."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from zlib import crc32

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.results import Bindings
from dbt_dex.engine.binding.seeds import Seeds
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name
from dbt_dex.sql.queries import replace_relations

STAND_IN_PREFIX = re.compile(r"dex_[0-9a-f]+__")


@dataclass(frozen=True)
class _Cte:
    name: str
    body: str | None = None
    """`None` where the name is that of a relation."""
    needs: tuple[_Cte, ...] = ()


class StandIns:
    """Two kinds: typed nulls, which bind fastest, and `with_rows`, for SQL whose shape depends on the data."""

    def __init__(
        self, project: ProjectGraph, binder: Bindings, seeds: Seeds, from_code: Collection[str] | None = None
    ) -> None:
        """For measuring, `from_code` has the nodes whose stored rows must not be used, and no row may be left out."""
        self._from_code = from_code
        self._project, self._binder, self._seeds, self._database = project, binder, seeds, project.database
        self._ctes: dict[tuple[str, bool], _Cte | None] = {}

    def inputs(self, node: Node) -> dict[Name, Node]:
        """The nodes that build what a node reads. A source counts only when a seed loads it, or it lies elsewhere."""
        parents = [
            self._behind(parent) if parent.kind == "source" else parent for parent in self._project.parents(node)
        ]
        return {self._project.name_in_sql(parent): parent for parent in parents if parent and parent.has_columns}

    def select_from(self, sql: str, inputs: Mapping[Name, Node], *, with_rows: bool) -> tuple[str, int]:
        """Wrap a select so that it reads stand-ins; also return how many lines come before its first."""
        body, needs = self._reading(sql, inputs, with_rows)
        head = f"{_with_clause(needs)}select * from ("
        return f"{head}{body}\n) as dex_query", head.count("\n")

    def rows_of(self, node: Node) -> str:
        node = (self._project.seed_loading(node) if node.kind == "source" else None) or node
        name = self._project.name_in_sql(node)
        return self.select_from(f"select * from {node.relation_name or name[0]}", {name: node}, with_rows=True)[0]

    def inline(self, sql: str, inputs: Mapping[Name, Node]) -> str:
        """Rewrite any read-only statement, such as a macro's `run_query`, to see the planned rows."""
        dialect = self._database.warehouse.dialect
        mentioned = replace_relations(sql, dict.fromkeys(inputs, ""), dialect)[1]
        ctes = {name: self._cte(inputs[name], True) for name in mentioned}
        subqueries = {name: f"({_with_clause((cte,))}select * from {cte.name})" for name, cte in ctes.items() if cte}
        return replace_relations(sql, subqueries, dialect)[0]

    def _behind(self, source: Node) -> Node | None:
        supply = self._project.supply
        return self._project.seed_loading(source) or (source if supply and supply.moved_source(source) else None)

    def _reading(self, sql: str, inputs: Mapping[Name, Node], with_rows: bool) -> tuple[str, tuple[_Cte, ...]]:
        ctes = {name: cte for name, node in inputs.items() if (cte := self._cte(node, with_rows))}
        body, used = replace_relations(sql, {n: cte.name for n, cte in ctes.items()}, self._database.warehouse.dialect)
        return body, tuple(cte for name, cte in ctes.items() if name in used)

    def _cte(self, node: Node, with_rows: bool) -> _Cte | None:
        """`None` where the stored relation serves: it is up to date, or there is nothing better."""
        key = (node.id, with_rows)
        if with_rows and self._from_code is not None and node.id in self._project.held:
            return _Cte(self._project.held[node.id])
        if key not in self._ctes:
            # The same in both states of a change, so that the warehouse is asked about the same SQL only once.
            name = f"dex_{crc32(repr(key).encode())}__{re.sub(r'[^a-z0-9_]', '_', node.name.lower())}"[:60]
            self._ctes[key] = self._make(node, name, with_rows)
        return self._ctes[key]

    def _make(self, node: Node, name: str, with_rows: bool) -> _Cte | None:
        project, binding, measuring = self._project, self._binder.bind(node), self._from_code is not None
        if not with_rows and binding.columns and self._database.warehouse.exact_types:
            return _Cte(name, self._typed_nulls(binding.columns))
        unbuilt = project.unbuilt if self._from_code is None else self._from_code
        current = node.id not in unbuilt and (measuring or not with_rows or node.id not in project.outdated)
        current |= measuring and node.id in project.settled
        if project.supply and (not binding.sql or (current and with_rows)):
            relation = project.supply.relation_of(node)
            if relation and (stand_in := self._stored(relation, name, binding.columns)):
                return None if stand_in.name == node.relation_name else stand_in
        elif current and binding.columns and self._serves(node, binding.columns):
            return None
        if not binding.sql:
            return None
        sql = self._seeds.rows(node, whole=measuring) if node.kind == "seed" and with_rows else binding.sql
        return _Cte(name, *self._reading(f"{sql}\n", self.inputs(node), with_rows))

    def _serves(self, node: Node, columns: tuple[Column, ...]) -> bool:
        """A stored table's types can differ a little from its query's, as when a warehouse widens text."""
        stored = self._database.stored_columns(node) or ()
        return stored == columns or (self._from_code is not None and _names(stored) == _names(columns))

    def _stored(self, relation: str, name: str, columns: Sequence[Column] | None) -> _Cte | None:
        """It may have other columns too, or have them in another order."""
        stored = {each.lower(): each for each in _names(self._database.columns_of(relation) or ())}
        if not columns or list(stored.values()) == _names(columns):
            return _Cte(relation)
        if any(column.name.lower() not in stored for column in columns):
            return None
        quote = self._database.quote
        listed = ", ".join(f"{quote(stored[each.name.lower()])} as {quote(each.name)}" for each in columns)
        return _Cte(name, f"select {listed} from {relation} as dex_table")

    def _typed_nulls(self, columns: tuple[Column, ...]) -> str:
        null, quote = self._database.warehouse.typed_null, self._database.quote
        listed = ", ".join(f"{null(column.type)} as {quote(column.name)}" for column in columns)
        return f"select {listed} limit 0"


def _names(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]


def _with_clause(ctes: tuple[_Cte, ...]) -> str:
    ordered: dict[str, str] = {}

    def add(cte: _Cte) -> None:
        if cte.body is not None and cte.name not in ordered:
            for needed in cte.needs:
                add(needed)
            ordered[cte.name] = f"{cte.name} as ({cte.body})"

    for cte in ctes:
        add(cte)
    return f"with {', '.join(ordered.values())} " if ordered else ""
