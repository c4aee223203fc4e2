"""Whether Postgres would take a seed's rows. dbt inserts them as literals; here a select converts them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from dbt_dex import QueryError

if TYPE_CHECKING:
    from dbt_dex import Column, Database, Warehouse
    from dbt_dex.warehouses.seed_files import SeedFault, SeedFile

_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_LITERAL_TYPES = {bool: "boolean", Decimal: "numeric", int: "numeric", datetime: "timestamp", date: "date"}
_SIZED_TEXT = re.compile(r"(?i)(?:varchar|character varying|character|char|bpchar)\s*\((\d+)\)|(char|character)")
_MOST_COLUMNS, _LONGEST_NAME = 1600, 63


def seed_fault(warehouse: Warehouse, database: Database, seed: SeedFile) -> SeedFault | None:
    if fault := _bad_header(seed):
        return fault
    quoted = seed.config.get("quote_columns") is not False
    table = {column.name if quoted else column.name.lower(): column for column in seed.columns}
    converted: dict[Column, list[Any]] = {}
    for at, name in enumerate(seed.header if seed.rows else ()):
        column, values = table.get(name if quoted else name.lower()), [row[at] for row in seed.rows]
        if column is None:
            return seed.fault(f"its table has no column `{name}`", column=name)
        kind, given = seed.type_of(column), _literal_type(values)
        if (row := _first_refused(values, column.type, kind)) is not None:
            return seed.misfit(column, row)
        if given and warehouse.can_store(database, given, kind) is False:
            return seed.misfit(column, next(row for row, value in enumerate(values) if value is not None))
        if kind != "text" and not _SIZED_TEXT.fullmatch(kind):
            converted[column] = values

    def load(columns: dict[Column, list[Any]]) -> bool:
        counts = (_converting(database, values, seed.type_of(column)) for column, values in columns.items())
        try:
            database.rows(f"select {' + '.join(counts)}")
        except QueryError:
            database.rows("select 1")  # It raises if the connection was lost.
            return False
        return True

    if not converted or load(converted):
        return None
    column, values = next((each for each in converted.items() if not load(dict([each]))), next(iter(converted.items())))
    return seed.misfit(column, bisect_left(range(len(values)), True, key=lambda n: not load({column: values[: n + 1]})))


def _bad_header(seed: SeedFile) -> SeedFault | None:
    if len(seed.header) > _MOST_COLUMNS:
        return seed.fault(f"Postgres allows a table {_MOST_COLUMNS:,} columns")
    stored = Counter(name.encode()[:_LONGEST_NAME] for name in seed.header)
    for name in seed.header:
        if name in _SYSTEM_COLUMNS:
            return seed.fault(f"Postgres keeps the name `{name}` for a column of its own", "Rename it.", name)
        if "%" in name and seed.rows:
            return seed.fault(f"the driver takes the `%` in `{name}` for a placeholder", "Rename it.", name)
        if stored[name.encode()[:_LONGEST_NAME]] > 1:
            return seed.fault(f"Postgres cuts `{name}` to the same {_LONGEST_NAME} bytes as another name", None, name)
    return None


def _literal_type(values: list[Any]) -> str | None:
    """`None` for a string, which Postgres reads as the column's type."""
    return next((_LITERAL_TYPES.get(type(value)) for value in values if value is not None), None)


def _first_refused(values: list[Any], declared: str, kind: str) -> int | None:
    """What an insert refuses and a cast does not."""
    sized = _SIZED_TEXT.fullmatch(kind)
    required = re.search(r"(?i)\bnot\s+null|\bprimary\s+key", declared)
    distinct, seen = re.search(r"(?i)\bunique|\bprimary\s+key", declared), set()
    for row, value in enumerate(values):
        if value is None:
            if required:
                return row
            continue
        text = str(value)
        if "\0" in text or (sized and len(text.rstrip(" ")) > int(sized[1] or 1)) or (distinct and text in seen):
            return row
        seen.add(text)
    return None


def _converting(database: Database, values: list[Any], kind: str) -> str:
    texts = ", ".join(map(database.literal, {str(value) for value in values if value is not None}))
    value = f"cast(v as {_literal_type(values) or 'text'})"
    return f"(select count(cast({value} as {kind})) from unnest(cast(array[{texts}] as text[])) as v)"
