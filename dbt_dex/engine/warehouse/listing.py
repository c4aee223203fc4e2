"""Which schemas and tables the warehouse has, by their exact names. Only metadata is read."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Column, Relation
from dbt_dex.engine.warehouse.database import DbtDatabase

_SYSTEM = ("information_schema", "pg_catalog", "system", "sys")


@dataclass(frozen=True)
class ListedTable:
    database: str | None
    schema: str
    name: str

    @property
    def relation(self) -> Relation:
        return Relation.of(self.database, self.schema, self.name)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


class Listing:
    """One database of the warehouse: the target's own, unless another is named."""

    def __init__(self, database: DbtDatabase, name: str | None = None) -> None:
        self._database, self._adapter, self._warehouse = database, database.adapter, database.warehouse
        self.name: str | None = name or database.profile.get("database") or None
        self._tables: dict[str, list[ListedTable]] = {}

    @cached_property
    def schemas(self) -> list[str]:
        named = self._adapter.Relation.create(database=self.name, quote_policy=self._adapter.config.quoting)
        as_sql = self.name and self._warehouse.lists_schemas_by_sql
        with self._database.querying():
            found = self._adapter.list_schemas(str(named) if as_sql else self.name)
        return sorted({name for name in found if name.lower() not in _SYSTEM and not name.startswith("pg_")})

    def tables(self, schema: str | None = None) -> list[ListedTable]:
        return [
            table
            for name in self.schemas
            if schema is None or name.lower() == schema.lower()
            for table in self._tables_in(name)
        ]

    def columns(self, table: ListedTable) -> tuple[Column, ...]:
        return self._database.describe_stored(self.sql_name(table))

    def sql_name(self, table: ListedTable) -> str:
        return f"{self._qualified(table.database, table.schema)}.{self._database.quote(table.name)}"

    def schema_in_sql(self, schema: str) -> str:
        return self._qualified(None if self._warehouse.one_database else self.name, schema)

    def relations(self, schema: str) -> list[Any]:
        """dbt's objects for what a schema holds."""
        policy = {**self._adapter.config.quoting, "schema": True}
        place = self._adapter.Relation.create(database=self.name, schema=schema, quote_policy=policy)
        with self._database.querying():
            return list(self._adapter.list_relations_without_caching(place))

    def _qualified(self, database: str | None, schema: str) -> str:
        quote, as_it_is = self._database.quote, self._warehouse.folds_upper and database == self.name
        return f"{database if as_it_is else quote(database)}.{quote(schema)}" if database else quote(schema)

    def _tables_in(self, schema: str) -> list[ListedTable]:
        if schema not in self._tables:
            names = sorted({each.identifier for each in self.relations(schema) if each.type != "function"})
            self._tables[schema] = [ListedTable(self.name, schema, name) for name in names]
        return self._tables[schema]


def stored_relations(database: DbtDatabase, also: Collection[Relation]) -> dict[Relation, str]:
    """The tables and views of the target's database, and of other schemas, each with its name in SQL."""
    home, found = Listing(database), dict[Relation, str]()
    schemas = [(home, schema) for schema in home.schemas]
    elsewhere = {place.database for place in also} - {Relation.of(home.name, None).database, None}
    listings = {name: Listing(database, name) for name in elsewhere}
    schemas += [(listings[place.database], place.schema or "") for place in also if place.database in listings]
    for listing, schema in schemas:
        with suppress(QueryError):
            found |= {table.relation: listing.sql_name(table) for table in listing.tables(schema)}
    return found
