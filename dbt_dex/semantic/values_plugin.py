"""Shows the value of each metric that a plan changes, before and after. It never refuses a plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dbt_dex.base.findings import Finding
from dbt_dex.plugin_host.manager import hookimpl

if TYPE_CHECKING:
    from dbt_dex.plans.change import Change


# Last, so that its findings follow those about the rows that move the metrics.
@hookimpl(trylast=True)
def dex_diff(change: Change | None, data: dict[str, Any]) -> list[Finding]:
    from dbt_dex.semantic.metric_changes import MetricChanges

    return MetricChanges(change).values(data) if change and change.after.has("metric") else []
