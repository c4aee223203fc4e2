"""Looks up a dataset's columns in the warehouse, and tells a dropped table from one that is merely not here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import sqlglot
from sqlglot import exp

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Column, Relation
from dbt_dex.engine.project import Project
from dbt_dex.engine.warehouse.listing import stored_relations
from dbt_dex.semantic.model import Dataset
from dbt_dex.sql.parsing import parse_one


@dataclass(frozen=True)
class DatasetTable:
    state: Literal["present", "unbuilt", "dropped", "broken", "unknown", "none"]
    """`none` is for a dataset that names no rows of its own, such as a view."""
    reason: str = ""
    rows: str | None = None
    columns: dict[str, Column] | None = None
    """By name in lower case."""


class Stored:
    def __init__(self, project: Project) -> None:
        self._project, self._database = project, project.database
        self._tables: dict[str, DatasetTable] = {}

    def table(self, dataset: Dataset) -> DatasetTable:
        if dataset.name not in self._tables:
            try:
                self._tables[dataset.name] = self._look_up(dataset)
            except QueryError as error:
                self._tables[dataset.name] = DatasetTable("unknown", str(error))
        return self._tables[dataset.name]

    def awaits_build(self, dataset: Dataset, column: str) -> bool:
        """Whether the code of the dataset's dbt node has a column that its table lacks."""
        node = self._project.nodes.get(dataset.node or "")
        return bool(node and node.kind != "source" and column.lower() in _by_name(self._project.columns(node) or ()))

    def _look_up(self, dataset: Dataset) -> DatasetTable:
        node = self._project.nodes.get(dataset.node or "")
        names = [name for name in (dataset.rows, node and node.relation_name) if name]
        for rows in names:
            if (columns := self._database.columns_of(rows)) is not None:
                return DatasetTable("present", rows=rows, columns=_by_name(columns))
        if node and node.kind != "source":
            planned = self._project.columns(node)
            reason = f"the {node.label} is not built on this target, or cannot be read" if names else ""
            return DatasetTable("unbuilt", reason, columns=_by_name(planned) if planned else None)
        return self._absent(names[-1], is_source=bool(node)) if names else DatasetTable("none")

    def _absent(self, rows: str, *, is_source: bool) -> DatasetTable:
        """A table is dropped only if its schema is here: a layer often points at another target or data source."""
        try:
            query = parse_one(f"select * from {rows}", self._database.warehouse.dialect)
        except sqlglot.errors.SqlglotError:
            return DatasetTable("unknown", "neither the warehouse nor dbt-dex can read its SQL")
        own = {cte.alias for cte in query.find_all(exp.CTE)}
        home = self._database.profile.get("database")
        places = [
            Relation.of(table.catalog or home, table.db, table.name)
            for table in query.find_all(exp.Table)
            if table.db or table.name not in own
        ]
        schemas = {relation.namespace for relation in self._relations}
        for place in places:
            if place.namespace not in schemas and not is_source:
                return DatasetTable("unknown", f"`{place.name}` is in no schema that this target shows")
        if rows.startswith("("):
            return DatasetTable("broken", "the warehouse rejects its SQL")
        if not places or places[0] in self._relations:
            return DatasetTable("unknown", "its table exists but cannot be read")
        return DatasetTable("dropped", f"`{places[0]}` is not in the warehouse")

    @cached_property
    def _relations(self) -> set[Relation]:
        return set(
            stored_relations(
                self._database, {node.relation.namespace for node in self._project.sources if node.relation}
            )
        )


def _by_name(columns: tuple[Column, ...]) -> dict[str, Column]:
    return {column.name.lower(): column for column in columns}
