"""Databricks: billed for the time that the SQL warehouse runs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Destination, Estimate, Relation, Warehouse, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Database

_BYTES_PER_SECOND = 1e9
_OF_ONE_WORKSPACE = "hive_metastore"
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


class Databricks(Warehouse):
    dialect = "databricks"
    copying = ("create table {target} shallow clone {source}",)
    converts_columns = False
    updates_from = False
    before_column_changes = (
        "alter table {0} set tblproperties ('delta.columnMapping.mode' = 'name')",
        "Delta needs column mapping for that, and readers from before runtime 10.2 cannot read such a table.",
    )
    hidden_columns = ("_metadata",)
    text_type = "string"
    float_type = "double"
    uncollated = "cast(cast({0} as binary) as string)"  # Older runtimes have no `collate`.
    epoch_seconds = "unix_micros(cast({0} as timestamp)) / 1e6"
    estimated_distinct = "approx_count_distinct({0})"
    exact_types = True
    star_exclude = "except"
    default_schema = "default"
    json_elements = (
        "lateral view explode(from_json({json}, 'array<string>')) elements as element",
        "elements.element",
        "get_json_object(elements.element, '$.{field}')",
    )
    as_json = ("{}", "to_json({})")

    def describe(self, database: Database, sql: str) -> list[Column]:
        types = [(name, kind) for name, kind, *_ in database.rows(f"describe query {sql}")]
        # It cuts a wide struct short, and `typeof` does not. Over no rows, that scans nothing.
        if cut := [name for name, kind in types if re.search(r"\.\.\. \d+ more field", kind)]:
            listed = ", ".join(f"typeof(first({database.quote(name)}))" for name in cut)
            whole = dict(zip(cut, database.rows(f"select {listed} from ({sql}\n) where false")[0], strict=True))
            types = [(name, whole.get(name, kind)) for name, kind in types]
        return [Column(*each) for each in types]

    def adapter_column(self, database: Database, column: Column) -> Any:
        # The adapter reads a table's types as JSON, and writes them in its own way.
        return database.adapter.Column(column.name, re.sub(r"(decimal\(\d+,)", r"\1 ", column.type))

    def column_rows(self, database: Database, name: str, schemas: list[str]) -> list[tuple[Any, ...]] | None:
        if name in ("", _OF_ONE_WORKSPACE):
            return None  # Only Unity Catalog has an information schema.
        return database.rows(
            "select table_schema, table_name, column_name, full_data_type"
            f" from {database.quote(name)}.information_schema.columns"
            f" where table_schema in ({', '.join(map(database.literal, schemas))}) order by ordinal_position"
        )

    def destination(self, profile: Mapping[str, Any]) -> Destination | None:
        catalog = profile.get("database") or (profile.get("session_properties") or {}).get("databricks.catalog")
        located = {"host": profile.get("host"), "schema": profile.get("schema")}
        return super().destination(located | {"database": catalog or _OF_ONE_WORKSPACE})

    def same_server(self, database: Database, ours: str, theirs: str, place: Relation) -> bool:
        # The workspaces of a region share Unity Catalog.
        return ours == theirs or place.database != _OF_ONE_WORKSPACE

    def cancel(self, database: Database, connection: Any) -> None:
        # The adapter cancels by ending the session. Marked as closed, the connection logs in again when next used.
        handle, connection.state = connection.handle, "closed"
        handle.cancel()

    def why_unwritable(self, database: Database, namespace: Relation) -> tuple[str, str] | None:
        if not namespace.database or namespace.database in {row[0].lower() for row in database.rows("show catalogs")}:
            return None
        return (
            "the catalog does not exist, or this user cannot see it",
            f"create catalog {database.quote(namespace.database)};",
        )

    def estimate(self, database: Database, sql: str) -> Estimate | None:
        plan = str(database.rows(f"explain cost {sql}")[0][0])
        # A table with no statistics shows 8.0 EiB, which the pattern leaves out.
        scans = re.findall(rf"Relation .*sizeInBytes=([\d.]+) ({'|'.join(_UNITS)})", plan)
        size = sum(float(number) * 1024 ** _UNITS.index(unit) for number, unit in scans)
        return Estimate(size / _BYTES_PER_SECOND, "explain") if scans else None


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return Databricks() if adapter_type == "databricks" else None
