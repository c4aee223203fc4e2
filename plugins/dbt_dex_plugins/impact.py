"""Names the downstream columns and metrics that a change reaches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dbt_dex import Finding, hookimpl, some

if TYPE_CHECKING:
    from dbt_dex import Change, Project


@hookimpl
def dex_diff(project: Project, change: Change | None, data: dict[str, Any]) -> Iterator[Finding]:
    if change is None:
        return
    impact, changed = change.impact, {node.id for node in change.changed}
    data["impact"] = asdict(impact)
    columns = [
        f"{project.nodes[key].name}.{name}"
        for key, names in impact.columns.items()
        if key in project.nodes and key not in changed
        for name in names
    ]
    if columns:
        message = f"These columns downstream are made from what changes: {some(columns)}."
        yield Finding("columns_affected", "info", message, data={"columns": columns})
    if metrics := [project.nodes[key].name for key in impact.metrics if key in project.nodes]:
        yield Finding(
            "metrics_affected", "info", f"These metrics may move: {some(metrics)}.", data={"metrics": metrics}
        )
