"""BigQuery: billed by the byte, which a dry run tells beforehand."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Destination, Relation, Warehouse, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Database

_LEAST_BILLED_PER_TABLE = 10 * 2**20
_NO_FILTER = re.compile(r"Cannot query over table '([^']+)' without a filter over column\(s\) '([^']+)'")


class BigQuery(Warehouse):
    dialect = "bigquery"
    copying = ("create table {target} clone {source}",)
    converts_columns = False
    exact_types = True
    recursion_on_top = True
    runs_scripts = True
    unnamed_column = r"f\d+_"
    text_type = "string"
    float_type = "float64"
    uncollated = "collate({0}, '')"
    epoch_seconds = "unix_micros(cast({0} as timestamp)) / 1e6"
    estimated_distinct = "approx_count_distinct({0})"
    unit = "bytes"
    microbatch_check = "{{ bq_validate_microbatch_config(config) }}"
    union = "union distinct"
    star_exclude = "except"
    json_elements = (
        "cross join unnest(json_query_array({json})) as element",
        "json_value(element)",
        "json_value(element, '$.{field}')",
    )
    as_json = ("{}", "to_json({})")

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        """One of each type that has been described."""

    def describe(self, database: Database, sql: str) -> list[Column]:
        # A dry run is free, and unlike dbt's own method it keeps a struct as one column. A script has none.
        return [self._column(database, field) for field in self._dry_job(database, sql).schema or ()]

    def listed_columns(self, database: Database, relation: str) -> list[Column]:
        with database.querying():
            table = database.adapter.connections.get_bq_table(*relation.replace("`", "").rsplit(".", 2))
        return [self._column(database, field) for field in table.schema]

    def _column(self, database: Database, field: Any) -> Column:
        kind = database.adapter.Column.create_from_field(field).data_type
        self._fields[kind] = field
        return Column(field.name, kind)

    def adapter_column(self, database: Database, column: Column) -> Any:
        if not (field := self._fields.get(column.type)):
            return super().adapter_column(database, column)
        mode = "REPEATED" if field.mode == "REPEATED" else "NULLABLE"
        return database.adapter.Column(
            column.name, database.adapter.Column.translate_type(field.field_type), field.fields, mode
        )

    def filter_wanted(self, error: str) -> tuple[str, str] | None:
        if not (found := _NO_FILTER.search(error)):
            return None
        table = ".".join(f"`{part}`" for part in found[1].rsplit(".", 2))
        return table, "_PARTITIONTIME" if found[2].startswith("_PARTITION") else f"`{found[2]}`"

    def as_moment(self, expression: str) -> str:
        return f"cast({expression} as timestamp)"

    def as_text(self, expression: str, type_name: str) -> str:
        nested = type_name.upper().startswith(("STRUCT", "ARRAY", "JSON", "GEOGRAPHY", "BYTES"))
        return f"to_json_string({expression})" if nested else super().as_text(expression, type_name)

    def destination(self, profile: Mapping[str, Any]) -> Destination | None:
        # With no project in the profile dbt asks the default credentials, which are the same for every target.
        return Destination("bigquery", Relation.of(profile.get("database"), profile.get("schema")))

    def why_unwritable(self, database: Database, namespace: Relation) -> tuple[str, str] | None:
        # Only trying would show a privilege. This shows the login.
        self._dry_job(database, "select 1")
        return None

    def dry_run(self, database: Database, sql: str) -> float | None:
        job = self._dry_job(database, sql)
        size = job.total_bytes_processed or 0
        return float(size and max(size, _LEAST_BILLED_PER_TABLE * max(len(job.referenced_tables), 1)))

    def cap_bytes(self, connection: Any, most: float) -> None:
        # Threads share one credentials object, so each connection gets a copy. 0 would be no limit.
        original = getattr(connection, "dex_credentials", connection.credentials)
        connection.dex_credentials, connection.credentials = original, copy.copy(original)
        connection.credentials.maximum_bytes_billed = max(int(min(most, original.maximum_bytes_billed or most)), 1)

    def bytes_billed(self, result: Any) -> float:
        return float(getattr(result[0], "bytes_billed", None) or getattr(result[0], "total_bytes_billed", None) or 0)

    def cancel(self, database: Database, connection: Any) -> None:
        connections = database.adapter.connections
        for thread, open_connection in list(connections.thread_connections.items()):
            for job in connections.jobs_by_thread.get(thread, [])[-1:] if open_connection is connection else ():
                with suppress(Exception):
                    connection.handle.cancel_job(job)

    def _dry_job(self, database: Database, sql: str) -> Any:
        with database.querying(), database.unmetered(judged=False):
            return database.adapter.connections.raw_execute(sql, dry_run=True)[0]


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return BigQuery() if adapter_type == "bigquery" else None
