"""ClickHouse: counted in seconds of query time. Its databases are dbt's schemas."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sqlglot.expressions import Literal

from dbt_dex import Column, Destination, Estimate, Relation, Target, Warehouse, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Database

_ROWS_PER_SECOND = 100e6
_NAME = r"['`]?([^\s'`,.()]+)['`]?"
# The server rewrites a definition, so that it names the database and the table that the rows go to.
_PASSES_ON = re.compile(
    rf"^CREATE MATERIALIZED VIEW \S+ (?:REFRESH .*?)?TO {_NAME}\.{_NAME}"
    rf"|\bENGINE = (?:Distributed\([^,]+, |Buffer\(|Alias\(){_NAME}, {_NAME}"
)


class ClickHouse(Warehouse):
    dialect = "clickhouse"
    text_type = "Nullable(String)"
    float_type = "Nullable(Float64)"
    epoch_seconds = "toFloat64(toDateTime64({0}, 6))"
    estimated_distinct = "uniq({0})"
    exact_types = True
    case_matters = True
    can_cancel = False  # The adapter only closes its client, which stops nothing. The server's cap does.
    union = "union distinct"
    types_take_null = False
    default_schema = "default"
    drop_schema = "drop database {}"
    json_elements = (
        "array join JSONExtractArrayRaw({json}) as element",
        "JSONExtract(element, 'Nullable(String)')",
        "JSONExtract(element, '{field}', 'Nullable(String)')",
    )
    as_json = ("coalesce({}, '[]')", "toJSONString({})")

    def spelled_type(self, name: str) -> str:
        return name.replace("DATE", "Date")

    def typed_null(self, type_name: str) -> str:
        return f"defaultValueOfTypeName({Literal.string(type_name).sql('clickhouse')})"

    def describe(self, database: Database, sql: str) -> list[Column]:
        return [Column(name, kind) for name, kind, *_ in database.rows(f"describe ({sql}\n)")]

    def column_rows(self, database: Database, name: str, schemas: list[str]) -> list[tuple[Any, ...]] | None:
        # The other kinds are left out of `select *`.
        return database.rows(
            "select database, table, name, type from system.columns where default_kind in ('', 'DEFAULT')"
            f" and lower(database) in ({', '.join(map(database.literal, schemas))}) order by position"
        )

    def read_only_profile(self, profile: Mapping[str, Any]) -> dict[str, Any]:
        # As it logs in, the adapter creates the target's database, and two tables in it to try an exchange.
        return {"schema": "", "check_exchange": False}

    def after_login(self, database: Database, handle: Any) -> None:
        name = database.quote(database.profile.get("schema") or "default")
        if not handle.database and handle.command(f"exists database {name}") in (1, "1"):
            handle.command(f"use {name}")

    def destination(self, profile: Mapping[str, Any]) -> Destination | None:
        # The adapter fills in the port by protocol, so only the host tells servers apart.
        return super().destination(
            {"host": profile.get("host") or "localhost", "schema": profile.get("schema") or "default"}
        )

    def consequences(self, database: Database, write: Target) -> list[Target | str]:
        place = write.relation
        if not (place.schema and place.name and (write.changes_rows or write.verb == "alter")):
            return []
        reached = []
        for definition, views in database.rows(
            "select create_table_query, arrayStringConcat(arrayMap((d, t) -> d || '.' || t, dependencies_database,"
            f" dependencies_table), ' ') from system.tables where lower(database) = {database.literal(place.schema)}"
            f" and lower(name) = {database.literal(place.name)}"
        ):
            if passed := _PASSES_ON.search(definition):
                reached.append(Relation.of(None, *filter(None, passed.groups())))
            # Inserted rows also go to each materialized view that reads the table.
            reached += [
                Relation.of(None, *view.split(".", 1)) for view in (views or "").split() if write.verb == "insert"
            ]
        return [Target(write.verb, "relation", relation) for relation in reached]

    def why_unwritable(self, database: Database, namespace: Relation) -> tuple[str, str] | None:
        schemas = {row[0].lower(): row[0] for row in database.rows("show databases")}
        name = database.quote(schemas.get(namespace.schema) or namespace.schema or "")
        needed = "create table" if namespace.schema in schemas else "create database"
        # Servers before 24.12 lack `check grant`; the caller then says that it has no verdict.
        with database.querying():
            client = database.adapter.connections.get_thread_connection().handle
            allowed = client.command(f"check grant {needed} on {name}.*")
        if str(allowed).strip() != "0":
            return None
        user = database.quote(database.profile.get("user") or "default")
        return f"{user} may not {needed} there", f"grant all on {name}.* to {user};"

    def estimate(self, database: Database, sql: str) -> Estimate | None:
        return Estimate(
            sum(int(row["rows"]) for row in database.records(f"explain estimate {sql}")) / _ROWS_PER_SECOND, "explain"
        )


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return ClickHouse() if adapter_type == "clickhouse" else None
