"""BigQuery: billed by the byte, which a dry run tells beforehand."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Destination, Relation, Warehouse, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Database

_LEAST_BILLED_PER_TABLE = 10 * 2**20


class BigQuery(Warehouse):
    dialect = "bigquery"
    copying = ("create table {target} clone {source}",)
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

    def describe(self, database: Database, sql: str) -> list[Column]:
        # A dry run is free, and unlike dbt's own method it keeps a struct as one column.
        fields = self._dry_job(database, sql).schema
        return [Column(field.name, database.adapter.Column.create_from_field(field).data_type) for field in fields]

    def as_text(self, expression: str, type_name: str) -> str:
        nested = type_name.upper().startswith(("STRUCT", "ARRAY", "JSON", "GEOGRAPHY", "BYTES"))
        return f"to_json_string({expression})" if nested else super().as_text(expression, type_name)

    def destination(self, profile: Mapping[str, Any]) -> Destination | None:
        # With no project in the profile dbt asks the default credentials, which are the same for every target.
        return Destination("bigquery", Relation.of(profile.get("database"), profile.get("schema")))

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
