"""Rows written out as SQL, and values written for a unit test, the way dbt will read them."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from math import isfinite
from typing import Any, Literal
from uuid import UUID

from dbt_dex.base.nodes import Column
from dbt_dex.engine.warehouse.database import DbtDatabase

Row = dict[str, Any]
Kind = Literal["other", "json", "uuid", "boolean", "timestamp", "date", "time", "integer", "number", "enum", "text"]
_KINDS: dict[Kind, str] = {
    "other": r".*\]$|array|struct|map|row\b|record|tuple|union|list|interval|blob|bytea|binary|bytes|geo|point|bit\b",
    "json": r"json|variant|super|object",
    "uuid": r"uuid",
    "boolean": r"bool",
    "timestamp": r"timestamp|datetime",
    "date": r"date",
    "time": r"time",
    "integer": r"u?(tiny|small|big|huge)?int|long|short|(number|numeric|decimal)\(\d+, ?0\)",
    "number": r"(big)?(decimal|numeric)|number|double|float|real|fixed",
    "enum": r"enum",
    "text": r"n?(var)?char|text|string|bpchar|citext|name$",
}


def kind_of(type_name: str) -> Kind:
    bare = re.sub(r"(nullable|lowcardinality)\(", "", type_name.lower())
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, bare)), "other")


def has_time_zone(type_name: str) -> bool:
    return bool(re.search(r"(?i)with time zone|(?<!n)tz\b", type_name))


def select_of(database: DbtDatabase, columns: Sequence[Column], rows: Sequence[Mapping[str, Any]]) -> str:
    """A column that a row leaves out is null."""

    def cell(column: Column, value: Any) -> str:
        if value is None:
            return database.warehouse.typed_null(column.type)
        literal = str(value).lower() if isinstance(value, bool | int | float) else database.literal(str(value))
        return f"cast({literal} as {column.type})"

    lowered = [{name.lower(): value for name, value in row.items()} for row in rows]
    selects = [
        "select " + ", ".join(f"{cell(c, row.get(c.name.lower()))} as {database.quote(c.name)}" for c in columns)
        for row in lowered or [{}]
    ]
    return "\nunion all\n".join(selects) + ("" if rows else " limit 0")


def fetch(database: DbtDatabase, sql: str) -> list[tuple[Any, ...]]:
    """Run a query over written-out rows. It reads no table, so no budget counts it."""
    with database.unmetered():
        return database.scan(sql)


def for_yaml(value: Any) -> Any:
    """A value that dbt casts back to exactly this one."""
    if isinstance(value, float | Decimal):
        short = isfinite(value) and len(repr(float(value))) <= 12 and "e" not in repr(float(value))
        return float(value) if short and Decimal(str(value)) == Decimal(repr(float(value))) else str(value)
    return str(value) if isinstance(value, datetime | date | time | UUID) else value


def comparable(rows: Sequence[Sequence[Any]]) -> list[str]:
    """Normalize rows for comparison, ignoring their order and the types of numbers."""

    def plain(value: Any) -> Any:
        return (
            f"{float(value):.14g}"
            if isinstance(value, int | float | Decimal) and not isinstance(value, bool)
            else value
        )

    return sorted(repr([plain(value) for value in row]) for row in rows)
