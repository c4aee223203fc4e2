"""Compares several versions of a table in one query, key by key."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

from dbt_dex.base.nodes import Column
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.rows.equality import pair_of
from dbt_dex.sql.type_families import family


class Tally:
    """Each key has a row with these columns, for any sides `a` and `b`:

    `a`, how many rows that side has; `a_b`, 1 if the two differ in the columns that all sides share; `all_a_b`, 1 if
    they differ in any of the first side's, where a missing one counts as null; `first_at`, `last_at`
    and `null_key`. Without a key, all the shared columns serve as one.
    """

    def __init__(
        self,
        database: DbtDatabase,
        sides: Mapping[str, str],
        key: Sequence[str] = (),
        ignore: Collection[str] = (),
        time: str | None = None,
    ) -> None:
        """`sides` has a select for each name. Columns are named in lower case."""
        self._database, self._sides = database, sides
        self._columns = {name: {c.name.lower(): c for c in database.describe(sql)} for name, sql in sides.items()}
        first = next(iter(self._columns.values()))
        self._aliases = {name: f"v{at}" for at, name in enumerate(first)}
        shared = [name for name in first if all(name in columns for columns in self._columns.values())]
        self._time = time if time in shared else None
        self._all = [name for name in first if name not in ignore]
        self._shared = [name for name in shared if name not in ignore]
        self.key = list(key) if set(key) <= set(self._shared) else []

    def ask(self, selected: str, rest: str = "") -> list[tuple[Any, ...]]:
        return self._database.scan(f"select {selected} from ({self._by_key()}) as dex_keys {rest}")

    def _value(self, side: str, name: str) -> str:
        """In a form that all sides can share."""
        if not (own := self._columns[side].get(name)):
            return "null"
        first, *others = (columns[name].type for columns in self._columns.values() if name in columns)
        odd = max([first, *others], key=lambda other: (family(other) != family(first), other != first))
        pair = pair_of(self._database, "", Column(own.name, odd), Column(own.name, first))
        return pair.coarse(pair.old if own.type == odd else pair.new)

    def _rows(self, side: str) -> str:
        values = "".join(f"{self._value(side, name)} as {self._aliases[name]}, " for name in self._all)
        time = self._columns[side].get(self._time or "")
        day = f"cast({self._database.quote(time.name)} as date)" if time else "0"
        flags = ", ".join(f"{int(name == side)} as {name}" for name in self._sides)
        return f"select 1 as one, {values}{day} as at_day, {flags} from ({self._sides[side]}\n) as dex_side"

    def _by_key(self) -> str:
        def by(names: Sequence[str]) -> str:
            return ", ".join(["one", *(self._aliases[name] for name in names)])

        def differing(prefix: str) -> str:
            return ", ".join(f"max(case when t.{a} <> t.{b} then 1 else 0 end) as {prefix}{a}_{b}" for a, b in pairs)

        pairs, sides, key = list(combinations(self._sides, 2)), list(self._sides), self.key or self._shared
        sums = ", ".join(f"sum(t.{name}) as {name}" for name in sides)
        days = "min(t.first_at) as first_at, max(t.last_at) as last_at"
        rows = " union all ".join(map(self._rows, sides))
        first_days = "min(at_day) as first_at, max(at_day) as last_at"
        whole = f"select {by(self._all)}, {sums}, {first_days} from ({rows}) as t group by {by(self._all)}"
        shared = f"select {by(self._shared)}, {sums}, {days}, {differing('all_')} from ({whole}) as t"
        kept = ", ".join(f"max(t.all_{a}_{b}) as all_{a}_{b}" for a, b in pairs)
        nulls = " or ".join(f"{self._aliases[name]} is null" for name in self.key) or "1 = 0"
        outer = f"select {sums}, {days}, {kept}, {differing('')}, max(case when {nulls} then 1 else 0 end) as null_key"
        return f"{outer} from ({shared} group by {by(self._shared)}) as t group by {by(key)}"
