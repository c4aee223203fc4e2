"""Measures what a plan does to the rows, and which of its edits does it. It never refuses a plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dbt_dex.base.findings import Finding
from dbt_dex.plugin_host.manager import hookimpl

if TYPE_CHECKING:
    from dbt_dex.plans.change import Change


@hookimpl
def dex_diff(change: Change | None, data: dict[str, Any]) -> list[Finding]:
    if not change:
        return []
    change.rows.add_to(data)
    return change.rows.findings
