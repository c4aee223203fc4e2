"""The tables and views of some schemas, by their exact names, and what depends on them. Only metadata is read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from dbt_dex.base.nodes import Relation
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.engine.warehouse.listing import ListedTable, Listing
from dbt_dex.sql.tables import tables_named

_DBTS_KINDS = ("table", "view", "materialized view", "dynamic table")


@dataclass(frozen=True)
class Stored(ListedTable):
    kind: str
    """As `drop` calls it."""

    @property
    def is_of_dbts_kind(self) -> bool:
        return self.kind in _DBTS_KINDS


class Inventory:
    def __init__(self, database: DbtDatabase) -> None:
        self._database, self._warehouse = database, database.warehouse
        self._listings: dict[str | None, Listing] = {}

    def listing(self, name: str | None) -> Listing:
        return self._listings.setdefault(name, Listing(self._database, name))

    def within(self, name: str | None, schemas: Collection[str]) -> list[Stored]:
        """In one database, and in each schema that has one of these lower-case names."""
        database, listing = self._database, self.listing(name)
        if query := self._warehouse.relations_query:
            names = ", ".join(map(database.literal, sorted(schemas)))
            rows = database.cursor(query.format(database=database.literal((listing.name or "").lower()), schemas=names))
            return [Stored(listing.name, *row) for row in sorted(map(tuple, rows.fetchall()))]
        return [each for schema in listing.schemas if schema.lower() in schemas for each in self._in(listing, schema)]

    def readers(self, tables: Collection[Stored], servers: Collection[str]) -> dict[Relation, set[Relation]] | None:
        """For each, the views and keys that need it; `None` where that is not known. `servers` may hold such views."""
        if self._warehouse.local_files:
            pairs = list(self._viewed(tables, servers))
        elif self._warehouse.readers_query:
            pairs = self._dependencies
        else:
            return None
        found: dict[Relation, set[Relation]] = {table.relation: set() for table in tables}
        for reader, read in pairs:
            if read in found and reader != read:
                found[read].add(reader)
        return found

    @cached_property
    def _dependencies(self) -> list[tuple[Relation, Relation]]:
        rows, home = self._database.cursor(self._warehouse.readers_query or "").fetchall(), self.listing(None).name
        return [(Relation.of(home, *row[:2]), Relation.of(home, *row[2:])) for row in rows]

    def _viewed(self, tables: Collection[Stored], servers: Collection[str]) -> Iterator[tuple[Relation, Relation]]:
        """The catalog has only the views' text."""
        named: dict[str, list[Relation]] = {}
        for table in tables:
            named.setdefault(table.name.lower(), []).append(table.relation)
        for server in servers:
            for view, sql in self._warehouse.stored_views(self._database, server).items():
                for written in tables_named(sql, self._warehouse.dialect, jinja=False):
                    *within, name = written.parts
                    schemas = {within[-1] if within else view.schema}
                    if not within or within == [view.database]:
                        schemas.add(self._warehouse.default_schema)
                    yield from ((view, read) for read in named.get(name, ()) if read.schema in schemas)

    def _in(self, listing: Listing, schema: str) -> Iterator[Stored]:
        for found in listing.relations(schema):
            kind = str(found.type or "").replace("_", " ")
            # An adapter may match the schema as a pattern, and list functions too.
            if str(found.schema).lower() == schema.lower() and kind != "function":
                yield Stored(listing.name, schema, found.identifier, kind or "relation")
