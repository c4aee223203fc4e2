"""Compares two sets of rows in the warehouse: by a key, or without one as multisets."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

from dbt_dex.base.nodes import Column
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.files.dbt_package import rows_by_key_sql
from dbt_dex.rows.equality import NOISE, TINY, Pair, pair_of

_SETS_IN_A_QUERY = 60  # Spark takes at most 64 grouping columns.
_SURPLUS = ", ".join(f"sum(case when {a} > {b} then {a} - {b} else 0 end)" for a, b in permutations(("olds", "news")))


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
    """Columns that no two runs share."""
    noisy: list[str] = field(default_factory=list)
    """Columns in which values may differ by noise. That is no change, but a model below can make one of it."""

    @property
    def moved(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    @property
    def rows_moved(self) -> bool:
        """Whether there are other rows, and not only other values in the `columns`."""
        return bool(self.delta or ((self.added or self.removed) and (self.key or not self.columns)))

    @property
    def touched(self) -> set[str]:
        """The columns, in lower case, that are not exactly the same."""
        return {name.lower() for name in (*self.columns, *self.noisy)}

    @property
    def delta(self) -> int:
        return self.rows_after - self.rows_before


@dataclass(frozen=True)
class _Joined:
    """What differs among the rows that are matched with each other."""

    matched: int = 0
    changed: int = 0
    columns: dict[str, int] = field(default_factory=dict)
    noisy: frozenset[str] = frozenset()


class Comparison:
    def __init__(
        self, database: DbtDatabase, old: Side, new: Side, key: Sequence[str] = (), ignore: Collection[str] = ()
    ) -> None:
        self._database, self._warehouse = database, database.warehouse
        self.sides = (old, new)
        earlier = {column.name.lower(): column for column in old.columns}
        shared = [(earlier[c.name.lower()], c) for c in new.columns if c.name.lower() in earlier]
        self._ignored = [now.name for _, now in shared if now.name.lower() in ignore]
        compared = [both for both in shared if both[1].name not in self._ignored]
        self.pairs = [pair_of(database, f"v{at}", *both) for at, both in enumerate(compared)]
        self.names = [pair.name for pair in self.pairs]
        both = {now.name.lower() for _, now in shared}
        self.has_shared = bool(shared)
        self.unshared = {
            which: [column.name for column in side.columns if column.name.lower() not in both]
            for which, side in (("columns_added", new), ("columns_removed", old))
        }
        named = {pair.name.lower(): pair for pair in self.pairs if not pair.rounded}
        self._key = [named[name.lower()] for name in key] if all(name.lower() in named for name in key) else []
        self._hashable = bool(self._warehouse.row_hash) and all(was.type == now.type for was, now in shared)
        self._values = [pair for pair in self.pairs if pair not in self._key]
        self._old, self._new = (
            f"select {''.join(f'{getattr(pair, which)} as {pair.alias}, ' for pair in self.pairs)}"
            f"{int(which == 'old')} as is_old, {int(which == 'new')} as is_new from ({side.sql}\n) as dex_{which}"
            for which, side in (("old", old), ("new", new))
        )
        self.both = f"{self._old} union all {self._new}"
        """The rows of both sides, with the pairs' aliases, `is_old` and `is_new`."""
        self._null_key = " or ".join(f"{pair.alias} is null" for pair in self._key)

    def queries(self) -> list[str]:
        """What will be run in the usual case, for pricing."""
        if not self._key:
            return [self._multiset(self.both)]
        return [self._key_counts(), self._joined(self._old, self._new, self._key, self._values)]

    def unmatched_rows(self) -> int:
        """How many whole rows only one side has."""
        return sum(self._numbers(self._multiset(self.both))[2:4])

    def moved_at_most(self, suspects: Collection[str]) -> set[str] | None:
        """The columns, in lower case, outside which the rows are exactly the same; `None` if that was not shown.

        Where it can, this only adds up hashes, and then names no columns but `suspects`.
        """
        ignored = {name.lower() for name in self._ignored}
        if not (summed := self._warehouse.summed_hash):
            found = self.run()
            return None if found.rows_moved else found.touched | ignored
        doubtful = {pair.name.lower(): [pair] for pair in self.pairs if pair.name.lower() in suspects}
        others = [pair for pair in self.pairs if pair.name.lower() not in suspects]
        hashes = [
            summed.format(", ".join(["1", *map(self._hashed, pairs)]))
            for pairs in (self.pairs, others, *doubtful.values())
        ]
        listed = list(dict.fromkeys(hashes))
        sides = self._database.scan(f"select {', '.join(listed)} from ({self.both}) as dex_both group by is_new")
        all_same, others_same, *same = (
            len(sides) != 1 and len({row[listed.index(each)] for row in sides}) < 2 for each in hashes
        )
        if all_same or not others_same:
            return ignored if all_same else None
        moved = {name for name, is_same in zip(doubtful, same, strict=True) if not is_same}
        # A column that keeps its values may still have them in other rows.
        fewer = self.moved_at_most(moved) if moved and len(moved) < len(doubtful) else None
        return fewer or ignored | doubtful.keys()

    def run(self) -> Difference:
        if not self._key:
            return self._as_multisets(self.both, self._old, self._new)
        by_hash = self._numbers(self._by_hash()) if self._hashable else []
        before, after, unkeyed = by_hash[:3] or self._numbers(self._key_counts())
        rest, old, new = Difference(0, 0, 0, 0, None, {}, [], 0, []), self._old, self._new
        if unkeyed:
            rest = self._as_multisets(self._rows_where("unkeyed = 1"), *self._sides_where("unkeyed = 1"))
            old, new = self._sides_where("unkeyed = 0")
        known = [by_hash[3], *by_hash[5:]] if by_hash and not unkeyed else None
        found = self._join(old, new, self._key, self._values, known)
        # Rows that keep their key, null or repeated as it may be, are changed rows too.
        kept = 0 if rest.delta or any(pair.name in rest.columns for pair in self._key) else rest.added
        added = after - rest.rows_after - found.matched + rest.added - kept
        removed = before - rest.rows_before - found.matched + rest.removed - kept
        totals = {p.name: found.columns.get(p.name, 0) + rest.columns.get(p.name, 0) for p in self._values}
        columns = {name: count for name, count in totals.items() if count}
        key, unkeyed_rows = [pair.name for pair in self._key], max(rest.rows_before, rest.rows_after)
        noisy = sorted(found.noisy.union(rest.noisy))
        return Difference(
            before, after, added, removed, found.changed + kept, columns, key, unkeyed_rows, self._ignored, noisy
        )

    def sample(self, shown: Collection[str], limit: int) -> list[dict[str, Any]]:
        """Some rows that only one side has, in the `shown` columns. A changed row appears as its two versions."""
        pairs = [pair for pair in self.pairs if pair.name in shown]
        listed = "".join(f", min({self._warehouse.as_text(pair.alias, pair.type)}) as s{pair.alias}" for pair in pairs)
        grouped = ", ".join(pair.grouped for pair in self.pairs) or "is_old"
        differing = (
            f"select sum(is_new) - sum(is_old) as side{listed} from ({self.both}) as dex_both"
            f" group by {grouped} having sum(is_new) <> sum(is_old)"
        )
        order = ", ".join(f"s{pair.alias}" for pair in self._key if pair in pairs)
        if not order:  # The two sides take turns.
            values = ", ".join(f"s{pair.alias}" for pair in pairs) or "side"
            turn = f"row_number() over (partition by sign(side) order by {values})"
            differing, order = f"select *, {turn} as turn from ({differing}) as dex_differing", "turn"
        rows = self._database.scan(f"select * from ({differing}) as dex_sample order by {order}, side limit {limit}")
        return [
            {
                "side": "after" if row[0] > 0 else "before",
                "values": {
                    p.name: v and self._database.redact(v) for p, v in zip(pairs, row[1:][: len(pairs)], strict=True)
                },
            }
            for row in rows
        ]

    def _sides_where(self, condition: str) -> Iterator[str]:
        return (self._rows_where(f"{condition} and {side} = 1") for side in ("is_old", "is_new"))

    def _rows_where(self, condition: str) -> str:
        """Both sides' rows, with `unkeyed` set where a key is null or repeated."""
        keys = ", ".join(pair.alias for pair in self._key)
        repeated = " or ".join(f"sum({side}) over (partition by {keys}) > 1" for side in ("is_old", "is_new"))
        unkeyed = f"case when {self._null_key} or {repeated} then 1 else 0 end as unkeyed"
        return f"select * from (select *, {unkeyed} from ({self.both}) as dex_both) as dex_tagged where {condition}"

    def _key_counts(self) -> str:
        old, new = f"({self._old}) as dex_before", f"({self._new}) as dex_after"
        by_key = rows_by_key_sql(new, old, {pair.alias: pair.alias for pair in self._key})
        unkeyed = "case when null_key = 1 or model_rows > 1 or other_rows > 1 then 1 else 0 end"
        return f"select sum(other_rows), sum(model_rows), sum({unkeyed}) from ({by_key}) as dex_keys"

    def _hashed(self, pair: Pair) -> str:
        return self._warehouse.hashable(pair.exact(pair.alias), pair.type)

    def _by_hash(self) -> str:
        """Both steps in one: count the keys, and join only the rows whose hashes differ, which are usually few."""
        keys = ", ".join(pair.alias for pair in self._key)
        row_hash = str(self._warehouse.row_hash).format(", ".join(map(self._hashed, self.pairs)))
        by_key = (
            f"select {keys}, sum(is_old) as olds, sum(is_new) as news, min(row_hash) <> max(row_hash) as differs"
            f" from (select {keys}, is_old, is_new, {row_hash} as row_hash from ({self.both})) group by {keys}"
        )
        matched = "olds = 1 and news = 1"
        totals = f"sum(olds), sum(news), count_if(olds > 1 or news > 1 or {self._null_key}), count_if({matched})"
        old, new = (
            f"select * from ({sql}) semi join (select {keys} from dex_keys where differs and {matched}) using ({keys})"
            for sql in (self._old, self._new)
        )
        changes = self._joined(old, new, self._key, self._values)
        parts = f"(select {totals} from dex_keys) as dex_totals, ({changes}) as dex_changes"
        return f"with dex_keys as materialized ({by_key}) select * from {parts}"

    def _join(
        self, old: str, new: str, key: Sequence[Pair], values: Sequence[Pair], known: Sequence[int] | None = None
    ) -> _Joined:
        """`known` is the answer of `_joined`, if it has been asked already."""
        numbers = iter(known or self._numbers(self._joined(old, new, key, values)))
        matched, changed = next(numbers), next(numbers)
        counts = {pair.name: next(numbers) for pair in values}
        farthest = {pair: next(numbers) for pair in values if pair.rounded}
        if not any(pair.floor for pair in values) and (tiny := [pair for pair, far in farthest.items() if far == TINY]):
            largest = ", ".join(f"max(abs({pair.alias}))" for pair in tiny)
            scales = self._database.scan(f"select {largest} from ({self.both}) as dex_both")[0]
            scaled = {pair: pair.at_scale(float(scale)) for pair, scale in zip(tiny, scales, strict=True)}
            if any(pair.floor for pair in scaled.values()):
                return self._join(old, new, key, [scaled.get(pair, pair) for pair in values])
        noisy = frozenset(pair.name for pair, far in farthest.items() if far == NOISE)
        return _Joined(matched, changed, {name: count for name, count in counts.items() if count}, noisy)

    def _joined(self, old: str, new: str, key: Sequence[Pair], values: Sequence[Pair]) -> str:
        distances = "".join(f", {p.distance(f'o.{p.alias}', f'n.{p.alias}')} as d{p.alias}" for p in values)
        on = " and ".join(f"o.{pair.alias} = n.{pair.alias}" for pair in key) or "o.place = n.place"
        differs = [f"d{pair.alias} > {NOISE}" for pair in values]
        sums = "".join(
            f", sum(case when {each} then 1 else 0 end)" for each in (" or ".join(differs) or "1 = 0", *differs)
        )
        farthest = "".join(f", max(d{pair.alias})" for pair in values if pair.rounded)
        pairs = f"select 1 as matched{distances} from ({old}) as o inner join ({new}) as n on {on}"
        return f"select count(*){sums}{farthest} from ({pairs}) as dex_pairs"

    def _multiset(self, rows: str) -> str:
        grouped = f" group by {', '.join(pair.grouped for pair in self.pairs)}" if self.pairs else ""
        inexact = {pair.alias: pair.exact(pair.alias) for pair in self.pairs if pair.rounded}
        spread = "".join(f", case when min({v}) < max({v}) then 1 else 0 end as n{at}" for at, v in inexact.items())
        counted = f"select sum(is_old) as olds, sum(is_new) as news{spread} from ({rows}) as dex_both{grouped}"
        noise = "".join(f", max(n{alias})" for alias in inexact)
        return f"select sum(olds), sum(news), {_SURPLUS}{noise} from ({counted}) as dex_counted"

    def _as_multisets(self, rows: str, old: str, new: str) -> Difference:
        """With no key, a column's changed values are those that left it and were replaced by others."""
        before, after, removed, added, *spread = self._numbers(self._multiset(rows))
        inexact = [pair.name for pair in self.pairs if pair.rounded]
        noisy, columns = {name for name, found in zip(inexact, spread, strict=True) if found}, dict[str, int]()
        if added and removed:
            replaced, domains = self._by_column(rows)
            columns = {name: count for name, count in replaced.items() if count}
            if before == after:
                lined_up = self._lined_up(old, new, replaced, domains)
                by_key = any(domains[p.name] == before and not (replaced[p.name] or p.rounded) for p in self.pairs)
                # A column whose values only changed rows, as a rank does, lost none.
                columns = {name: (not by_key and replaced[name]) or n for name, n in lined_up.columns.items()}
                noisy |= lined_up.noisy
                added, removed = (added, removed) if columns else (0, 0)
        return Difference(before, after, added, removed, None, columns, [], 0, self._ignored, sorted(noisy))

    def _lined_up(self, old: str, new: str, replaced: dict[str, int], domains: dict[str, int]) -> _Joined:
        """Match the rows by their place in one order, in which the columns that are most like a key come first.

        The columns that then agree hold the same rows together, whichever order it was.
        """
        pairs = sorted(self.pairs, key=lambda p: (bool(replaced[p.name]), bool(p.rounded), -domains[p.name]))
        order = ", ".join([*(pair.grouped for pair in pairs), *(pair.alias for pair in pairs if pair.rounded)])
        sides = [
            f"select *, row_number() over (order by {order}) as place from ({sql}) as dex_side" for sql in (old, new)
        ]
        return self._join(sides[0], sides[1], (), self.pairs)

    def _by_column(self, rows: str) -> tuple[dict[str, int], dict[str, int]]:
        """For each column alone: how many values were replaced, and how many distinct ones there are."""
        replaced, domains = dict[str, int](), dict[str, int]()
        for start in range(0, len(self.pairs), _SETS_IN_A_QUERY):
            pairs = self.pairs[start : start + _SETS_IN_A_QUERY]
            counted = counts_by_value(rows, [pair.grouped for pair in pairs])
            sql = f"select place, count(*), {_SURPLUS} from ({counted}) as dex_counted group by place"
            for place, values, *surplus in self._database.scan(sql):
                name = pairs[int(place)].name
                replaced[name], domains[name] = int(min(surplus)), int(values)
        return replaced, domains

    def _numbers(self, sql: str) -> list[int]:
        return [int(value or 0) for value in self._database.scan(sql)[0]]


def counts_by_value(rows: str, values: Sequence[str]) -> str:
    """In one scan of both sides: a row for each value of each expression, which is `g0` at `place` 0 and so on."""
    names = [f"g{at}" for at in range(len(values))]
    listed = "".join(f"{value} as {name}, " for value, name in zip(values, names, strict=True))
    place = " ".join(f"when grouping({name}) = 0 then {at}" for at, name in enumerate(names))
    return (
        f"select case {place} end as place, {', '.join(names)}, sum(is_old) as olds, sum(is_new) as news"
        f" from (select {listed}is_old, is_new from ({rows}) as dex_both) as dex_values"
        f" group by grouping sets ({', '.join(f'({name})' for name in names)})"
    )
