"""What a model's select gets from the statement that dbt puts it in, and from the way that its parents are stored."""

import re
from collections.abc import Mapping
from typing import Any

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.results import Binding, Problem, Stop
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name
from dbt_dex.sql.headers import Header, read_header, with_names_replaced
from dbt_dex.sql.queries import replace_relations, without_streams
from dbt_dex.sql.recursion import nested_recursion

_NO_SELECT = ("copy", "metric_view", "semantic_view")
_USUAL = ("view", "table", "incremental", "ephemeral", "materialized_view")
_INGESTION_TIME = {"_partitiontime": "cast(null as timestamp)", "_partitiondate": "cast(null as date)"}
_PSEUDO_COLUMN = re.compile(r"(?i)(?:[\w`]+\.)?`?\b(_partition(?:time|date))\b`?")
UNREAD = ("view", "ephemeral")
"""dbt reads no rows to make these."""


def _partitioning(node: Node) -> Mapping[str, Any]:
    given = node.config.get("partition_by") if node.kind != "source" else None
    return given if isinstance(given, dict) and given.get("field") else {}


class Surroundings:
    def __init__(self, project: ProjectGraph) -> None:
        self._project, self._warehouse = project, project.database.warehouse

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
        return macro.code if macro and macro.package in {self._project.name, *self._project.packages} else None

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
        if "_dbt_max_partition" in sql and node in inputs.values() and (field := self._max_partition_of(node)):
            latest = f"(select max({field}) from {node.relation_name} where {field} is not null)"
            sql = with_names_replaced(sql, {"_dbt_max_partition": latest})
        return header.applied(sql) if (header := self.header(node)) else sql

    def over_stored_parents(self, sql: str, inputs: Mapping[Name, Node]) -> str:
        """To bind only. A table that is partitioned by ingestion time has a hidden column in place of its field."""
        fields = {name: _partitioning(node) for name, node in inputs.items() if node.materialized == "incremental"}
        stored = {
            name: f"(select * except ({given['field']}) from {inputs[name].relation_name})"
            for name, given in fields.items()
            if given.get("time_ingestion_partitioning")
        }
        if not (stored and self._warehouse.runs_scripts):
            return sql
        sql = _PSEUDO_COLUMN.sub(lambda found: _INGESTION_TIME[found[1].lower()], sql)
        return replace_relations(sql, stored, self._warehouse.dialect)[0]

    def problem_in(
        self, node: Node, sql: str, inputs: Mapping[Name, Node], columns: tuple[Column, ...]
    ) -> Problem | None:
        """What the warehouse refuses of dbt's statement, and lets pass in our query."""
        warehouse = self._warehouse
        if warehouse.recursion_on_top and node.has_columns:
            at = nested_recursion(
                f"select * from ({sql})" if node.materialized == "ephemeral" else sql, warehouse.dialect
            )
            if at is not None:
                fix = "Start the model with it, and build that as a view or a table."
                return Problem("bind_failed", "`with recursive` cannot stand in a subquery", fix, "recursive")
        made_up = (each.name for each in columns if re.fullmatch(warehouse.unnamed_column or "", each.name))
        if node.relation and node.has_columns and any(name not in sql for name in made_up):
            return Problem("bind_failed", "one of its columns has no name", "Give each expression an alias.")
        for name, parent in inputs.items() if warehouse.runs_scripts and node.materialized not in UNREAD else ():
            given, needs = _partitioning(parent), parent.config.get("require_partition_filter")
            field = r"_partition\w+" if given.get("time_ingestion_partitioning") else re.escape(given.get("field", ""))
            reads = (
                given
                and needs
                and parent.materialized not in UNREAD
                and replace_relations(sql, {name: ""}, warehouse.dialect)[1]
            )
            if reads and not re.search(rf"(?is)\b(where|on|using)\b.*\b{field}\b", sql):
                message = f"it reads the {parent.label} without a filter on `{given['field']}`, which that requires"
                return Problem("bind_failed", message, "Filter by that column.", parent.bare_name)
        return None

    def _max_partition_of(self, node: Node) -> str | None:
        """dbt declares the variable only where it fills a temporary table first."""
        config, given = node.config, _partitioning(node)
        overwrites = config.get("incremental_strategy") in ("insert_overwrite", "microbatch")
        staged = (overwrites and not config.get("partitions")) or (
            config.get("on_schema_change") or "ignore"
        ) != "ignore"
        return given.get("field") if staged else None
