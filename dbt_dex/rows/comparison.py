"""Compares two sets of rows in the warehouse: by a key, or without one as multisets."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from dbt_dex.base.nodes import Column
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.files.dbt_package import rows_by_key_sql
from dbt_dex.rows.nested_floats import with_floats_rounded
from dbt_dex.sql.type_families import family, fraction_digits, is_single_precision


@dataclass(frozen=True)
class Side:
    sql: str
    columns: Sequence[Column]


@dataclass(frozen=True)
class Difference:
    rows_before: int
    rows_after: int
    added: int
    removed: int
    changed: int | None
    """`None` without a key, where a changed row is one removed and one added."""
    columns: dict[str, int]
    """For each column with any, how many values changed."""
    key: list[str]
    unkeyed_rows: int
    """Rows whose key is null or repeated. They are compared as multisets, so that they never multiply."""
    ignored: list[str]
    """Columns that read the clock."""

    @property
    def moved(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    @property
    def delta(self) -> int:
        return self.rows_after - self.rows_before


@dataclass(frozen=True)
class _Pair:
    """A column that both sides have, and how to tell whether two of its values are the same."""

    name: str
    alias: str
    type: str
    old: str
    new: str
    same: Callable[[str, str], str]
    rounded: Callable[[str], str]


class Comparison:
    def __init__(
        self, database: DbtDatabase, old: Side, new: Side, key: Sequence[str] = (), ignore: Collection[str] = ()
    ) -> None:
        self._database, self._warehouse = database, database.warehouse
        self.sides = (old, new)
        earlier = {column.name.lower(): column for column in old.columns}
        shared = [(earlier[c.name.lower()], c) for c in new.columns if c.name.lower() in earlier]
        self._ignored = [now.name for _, now in shared if now.name.lower() in ignore]
        self._pairs = [self._pair(at, *both) for at, both in enumerate(shared) if both[1].name not in self._ignored]
        self.names = [pair.name for pair in self._pairs]
        both = {now.name.lower() for _, now in shared}
        self.has_shared = bool(shared)
        self.unshared = {
            which: [column.name for column in side.columns if column.name.lower() not in both]
            for which, side in (("columns_added", new), ("columns_removed", old))
        }
        named = {pair.name.lower(): pair for pair in self._pairs}
        self._key = [named[name.lower()] for name in key] if all(name.lower() in named for name in key) else []
        self._hashable = bool(self._warehouse.row_hash) and all(was.type == now.type for was, now in shared)
        self._values = [pair for pair in self._pairs if pair not in self._key]
        self._old, self._new = (
            f"select {''.join(f'{getattr(pair, which)} as {pair.alias}, ' for pair in self._pairs)}"
            f"{int(which == 'old')} as is_old, {int(which == 'new')} as is_new from ({side.sql}\n) as dex_{which}"
            for which, side in (("old", old), ("new", new))
        )
        self._both = f"{self._old} union all {self._new}"
        self._null_key = " or ".join(f"{pair.alias} is null" for pair in self._key)

    def queries(self) -> list[str]:
        """What will be run in the usual case, for pricing."""
        if not self._key:
            return [self._multiset(self._both, self._pairs)]
        return [self._key_counts(), self._joined(self._old, self._new)]

    def unmatched_rows(self) -> int:
        """How many whole rows only one side has."""
        return sum(self._numbers(self._multiset(self._both, self._pairs))[2:])

    def run(self) -> Difference:
        if not self._key:
            return self._as_multisets(self._both, self._pairs)
        if self._hashable:
            before, after, unkeyed, matched, _, changed, *counts = self._numbers(self._by_hash())
        else:
            before, after, unkeyed = self._numbers(self._key_counts())
        rest, old, new = Difference(0, 0, 0, 0, None, {}, [], 0, []), self._old, self._new
        if unkeyed:
            rest = self._as_multisets(self._rows_where("unkeyed = 1"), self._values)
            old, new = (self._rows_where(f"unkeyed = 0 and {side} = 1") for side in ("is_old", "is_new"))
        if unkeyed or not self._hashable:
            matched, changed, *counts = self._numbers(self._joined(old, new))
        added = after - rest.rows_after - matched + rest.added
        removed = before - rest.rows_before - matched + rest.removed
        totals = {pair.name: n + rest.columns.get(pair.name, 0) for pair, n in zip(self._values, counts, strict=True)}
        columns = {name: count for name, count in totals.items() if count}
        key, unkeyed_rows = [pair.name for pair in self._key], max(rest.rows_before, rest.rows_after)
        return Difference(before, after, added, removed, changed, columns, key, unkeyed_rows, self._ignored)

    def sample(self, shown: Collection[str], limit: int) -> list[dict[str, Any]]:
        """Some rows that only one side has, in the `shown` columns. A changed row appears as its two versions."""
        pairs = [pair for pair in self._pairs if pair.name in shown]
        listed = "".join(f", min({self._warehouse.as_text(pair.alias, pair.type)}) as s{pair.alias}" for pair in pairs)
        grouped = ", ".join(pair.rounded(pair.alias) for pair in self._pairs) or "is_old"
        differing = (
            f"select sum(is_new) - sum(is_old) as side{listed} from ({self._both}) as dex_both"
            f" group by {grouped} having sum(is_new) <> sum(is_old)"
        )
        order = ", ".join(f"s{pair.alias}" for pair in self._key if pair in pairs)
        if not order:  # The two sides take turns.
            values = ", ".join(f"s{pair.alias}" for pair in pairs) or "side"
            order = f"row_number() over (partition by sign(side) order by {values})"
        rows = self._database.scan(f"select * from ({differing}) as dex_sample order by {order}, side limit {limit}")
        return [
            {
                "side": "after" if row[0] > 0 else "before",
                "values": {p.name: v and self._database.redact(v) for p, v in zip(pairs, row[1:], strict=True)},
            }
            for row in rows
        ]

    def _rows_where(self, condition: str) -> str:
        """Both sides' rows, with `unkeyed` set where a key is null or repeated."""
        keys = ", ".join(pair.alias for pair in self._key)
        repeated = " or ".join(f"sum({side}) over (partition by {keys}) > 1" for side in ("is_old", "is_new"))
        unkeyed = f"case when {self._null_key} or {repeated} then 1 else 0 end as unkeyed"
        return f"select * from (select *, {unkeyed} from ({self._both}) as dex_both) as dex_tagged where {condition}"

    def _key_counts(self) -> str:
        old, new = f"({self._old}) as dex_before", f"({self._new}) as dex_after"
        by_key = rows_by_key_sql(new, old, {pair.alias: pair.alias for pair in self._key})
        unkeyed = "case when null_key = 1 or model_rows > 1 or other_rows > 1 then 1 else 0 end"
        return f"select sum(other_rows), sum(model_rows), sum({unkeyed}) from ({by_key}) as dex_keys"

    def _by_hash(self) -> str:
        """Both steps in one: count the keys, and join only the rows whose hashes differ, which are usually few."""
        keys = ", ".join(pair.alias for pair in self._key)
        row_hash = str(self._warehouse.row_hash).format(", ".join(pair.alias for pair in self._pairs))
        by_key = (
            f"select {keys}, sum(is_old) as olds, sum(is_new) as news, min(row_hash) <> max(row_hash) as differs"
            f" from (select {keys}, is_old, is_new, {row_hash} as row_hash from ({self._both})) group by {keys}"
        )
        matched = "olds = 1 and news = 1"
        totals = f"sum(olds), sum(news), count_if(olds > 1 or news > 1 or {self._null_key}), count_if({matched})"
        old, new = (
            f"select * from ({sql}) semi join (select {keys} from dex_keys where differs and {matched}) using ({keys})"
            for sql in (self._old, self._new)
        )
        parts = f"(select {totals} from dex_keys) as dex_totals, ({self._joined(old, new)}) as dex_changes"
        return f"with dex_keys as materialized ({by_key}) select * from {parts}"

    def _joined(self, old: str, new: str) -> str:
        flags = "".join(
            f", case when {pair.same(f'o.{pair.alias}', f'n.{pair.alias}')} then 0"
            f" when o.{pair.alias} is null and n.{pair.alias} is null then 0 else 1 end as d{pair.alias}"
            for pair in self._values
        )
        on = " and ".join(f"o.{pair.alias} = n.{pair.alias}" for pair in self._key)
        anything = " + ".join(f"d{pair.alias}" for pair in self._values) or "0"
        sums = "".join(f", sum(d{pair.alias})" for pair in self._values)
        pairs = f"select 1 as matched{flags} from ({old}) as o inner join ({new}) as n on {on}"
        return f"select count(*), sum(case when {anything} > 0 then 1 else 0 end){sums} from ({pairs}) as dex_pairs"

    def _multiset(self, rows: str, pairs: Sequence[_Pair]) -> str:
        grouped = f" group by {', '.join(pair.rounded(pair.alias) for pair in pairs)}" if pairs else ""
        surplus = [f"sum(case when {a} > {b} then {a} - {b} else 0 end)" for a, b in permutations(("olds", "news"))]
        counted = f"select sum(is_old) as olds, sum(is_new) as news from ({rows}) as dex_both{grouped}"
        return f"select sum(olds), sum(news), {', '.join(surplus)} from ({counted}) as dex_counted"

    def _as_multisets(self, rows: str, values: Sequence[_Pair]) -> Difference:
        """With no key, a column's changed values are those that left it and were replaced by others."""
        before, after, removed, added = self._numbers(self._multiset(rows, self._pairs))
        counts = {
            pair.name: min(self._numbers(self._multiset(rows, [pair]))[2:]) for pair in values if added and removed
        }
        columns = {name: count for name, count in counts.items() if count}
        return Difference(before, after, added, removed, None, columns, [], 0, self._ignored)

    def _numbers(self, sql: str) -> list[int]:
        return [int(value or 0) for value in self._database.scan(sql)[0]]

    def _pair(self, at: int, was: Column, now: Column) -> _Pair:
        warehouse, families = self._warehouse, {family(was.type), family(now.type)}
        old, new = self._database.quote(was.name), self._database.quote(now.name)
        same: Callable[[str, str], str] = "{} = {}".format
        rounded: Callable[[str], str] = str
        if families <= {"float", "number"} and "float" in families:
            digits = 5 if any(is_single_precision(column.type, warehouse.dialect) for column in (was, now)) else 9
            old, new = warehouse.as_float(old), warehouse.as_float(new)
            # `least` and `<` keep infinity and NaN from passing for near anything.
            same = f"({{0}} = {{1}} or abs({{0}} - {{1}}) < 1e-12 + 1e-{digits} * least(abs({{0}}), abs({{1}})))".format
            rounded = _rounding(digits).format
        elif was.type == now.type and families == {"other"} and (as_text := self._nested(now.type)):
            return _Pair(now.name, f"v{at}", now.type, old, new, lambda a, b: f"{as_text(a)} = {as_text(b)}", as_text)
        elif families == {"timestamp"} and warehouse.epoch_seconds:
            digits = min(3, *(fraction_digits(column.type) for column in (was, now)))
            seconds = warehouse.epoch_seconds
            same = (
                f"({{0}} = {{1}} or abs({seconds.format('{0}')} - {seconds.format('{1}')}) < 0.9995e-{digits})".format
            )
            coarser = min(was.type, now.type, key=fraction_digits)
            cast = f"cast({{0}} as {coarser})" if was.type != now.type and warehouse.exact_types else "{0}"
            rounded = f"floor({seconds.format(cast)} * 1000 + 1e-4)".format
        elif (
            "other" in families
            or (len(families) > 1 and families != {"date", "timestamp"})
            or (families == {"text"} and was.type != now.type)
        ):
            old, new = warehouse.as_text(old, was.type), warehouse.as_text(new, now.type)
            return _Pair(now.name, f"v{at}", warehouse.text_type, old, new, same, rounded)
        return _Pair(now.name, f"v{at}", now.type, old, new, same, rounded)

    def _nested(self, type_name: str) -> Callable[[str], str] | None:
        def rounded(value: str, kind: str) -> str:
            digits = 5 if is_single_precision(kind, self._warehouse.dialect) else 9
            return _rounding(digits).format(self._warehouse.as_float(value))

        return with_floats_rounded(type_name, self._warehouse.dialect, rounded)


def _rounding(digits: int) -> str:
    return f"sign({{0}}) * floor(ln(1 + abs({{0}})) * 1e{digits} + 0.5)"
