"""Finds row counts that jumped, tables that were emptied and columns that went null."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbt_dex import Finding, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Drift

LEAST_FALL, LEAST_RISE = 0.2, 0.5
LEAST_ROWS = 10
LEAST_NULL_RISE = 0.25
_FIX = "Look at the job that loads it."


@hookimpl
def dex_drift(drift: Drift) -> Iterator[Finding]:
    for pair, before, after in drift.both("volume"):
        was, now, node = before.rows, after.rows, pair.node
        if was is None or now is None:
            continue
        if was and not now:
            message = f"The {pair.label} is empty, and had {was:,} rows."
            yield drift.finding("volume", "table_emptied", "error", node, message, _FIX, before=was, after=now)
        elif was - now >= LEAST_FALL * was > 0 or now - was >= max(LEAST_ROWS, LEAST_RISE * was):
            change = f" ({(now - was) / was:+.0%})" if was else ""
            message = f"The {pair.label} went from {was:,} to {now:,} rows{change}."
            yield drift.finding("volume", "row_count_changed", "warning", node, message, _FIX, before=was, after=now)
        for name, nulls in after.nulls.items() if was and before.scanned else ():
            earlier, share = before.nulls.get(name, 0) / (was or 1), nulls / now
            if name in before.columns and (share - earlier >= LEAST_NULL_RISE or earlier < share == 1):
                message = f"In the {pair.label}, `{name}` is null in {share:.0%} of the rows, up from {earlier:.0%}."
                yield drift.finding(
                    "volume",
                    "column_gone_null",
                    "warning",
                    node,
                    message,
                    _FIX,
                    column=name,
                    before=round(earlier, 4),
                    after=round(share, 4),
                )
