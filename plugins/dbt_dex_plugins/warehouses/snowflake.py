"""Snowflake: billed for the time that the warehouse runs, by its size."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Destination, Estimate, QueryError, Relation, Warehouse, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Database

_SIZES = ("xsmall", "small", "medium", "large", "xlarge", "2xlarge", "3xlarge", "4xlarge", "5xlarge", "6xlarge")
_BYTES_PER_SECOND_AT_XSMALL = 500e6
_MOST_SHOWN = 10_000
_TYPE_NAMES = {"FIXED": "NUMBER", "REAL": "FLOAT", "TEXT": "VARCHAR"}


def _as_described(driver_name: str, length: int | None, precision: int | None, scale: int | None) -> str:
    """As `describe table` spells a type."""
    name = _TYPE_NAMES.get(driver_name, driver_name)
    if name == "NUMBER":
        return f"NUMBER({precision or 38},{scale or 0})"
    size = scale if name.startswith("TIME") else length if name in ("VARCHAR", "BINARY") else None
    return name if size is None else f"{name}({size})"


def _account(written: str) -> str:
    """As in the account's URL, where the adapter and the driver turn `_` into `-`."""
    plain = re.sub(r"^https?://|(\.privatelink)?(\.snowflakecomputing\.\w+.*)?$", "", written.strip().lower())
    return plain.replace("_", "-")


class Snowflake(Warehouse):
    dialect = "snowflake"
    copying = ("create transient table {target} clone {source}",)
    converts_columns = False
    uncollated = "collate({0}, '')"
    epoch_seconds = "date_part(epoch_microsecond, {0}) / 1e6"
    estimated_distinct = "approx_count_distinct({0})"
    has_cursors = True
    star_rename = True
    star_exclude = "exclude"
    folds_upper = True
    case_matters = True
    lists_schemas_by_sql = True
    json_elements = (
        ", lateral flatten(input => {json}) as elements",
        "cast(elements.value as varchar)",
        "cast(elements.value['{field}'] as varchar)",
    )
    as_json = ("parse_json({})", "{}")

    def __init__(self) -> None:
        self._sizes: list[str] | None = None

    def describe(self, database: Database, sql: str) -> list[Column]:
        described = database.cursor(f"select * from ({sql}\n) as dex_empty where 1 = 0 limit 0").description
        named = database.adapter.connections.data_type_code_to_name
        return [Column(column[0], _as_described(named(column[1]), *column[3:6])) for column in described]

    def adapter_column(self, database: Database, column: Column) -> Any:
        return database.adapter.Column.from_description(column.name, column.type)

    def as_text(self, expression: str, type_name: str) -> str:
        spatial = type_name.upper() in ("GEOGRAPHY", "GEOMETRY")
        return f"st_aswkt({expression})" if spatial else super().as_text(expression, type_name)

    def column_rows(self, database: Database, name: str, schemas: list[str]) -> list[tuple[Any, ...]] | None:
        # A query of the information schema would resume the warehouse, which bills a minute.
        rows, home = [], database.quote(name.upper())
        existing = [row["name"] for row in database.records(f"show terse schemas in database {home}")]
        for schema in (schema for schema in existing if schema.lower() in schemas):
            shown = database.records(f"show columns in schema {home}.{database.quote(schema)}")
            if _MOST_SHOWN in (len(shown), len(existing)):
                return None  # It may have been cut short.
            for row in shown:
                kind = json.loads(row["data_type"])
                sizes = (kind.get("length"), kind.get("precision"), kind.get("scale"))
                column = database.adapter.Column("", _TYPE_NAMES.get(kind["type"], kind["type"]), *sizes)
                rows.append((schema, row["table_name"], row["column_name"], column.data_type))
        return rows

    def destination(self, profile: Mapping[str, Any]) -> Destination | None:
        server = _account(str(profile.get("account") or profile.get("host")))
        return Destination(server, Relation.of(profile.get("database"), profile.get("schema")))

    def same_server(self, database: Database, ours: str, theirs: str, place: Relation) -> bool:
        if ours == theirs:
            return True
        try:  # An account has a locator and a name. These functions need no running warehouse.
            ((locator, organization, name),) = database.rows(
                "select current_account(), current_organization_name(), current_account_name()"
            )
        except QueryError:
            return True
        # A locator may be written with or without its region and cloud.
        return theirs == _account(f"{organization}-{name}") or theirs.partition(".")[0] == _account(str(locator))

    def why_unwritable(self, database: Database, namespace: Relation) -> tuple[str, str] | None:
        name = (namespace.database or "").upper()
        if name in {row["name"].upper() for row in database.records("show terse databases")}:
            return None
        role = database.profile.get("role")
        grant = f" grant all on database {database.quote(name)} to role {role};" if role else ""
        return (
            "the database does not exist, or this role cannot see it",
            f"create database {database.quote(name)};{grant}",
        )

    def estimate(self, database: Database, sql: str) -> Estimate | None:
        # EXPLAIN needs no running warehouse.
        size = json.loads(database.rows(f"explain using json {sql}")[0][0]).get("GlobalStats", {}).get("bytesAssigned")
        speed = _BYTES_PER_SECOND_AT_XSMALL * (self._credits_per_hour(database) or 1)
        return None if size is None else Estimate(size / speed, "explain")

    def billing(self, database: Database, spent: float) -> dict[str, Any]:
        rate = self._credits_per_hour(database)
        if not rate or not self._sizes:
            return {}
        credits = rate * spent / 3600
        text = (
            f"about {credits:.3g} credits at size {self._sizes[0]}; a warehouse that has to resume bills at least 60 s"
        )
        return {"warehouse_size": self._sizes[0], "credits": credits, "text": text}

    def _credits_per_hour(self, database: Database) -> int | None:
        if self._sizes is None:
            wanted = str(database.profile.get("warehouse")).upper()
            try:
                self._sizes = [
                    row["size"] for row in database.records("show warehouses") if row["name"].upper() == wanted
                ]
            except QueryError:
                self._sizes = []
        size = self._sizes[0].lower().replace("-", "") if self._sizes else None
        return 1 << _SIZES.index(size) if size in _SIZES else None


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return Snowflake() if adapter_type == "snowflake" else None
