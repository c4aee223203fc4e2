"""Finds keys that repeat, and joins that lose or multiply more rows than they did."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dbt_dex import Finding, counted, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Drift
    from dbt_dex.base.findings import Severity
    from dbt_dex.drift.baseline import TableState
    from dbt_dex.drift.comparison import Pair

LEAST_ORPHAN_RISE = 0.01


@hookimpl
def dex_drift(drift: Drift) -> Iterator[Finding]:
    for pair in drift.pairs if "grain" in drift.axes else ():
        if pair.after:
            yield from _keys(drift, pair, pair.after)
    for pair, before, after in drift.both("grain"):
        yield from _joins(drift, pair, before, after)


def _keys(drift: Drift, pair: Pair, after: TableState) -> Iterator[Finding]:
    for key, repeats in ((key, repeats) for key, repeats in after.repeats.items() if repeats and pair.node):
        declared = drift.declared_keys(pair.node).get(key) if pair.node else None
        columns, many = key.split(","), f"at least {counted(repeats, 'duplicate')}"
        details: dict[str, Any] = {"column": columns[0] if len(columns) == 1 else None, "whole": True, "key": columns}
        if pair.before and pair.before.repeats.get(key) == 0:
            message = f"In the {pair.label}, ({', '.join(columns)}) was unique, and now has {many}."
            fix = "Remove the duplicates where they are loaded, or where the table is first read."
            severity: Severity = "error" if declared and declared.binds else "warning"
            yield drift.finding("grain", "key_lost_uniqueness", severity, pair.node, message, fix, **details)
        elif declared and declared.binds:
            message = f"The {pair.label} is declared unique by ({', '.join(columns)}), and has {many}."
            fix = "The baseline never saw it unique. Widen the key, remove the duplicates, or drop the claim."
            yield drift.finding("grain", "declared_grain_not_unique", "warning", pair.node, message, fix, **details)


def _joins(drift: Drift, pair: Pair, before: TableState, after: TableState) -> Iterator[Finding]:
    earlier = {(join.column, join.to): join for join in before.joins}
    for now in after.joins:
        was, to = earlier[now.column, now.to], now.to.partition(":")[2]
        subject = f"In the {pair.label}, `{now.column}`"
        shares = [join.orphans / (join.keyed_rows or 1) for join in (was, now)]
        if shares[1] - shares[0] >= LEAST_ORPHAN_RISE or (now.orphans and not was.orphans):
            message = f"{subject} has no match in `{to}` for {now.orphans:,} of its rows, up from {was.orphans:,}."
            yield drift.finding(
                "grain",
                "join_orphans_increased",
                "warning",
                pair.node,
                message,
                "An inner join drops those rows.",
                column=now.column,
                whole=True,
                to=now.to,
                key=now.key,
                before=was.orphans,
                after=now.orphans,
            )
        if was.cardinality.endswith("one") and now.cardinality.endswith("many"):
            message = f"{subject} matched at most one row of `{to}`, and now matches several."
            yield drift.finding(
                "grain",
                "join_cardinality_changed",
                "warning",
                pair.node,
                message,
                "A join multiplies those rows.",
                column=now.column,
                whole=True,
                to=now.to,
                before=was.cardinality,
                after=now.cardinality,
            )
