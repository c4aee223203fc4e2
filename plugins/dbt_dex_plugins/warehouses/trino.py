"""Trino: counted in seconds of query time."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Estimate, Relation, Warehouse, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Database

_BYTES_PER_SECOND = 500e6


class Trino(Warehouse):
    dialect = "trino"
    epoch_seconds = "to_unixtime({0})"
    estimated_distinct = "approx_distinct({0})"
    exact_types = True
    has_cursors = True
    lists_schemas_by_sql = True
    json_elements = (
        "cross join unnest(cast({json} as array(json))) as elements (element)",
        "json_extract_scalar(elements.element, '$')",
        "json_extract_scalar(elements.element, '$.{field}')",
    )
    as_json = ("json_parse(nullif({}, ''))", "cast({} as json)")

    def describe(self, database: Database, sql: str) -> list[Column]:
        described = database.cursor(f"select * from ({sql}\n) as dex_empty where false limit 0").description
        return [Column(name, kind) for name, kind, *_ in described]

    def adapter_column(self, database: Database, column: Column) -> Any:
        return database.adapter.Column.from_description(column.name, column.type)

    def as_text(self, expression: str, type_name: str) -> str:
        nested = type_name.startswith(("row", "array", "map", "json"))
        if type_name == "varbinary":
            return f"to_hex({expression})"
        return f"json_format(cast({expression} as json))" if nested else super().as_text(expression, type_name)

    def column_rows(self, database: Database, name: str, schemas: list[str]) -> list[tuple[Any, ...]] | None:
        rows = database.rows(
            "select table_schema, table_name, column_name, data_type"
            f" from {database.quote(name)}.information_schema.columns"
            f" where table_schema in ({', '.join(map(database.literal, schemas))}) order by ordinal_position"
        )
        return list(dict.fromkeys(rows))  # The memory connector repeats each column for every schema that is named.

    def storage_path(
        self, settings: Mapping[str, Any], name: Sequence[str | None], profile: Mapping[str, Any]
    ) -> str | None:
        properties = settings.get("properties") or {}
        return str(properties.get("location") or properties.get("external_location") or "").strip("'") or None

    def why_unwritable(self, database: Database, namespace: Relation) -> tuple[str, str] | None:
        if namespace.database in {row[0] for row in database.rows("show catalogs")}:
            return None
        fix = f"create catalog {database.quote(namespace.database or '')} using <connector>;"
        return "the catalog does not exist, or this user cannot see it", fix

    def estimate(self, database: Database, sql: str) -> Estimate | None:
        tables = json.loads(database.rows(f"explain (type io, format json) {sql}")[0][0])["inputTableColumnInfos"]
        # Without statistics a size is the text "NaN".
        sizes = [float(table["estimate"]["outputSizeInBytes"]) for table in tables]
        return Estimate(sum(sizes) / _BYTES_PER_SECOND, "explain") if all(map(isfinite, sizes)) else None

    def cancel(self, database: Database, connection: Any) -> None:
        connection.handle.cancel()


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return Trino() if adapter_type == "trino" else None
