"""The tables that are watched, and their columns, from the warehouse's metadata."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from dbt_dex.drift.baseline import TableState
from dbt_dex.drift.definitions import key_of
from dbt_dex.engine.listing import Listing
from dbt_dex.engine.project import Project
from dbt_dex.errors import QueryError
from dbt_dex.explore.catalog import Table
from dbt_dex.nodes import Relation

UNDECLARED = "table:"


def watched(project: Project) -> dict[str, Table]:
    """The project's relations, and the other tables in its sources' schemas."""
    nodes = [node for node in project.nodes.values() if node.has_columns and node.dbt.relation_name]
    tables = {key_of(project, node): Table(node.name, node.dbt.relation_name, node.relation, node) for node in nodes}
    known = {table.relation for table in tables.values()}
    return tables | {
        f"{UNDECLARED}{each.name}": each for each in _beside_sources(project) if each.relation not in known
    }


def shapes(project: Project, tables: dict[str, Table]) -> dict[str, TableState]:
    """Those that exist."""
    database = project.database
    placed = {table.relation for table in tables.values() if table.relation}
    catalog = database.warehouse.catalog(database, placed) if placed else {}
    found = {}
    for key, table in tables.items():
        columns = (
            database.columns_of(table.sql) if catalog is None or not table.relation else catalog.get(table.relation)
        )
        if columns:
            found[key] = TableState(columns={c.name: c.type for c in columns}, order=[c.name for c in columns])
    return found


def _beside_sources(project: Project) -> Iterator[Table]:
    database = project.database
    built = {node.relation.namespace for node in project.nodes.values() if node.kind == "model" and node.relation}
    schemas = {source.relation.namespace: source.dbt for source in project.sources if source.relation}
    listings = {source.database: Listing(database, source.database) for source in schemas.values()}
    for source in (source for place, source in schemas.items() if place not in built):
        with suppress(QueryError):
            for table in listings[source.database].tables(source.schema):
                sql = listings[source.database].sql_name(table)
                yield Table(str(table), sql, Relation.of(source.database, table.schema, table.name))
