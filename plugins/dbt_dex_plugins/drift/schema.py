"""Finds tables and columns that were added, dropped, retyped or probably renamed."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

from dbt_dex import Finding, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Drift
    from dbt_dex.base.findings import Severity
    from dbt_dex.drift.baseline import TableState
    from dbt_dex.drift.comparison import Pair

_RECONCILE = "`dbt-dex maintain reconcile` proposes the edit."


@hookimpl
def dex_drift(drift: Drift) -> Iterator[Finding]:
    if "schema" in drift.axes:
        yield from _tables(drift)
    for pair, before, after in drift.both("schema"):
        if before.columns != after.columns:
            yield from _columns(drift, pair, before, after)


def _tables(drift: Drift) -> Iterator[Finding]:
    # A new node is the project's own doing, which the semantic axis reports.
    added = [pair for pair in drift.pairs if not pair.before and not pair.node]
    for pair in (pair for pair in drift.pairs if not pair.after and drift.is_wanted(pair.key)):
        assert pair.before
        is_source = bool(pair.node and pair.node.kind == "source")
        twins = [other for other in added if is_source and other.after and other.after.columns == pair.before.columns]
        if len(twins) == 1:
            added.remove(twins[0])
            message = f"The {pair.label} is gone, and the new table `{twins[0].name}` has the same columns."
            yield drift.finding(
                "schema", "possible_rename", "warning", pair.node, message, _RECONCILE, may_break=True, to=twins[0].name
            )
        elif pair.node:
            fix = "Load it again, or point the source at its new place." if is_source else "Build it."
            message = f"The {pair.label} is no longer in the warehouse."
            yield drift.finding("schema", "table_dropped", "warning", pair.node, message, fix, may_break=is_source)
        else:
            message = f"The {pair.label}, which no source names, is gone."
            yield drift.finding("schema", "table_dropped", "info", None, message, table=pair.name)
    for pair in added if not drift.chosen else ():
        message = f"The {pair.label} is new, and no source names it."
        yield drift.finding("schema", "table_added", "info", None, message, table=pair.name)


def _columns(drift: Drift, pair: Pair, before: TableState, after: TableState) -> Iterator[Finding]:
    old, new = ({name.lower(): name for name in side.order} for side in (before, after))
    dropped, added = [old[key] for key in old if key not in new], [new[key] for key in new if key not in old]
    node, raw = pair.node, bool(pair.node and pair.node.kind == "source")
    fix = _RECONCILE if raw else None
    for name in dropped:
        if successor := _successor(name, dropped, added, before, after):
            added.remove(successor)
            message = f"In the {pair.label}, `{name}` seems to be called `{successor}` now."
            yield drift.finding(
                "schema", "possible_rename", "warning", node, message, fix, column=name, may_break=True, to=successor
            )
        else:
            message = f"The {pair.label} no longer has `{name}`."
            severity: Severity = "warning" if node else "info"
            yield drift.finding("schema", "column_dropped", severity, node, message, fix, column=name, may_break=True)
    for name in added:
        message = f"The {pair.label} has a new column `{name}` ({after.columns[name]})."
        yield drift.finding("schema", "column_added", "info", node, message, column=name, type=after.columns[name])
    for key in (key for key in old if key in new):
        was, now = before.columns[old[key]], after.columns[new[key]]
        if was.lower() != now.lower():
            message = f"In the {pair.label}, `{new[key]}` was {was} and is now {now}."
            advice = "Cast it where it is first read, or accept the new type."
            yield drift.finding(
                "schema",
                "column_retyped",
                "warning",
                node,
                message,
                advice,
                column=new[key],
                may_break=True,
                before=was,
                after=now,
            )


def _successor(name: str, dropped: list[str], added: list[str], before: TableState, after: TableState) -> str | None:
    """A new column of the same type, which stands in the same place or has a similar name."""

    def neighbour(column: str, side: TableState, moved: list[str]) -> tuple[str | None, int]:
        earlier = side.order[: side.order.index(column)]
        stable = next((other for other in reversed(earlier) if other not in moved), None)
        return stable, len(earlier) - (earlier.index(stable) if stable else -1)

    def likeness(other: str) -> float:
        new = [each for each in after.order if each not in before.columns]
        same_place = neighbour(name, before, dropped) == neighbour(other, after, new)
        return SequenceMatcher(None, name.lower(), other.lower()).ratio() + 0.6 * same_place

    alike = [other for other in added if after.columns[other] == before.columns[name] and likeness(other) >= 0.6]
    return max(alike, key=likeness, default=None)
