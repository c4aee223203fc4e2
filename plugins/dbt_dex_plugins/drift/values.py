"""Finds small sets of values that grew or shrank, and measures whose scale jumped."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbt_dex import Finding, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Drift
    from dbt_dex.base.findings import Severity

LEAST_JUMP = 0.7
"""In powers of ten: five times."""


@hookimpl
def dex_drift(drift: Drift) -> Iterator[Finding]:
    for pair, before, after in drift.both("semantic"):
        for name, now in after.domains.items():
            # A column with no values at all is the volume axis's to report.
            if now and now != (was := before.domains[name]):
                message = f"In the {pair.label}, `{name}` had {was} different values and now has {now}."
                fix = f"See them with `dbt-dex explore profile {pair.name}`, and check each filter and case on it."
                severity: Severity = "warning" if now > was else "info"
                yield drift.finding(
                    "semantic",
                    "dimension_cardinality_changed",
                    severity,
                    pair.node,
                    message,
                    fix,
                    column=name,
                    before=was,
                    after=now,
                )
        for name, scale in after.scales.items():
            if abs(jump := round(scale - before.scales[name], 1)) >= LEAST_JUMP:
                times = float(f"{10 ** abs(jump):.1g}")
                size = f"about {times:,.0f} times {'larger' if jump > 0 else 'smaller'}"
                message = f"In the {pair.label}, the values of `{name}` are {size} than they were."
                fix = "Its unit may have changed, as from dollars to cents."
                yield drift.finding(
                    "semantic",
                    "measure_scale_changed",
                    "warning",
                    pair.node,
                    message,
                    fix,
                    column=name,
                    factor=times if jump > 0 else 1 / times,
                )
