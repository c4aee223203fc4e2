"""A seed as a `Warehouse` is given it, to say whether it would load."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbt_dex.base.nodes import Column
from dbt_dex.sql.type_families import family

_CONSTRAINT = re.compile(r"(?is)\s+(not\s+null|null|primary\s+key|unique|default|check|references|collate|encode)\b.*")


def without_constraints(declared: str) -> str:
    """dbt writes `column_types` into `create table`, so one may hold more than a type."""
    return _CONSTRAINT.sub("", declared)


def is_any_text(type_name: str) -> bool:
    return bool(re.fullmatch(r"(?i)text|string|varchar|character varying", type_name.strip()))


@dataclass(frozen=True)
class SeedFault:
    """It never quotes a value."""

    message: str
    fix: str | None = None
    column: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class SeedFile:
    path: Path
    config: Mapping[str, Any]
    columns: Sequence[Column]
    """Of the table that it is loaded into."""
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    """As dbt reads them: numbers, dates and flags are converted, but not in the `declared` columns."""
    loader: str
    """The code of the adapter's own `load_csv_rows` macro, if it has one."""

    @property
    def declared(self) -> Mapping[str, str]:
        return self.config.get("column_types") or {}

    def fault(self, message: str, fix: str | None = None, column: str | None = None, line: int | None = 1) -> SeedFault:
        return SeedFault(message, fix, column, line)

    def type_of(self, column: Column) -> str:
        return without_constraints(column.type).strip()

    def misfit(self, column: Column, row: int | None = None, *, line: int | None = None) -> SeedFault:
        """For a value that its column does not take, in one of `rows` or on a line."""
        kind, line = column.type, line if row is None else self._line_of(row)
        if column.name in self.declared:
            message = f"a value of `{column.name}` does not fit {kind}, its type in `column_types`"
            return SeedFault(message, "Correct the value or the type.", column.name, line)
        message = f"dbt takes `{column.name}` for {kind}, and a value cannot be loaded as that"
        plainly = "Write numbers with no separators, units or spaces" if family(kind) in ("number", "float") else None
        fix = f"{plainly or 'Correct the value'}, or give the column a type that fits in `column_types`."
        return SeedFault(message, fix, column.name, line)

    def _line_of(self, row: int) -> int | None:
        with self.path.open(encoding="utf-8-sig") as file:
            reader = csv.reader(file, delimiter=self.config["delimiter"])
            return next((reader.line_num for at, _ in enumerate(reader, -1) if at == row), None)
