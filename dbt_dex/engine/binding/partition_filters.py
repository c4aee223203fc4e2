"""Whether a select filters the planned parents that will have BigQuery's `require_partition_filter`."""

import re
from collections.abc import Iterator, Mapping

from dbt_dex.base.nodes import Node
from dbt_dex.engine.binding.results import Bindings, Problem
from dbt_dex.engine.binding.surroundings import UNREAD, Surroundings, partitioning
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name

Unfiltered = tuple[Node, set[str]]
"""Such a table, and the columns of a select by which it could still be filtered."""


class PartitionFilters:
    def __init__(self, project: ProjectGraph, binder: Bindings, surroundings: Surroundings) -> None:
        self._project, self._binder, self._surroundings = project, binder, surroundings
        self._wanted: dict[str, list[Unfiltered]] = {}

    def problem_in(self, node: Node, sql: str, inputs: Mapping[Name, Node]) -> Problem | None:
        if not self._project.database.warehouse.runs_scripts or node.materialized in UNREAD or node.kind == "analysis":
            return None
        for table, _ in self._unfiltered(node, sql, [*inputs.values()]):
            message = (
                f"it reads the {table.label} without a filter on `{partitioning(table)['field']}`, which that requires"
            )
            return Problem("bind_failed", message, "Filter by that column, with a constant.", table.bare_name)
        return None

    def _unfiltered(self, node: Node, sql: str, parents: list[Node]) -> Iterator[Unfiltered]:
        wanted = [(parent, *each) for parent in parents for each in self._wanted_of(parent)]
        if not wanted or re.search(r"(?i)\b_partition(time|date)\b", sql):
            return
        if not (traced := self._surroundings.traced(node, sql, parents)):
            return
        conditions = (use.field for use in traced.uses if use.clause in ("filter", "join"))
        filtered = {(origin.table, origin.column.lower()) for field in conditions for origin in field.origins}
        for parent, table, columns in wanted:
            own = {(parent.id, name) for name in columns}
            if parent.id in {each.table for each in traced.tables} and own.isdisjoint(filtered):
                passing = (f for f in traced.outputs if any((o.table, o.column.lower()) in own for o in f.origins))
                yield table, {field.name.lower() for field in passing}

    def _wanted_of(self, node: Node) -> list[Unfiltered]:
        if node.id not in self._wanted:
            given, found = partitioning(node), list[Unfiltered]()
            if node.materialized in UNREAD and (sql := self._binder.bind(node).sql):
                found = list(self._unfiltered(node, sql, self._project.parents(node)))
            elif node.materialized not in UNREAD and given and node.config.get("require_partition_filter"):
                found = [(node, {str(given["field"]).lower()})]
            self._wanted[node.id] = found
        return self._wanted[node.id]
