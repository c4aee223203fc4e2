"""The size of a change to a column: its sum, mean and nulls on both sides, and the categories that move."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from math import isfinite

from dbt_dex.base.nodes import Column, Node
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.comparison import Comparison, Difference, counts_by_value
from dbt_dex.rows.equality import Pair
from dbt_dex.rows.profiles import MOST_VALUES, NAMED_LIKE_A_KEY, are_categories
from dbt_dex.rows.screening import Screen
from dbt_dex.sql.type_families import family

_MOST_COLUMNS = 40
_DECIMAL = re.compile(r"(?i)decimal|numeric|number")
Both = tuple[float | None, float | None]
"""Before and after."""


@dataclass(frozen=True)
class Size:
    nulls: tuple[int, int]
    sum: Both | None = None
    mean: Both | None = None
    values: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The rows that have each value, where their number moves."""


def sizes_of(node: Node, compared: Comparison, found: Difference, origins: Sequence[Origins]) -> dict[str, Size]:
    """Of a personal column, only the nulls are counted."""
    pairs = [pair for pair in compared.pairs if pair.name in found.columns][:_MOST_COLUMNS]
    if not pairs:
        return {}
    database, types = (
        origins[-1].project.database,
        [{c.name.lower(): c.type for c in s.columns} for s in compared.sides],
    )
    warehouse = database.warehouse

    def kinds(pair: Pair) -> set[str]:
        personal = any(side.is_personal(side.project.nodes[node.id], pair.name) for side in origins)
        return {"personal"} if personal else {family(side[pair.name.lower()]) for side in types}

    def summand(pair: Pair) -> str:
        """Decimals add up exactly. Whole numbers could overflow, and lose nothing as floats until they are huge."""
        return pair.alias if _DECIMAL.match(pair.type) else warehouse.as_float(pair.alias)

    summed = [p for p in pairs if kinds(p) <= {"number", "float"} and not NAMED_LIKE_A_KEY.search(p.name)]
    listed = [pair for pair in pairs if kinds(pair) <= {"text", "boolean"}]
    asked = {("filled", pair.name): f"count({pair.alias})" for pair in pairs}
    asked |= {("sum", pair.name): f"sum({summand(pair)})" for pair in summed}
    asked |= {("distinct", pair.name): warehouse.estimated_distinct.format(pair.alias) for pair in listed}
    rows = database.scan(
        f"select is_new, {', '.join(asked.values())} from ({compared.both}) as dex_both group by is_new"
    )
    old, new = (dict(zip(asked, row[1:], strict=True)) for row in sorted(rows, key=lambda row: row[0]))
    filled = {pair.name: (int(old["filled", pair.name]), int(new["filled", pair.name])) for pair in pairs}
    sizes = {name: Size((found.rows_before - was, found.rows_after - now)) for name, (was, now) in filled.items()}
    for name in (pair.name for pair in summed):
        was, now = (_finite(side["sum", name]) for side in (old, new))
        means = [total and total / count for total, count in zip((was, now), filled[name], strict=True)]
        sizes[name] = replace(sizes[name], sum=(was, now), mean=(means[0], means[1]))
    few = [pair for pair in listed if max(old["distinct", pair.name], new["distinct", pair.name]) <= MOST_VALUES]
    for name, values in _categories(node, compared, few, origins[-1]).items():
        sizes[name] = replace(sizes[name], values=values)
    return sizes


def _categories(
    node: Node, compared: Comparison, pairs: Sequence[Pair], origins: Origins
) -> dict[str, dict[str, tuple[int, int]]]:
    database, counts = origins.project.database, dict[str, dict[str, tuple[int, int]]]()
    texts = [database.warehouse.as_text(pair.alias, pair.type) for pair in pairs]
    for place, *values, olds, news in database.scan(counts_by_value(compared.both, texts)) if pairs else ():
        if (value := values[int(place)]) is not None:
            counts.setdefault(pairs[int(place)].name, {})[str(value)] = (int(olds), int(news))

    def repeat(values: dict[str, tuple[int, int]], side: int) -> bool:
        had = {value: both[side] for value, both in values.items() if both[side]}
        return are_categories(database, had, sum(had.values()))

    shown = {name: values for name, values in counts.items() if repeat(values, 0) and repeat(values, 1)}
    for withheld in suspects(node, compared, origins, {name.lower() for name in shown}):
        shown = {name: values for name, values in shown.items() if name.lower() != withheld}
    by_size = {
        name: sorted(values.items(), key=lambda item: (-abs(item[1][1] - item[1][0]), item[0]))
        for name, values in shown.items()
    }
    return {name: {value: both for value, both in items if both[0] != both[1]} for name, items in by_size.items()}


def screened_sides(compared: Comparison, names: set[str]) -> list[tuple[str, list[Column]]]:
    return [
        (f"({side.sql}\n) as dex_side", [column for column in side.columns if column.name.lower() in names])
        for side in compared.sides
    ]


def suspects(node: Node, compared: Comparison, origins: Origins, names: set[str]) -> set[str]:
    """Those of the columns, in lower case, whose values look personal on either side."""
    # Either side may be read from a table that other code built, and from other sources.
    screen = Screen(origins, same_sources=False)
    return {name.lower() for side in screened_sides(compared, names) for name in screen.suspects(*side, node)}


def _finite(value: float | Decimal | None) -> float | None:
    """The last digits of a sum of floats depend on the order of the rows."""
    if value is None or not isfinite(value):
        return None
    return float(f"{value:.13g}") if isinstance(value, float) and not value.is_integer() else float(value)
