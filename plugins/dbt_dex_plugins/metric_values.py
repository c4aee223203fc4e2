"""Shows the value of each metric that a plan changes, before and after. It never refuses a plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import dbt_dex
from dbt_dex import Finding, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change


# Last, so that it knows from the comparison of rows which metrics need no query.
@hookimpl(trylast=True)
def dex_diff(change: Change | None, data: dict[str, Any]) -> list[Finding]:
    return dbt_dex.MetricChanges(change).values(data) if change and change.after.manifest.metrics else []
