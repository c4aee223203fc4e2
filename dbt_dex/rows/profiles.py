"""Profiles rows: one scan of every column, then a narrow look at the few that may be keys or categories."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import combinations
from math import isfinite
from typing import Any

from dbt_dex.base.nodes import Column
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.files.dbt_package import aliased, repeated_keys
from dbt_dex.rows.declared import Key
from dbt_dex.sql.type_families import family

MOST_VALUES = 20
MOST_CANDIDATES = 3
_LEAST_ESTIMATED_SHARE = 0.6  # An estimate of distinct values can be a third too low.
NAMED_LIKE_A_KEY = re.compile(r"(?i)(^|_)(id|key|uuid|sku|code|number|no)$")


class Profiler:
    def __init__(self, database: DbtDatabase) -> None:
        self._database, self._warehouse = database, database.warehouse

    def scan_sql(self, rows: str, columns: Sequence[Column], personal: Collection[str]) -> str:
        listed = "".join(
            f", {sql}" for column in columns for sql in self._aggregates(column, column.name in personal).values()
        )
        return f"select count(*){listed} from {aliased(rows)}"

    def measure(
        self, rows: str, columns: Sequence[Column], personal: Collection[str], declared: Sequence[Key]
    ) -> dict[str, Any]:
        """No value of a `personal` column is ever selected."""
        results = iter(self._database.scan(self.scan_sql(rows, columns, personal))[0])
        total, described = int(next(results)), []
        for column in columns:
            found = {name: plain(next(results)) for name in self._aggregates(column, column.name in personal)}
            filled = found.pop("filled")
            found |= {"distinct": min(found["distinct"], filled)} if "distinct" in found else {}
            rate = round(1 - filled / total, 6) if total else None
            described.append(
                {
                    "name": column.name,
                    "type": column.type,
                    "personal": column.name in personal,
                    "nulls": total - filled,
                    "null_rate": rate,
                    **found,
                }
            )
        self._add_domains(rows, total, described)
        keys, broken = self._prove_keys(rows, total, described, declared)
        return {
            "rows": total,
            "keys": keys,
            "grain": next(iter(keys), None),
            "broken_keys": broken,
            "columns": described,
        }

    def _aggregates(self, column: Column, personal: bool) -> dict[str, str]:
        name, kind = self._database.quote(column.name), family(column.type)
        found = {"filled": f"count({name})"}
        if kind not in ("other", "float"):
            found["distinct"] = self._warehouse.estimated_distinct.format(name)
        if kind in ("float", "number", "date", "timestamp") and not personal:
            found |= {"min": f"min({name})", "max": f"max({name})"}
        return found

    def _add_domains(self, rows: str, total: int, described: list[dict[str, Any]]) -> None:
        small = [
            column
            for column in described
            if not column["personal"]
            and family(column["type"]) in ("text", "boolean")
            and 0 < column["distinct"] <= min(1.5 * MOST_VALUES, total)
        ]
        once = ""
        if rows.startswith("(") and len(small) > 1:  # A query would otherwise be planned and run for each column.
            listed = ", ".join(self._database.quote(column["name"]) for column in small)
            once, rows = f"with dex_small as (select {listed} from {rows}) ", "dex_small"
        selects = [
            f"select {at} as dex_at, {self._warehouse.as_text(name, column['type'])} as dex_value, count(*) as dex_rows"
            f" from {aliased(rows)} where {name} is not null group by {name}"
            for at, column in enumerate(small)
            if (name := self._database.quote(column["name"]))
        ]
        counted = self._database.scan(once + " union all ".join(selects)) if selects else []
        for at, column in enumerate(small):
            values = sorted(
                ((str(value), int(n)) for position, value, n in counted if position == at),
                key=lambda pair: (-pair[1], pair[0]),
            )
            column["distinct"] = len(values)
            if are_categories(self._database, [value for value, _ in values], total - column["nulls"]):
                column["values"] = dict(values)

    def _prove_keys(
        self, rows: str, total: int, described: list[dict[str, Any]], declared: Sequence[Key]
    ) -> tuple[list[list[str]], list[list[str]]]:
        by_name = {column["name"].lower(): column for column in described}
        said = [
            [by_name[name] for name in key.columns]
            for key in declared
            if by_name.keys() >= set(key.columns) and not key.where
        ]
        usable = [column for column in described if "distinct" in column and not column["nulls"]]
        usable.sort(key=lambda column: not NAMED_LIKE_A_KEY.search(column["name"]))
        alone = [[column] for column in usable if column["distinct"] >= _LEAST_ESTIMATED_SHARE * total]
        # A measure that happens to be unique is no key, so those are tried only when nothing else can be one.
        named = [key for key in alone if NAMED_LIKE_A_KEY.search(key[0]["name"])]
        pairs = [
            list(pair)
            for pair in combinations(usable[:6], 2)
            if pair[0]["distinct"] * pair[1]["distinct"] >= _LEAST_ESTIMATED_SHARE**2 * total
        ]
        tried, proven = list[Any](), list[Any]()
        for candidates in (
            ([*said, *named[:MOST_CANDIDATES]], alone[:MOST_CANDIDATES], pairs[:MOST_CANDIDATES]) if total else ()
        ):
            for key in candidates if not proven else ():
                if key not in tried:
                    tried.append(key)
                    proven += [key] if self._is_unique(rows, total, key) else []
        broken = [key for key in said if total and key not in proven]
        return [[c["name"] for c in key] for key in proven], [[c["name"] for c in key] for key in broken]

    def _is_unique(self, rows: str, total: int, key: list[dict[str, Any]]) -> bool:
        repeated = repeated_keys(rows, [self._database.quote(column["name"]) for column in key])
        groups = total - int(self._database.scan(f"select sum(row_count - 1) from {repeated}")[0][0] or 0)
        if len(key) == 1:
            key[0]["distinct"] = groups - bool(key[0]["nulls"])
        return groups == total and (len(key) > 1 or not key[0]["nulls"])


def are_categories(database: DbtDatabase, values: Collection[str], filled: int) -> bool:
    """Whether a column's distinct values may be listed. They must repeat, since a unique value may be personal."""
    harmless = all(len(value) <= 80 and database.redact(value) == value for value in values)
    return harmless and len(values) <= min(MOST_VALUES, filled / 2)


def showing_values(profile: dict[str, Any]) -> list[str]:
    return [each["name"] for each in profile["columns"] if each.get("values") or each.get("min") is not None]


def withhold(profile: dict[str, Any], names: Collection[str]) -> None:
    profile["columns"] = [
        {key: value for key, value in each.items() if key not in ("values", "min", "max")} | {"personal": True}
        if each["name"] in names
        else each
        for each in profile["columns"]
    ]


def plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value.as_tuple().exponent == 0 else plain(float(value))
    return (
        value
        if value is None or isinstance(value, int) or (isinstance(value, float) and isfinite(value))
        else str(value)
    )
