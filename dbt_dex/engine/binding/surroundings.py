"""What a model's select gets from the statement that dbt puts it in, and from the way that its parents are stored."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.results import Binding, Bindings, Problem, Stop
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name
from dbt_dex.sql.headers import Header, read_header, with_names_replaced
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.queries import replace_relations, without_streams
from dbt_dex.sql.recursion import nested_recursion
from dbt_dex.sql.traces import InputTable, Trace, Untraceable

_NO_SELECT = ("copy", "metric_view", "semantic_view")
_USUAL = ("view", "table", "incremental", "ephemeral", "materialized_view")
_INGESTION_TIME = {"_partitiontime": "cast(null as timestamp)", "_partitiondate": "cast(null as date)"}
_PSEUDO_COLUMN = re.compile(r"(?i)(?:[\w`]+\.)?`?\b(_partition(?:time|date))\b`?")
UNREAD = ("view", "ephemeral")
"""dbt reads no rows to make these."""


def partitioning(node: Node) -> Mapping[str, Any]:
    given = node.config.get("partition_by") if node.kind != "source" else None
    return given if isinstance(given, dict) and given.get("field") else {}


class Surroundings:
    def __init__(self, project: ProjectGraph, binder: Bindings) -> None:
        self._project, self._binder, self._warehouse = project, binder, project.database.warehouse

    def traced(self, node: Node, sql: str, inputs: Collection[Node]) -> Trace | None:
        """Against the planned columns of its parents."""
        project = self._project
        readable = {project.name_in_sql(each): each for each in (*project.parents(node), *inputs) if each.has_columns}

        def table(name: Name) -> InputTable | None:
            if not (found := readable.get(name)):
                return None
            columns = self._binder.columns(found)
            return InputTable(found.id, None if columns is None else [column.name for column in columns])

        try:
            return trace(sql, self._warehouse.dialect, table)
        except Untraceable:
            return None

    def require_a_select(self, node: Node) -> None:
        if node.kind == "model" and node.materialized in _NO_SELECT:
            raise self.no_select(node)

    def is_stored_as_selected(self, node: Node) -> bool:
        """Whether its relation is sure to have just the columns of its select."""
        altered = any(
            re.search(r"(?i)\balter\b", self._project.macro_calls.with_own_macros(hook)) for hook in node.hooks
        )
        return not (node.materialized in _NO_SELECT or self.own_materialization(node) or altered)

    def no_select(self, node: Node) -> Stop:
        return Stop(Binding(unchecked=f"the materialization `{node.materialized}` does not run it as a select"))

    def own_materialization(self, node: Node) -> str | None:
        """The code of one that neither dbt nor the adapter has. It may do anything with the model's text."""
        if node.kind != "model" or node.materialized in _USUAL:
            return None
        macro = self._project.materialization(node.materialized or "")
        is_own = macro and f"macro.{macro.package}.{macro.name}" not in self._project.macro_calls.built_in
        return macro.code if macro and is_own else None

    def header(self, node: Node) -> Header | None:
        """Its `sql_header`, if all of that can be written into our queries."""
        text = node.config.get("sql_header")
        return read_header(str(text)) if text and self._warehouse.runs_scripts else None

    def standing_alone(self, node: Node, sql: str, inputs: Mapping[Name, Node]) -> str:
        if node.materialized == "streaming_table":
            if re.search(r"(?i)\bwatermark\b", sql):
                raise Stop(Binding(unchecked="only a stream can have its watermark"))
            return without_streams(sql, self._warehouse.dialect)
        if not self._warehouse.runs_scripts or node.materialized in UNREAD:
            return sql
        field = partitioning(node).get("field")
        if "_dbt_max_partition" in sql and node in inputs.values() and field and _is_staged(node):
            latest = f"(select max({field}) from {node.relation_name} where {field} is not null)"
            sql = with_names_replaced(sql, {"_dbt_max_partition": latest})
        if not (header := self.header(node)):
            return sql
        traced = self.traced(node, sql, inputs.values()) if header.variables else None
        return header.applied(sql, {span[0] for _, span in traced.unresolved} if traced else ())

    def over_stored_parents(self, sql: str, inputs: Mapping[Name, Node]) -> str:
        """To bind only. A table that is partitioned by ingestion time has a hidden column in place of its field."""
        fields = {name: partitioning(node) for name, node in inputs.items() if node.materialized not in UNREAD}
        stored = {
            name: f"(select * except ({given['field']}) from {inputs[name].relation_name})"
            for name, given in fields.items()
            if given.get("time_ingestion_partitioning")
        }
        if not (stored and self._warehouse.runs_scripts):
            return sql
        sql = _PSEUDO_COLUMN.sub(lambda found: _INGESTION_TIME[found[1].lower()], sql)
        return replace_relations(sql, stored, self._warehouse.dialect)[0]

    def problem_in(self, node: Node, sql: str, columns: tuple[Column, ...]) -> Problem | None:
        """What the warehouse refuses of dbt's statement, and lets pass in our query."""
        warehouse = self._warehouse
        as_sent = f"select * from ({sql})" if self._is_put_in_a_subquery(node) else sql
        if warehouse.recursion_on_top and nested_recursion(as_sent, warehouse.dialect) is not None:
            fix = "Start a view or a table with it, which has no contract, and select from that."
            return Problem("bind_failed", "`with recursive` cannot stand in a subquery", fix, "recursive")
        made_up = (each.name for each in columns if re.fullmatch(warehouse.unnamed_column or "", each.name))
        if node.relation and node.has_columns and any(name not in sql for name in made_up):
            return Problem("bind_failed", "one of its columns has no name", "Give each expression an alias.")
        return None

    def _is_put_in_a_subquery(self, node: Node) -> bool:
        if node.kind in ("snapshot", "test") or node.materialized == "ephemeral":
            return True
        merges_select = node.materialized == "incremental" and self._warehouse.runs_scripts and not _is_staged(node)
        has_contract = node.materialized != "view" and (node.config.get("contract") or {}).get("enforced")
        return bool(merges_select or has_contract)


def _is_staged(node: Node) -> bool:
    """Whether BigQuery's adapter fills a temporary table first. Only then does it declare `_dbt_max_partition`."""
    config = node.config
    overwrites = config.get("incremental_strategy") in ("insert_overwrite", "microbatch")
    return (overwrites and not config.get("partitions")) or (config.get("on_schema_change") or "ignore") != "ignore"
