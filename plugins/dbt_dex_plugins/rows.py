"""Measures what a plan does to the rows, and which of its edits does it. It never refuses a plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import dbt_dex
from dbt_dex import Finding, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change


@hookimpl
def dex_diff(change: Change | None, data: dict[str, Any]) -> list[Finding]:
    if not change or not change.before or change.refused:
        return []
    return dbt_dex.RowEffects(change.before, change.after, change.changed).measure(data)
