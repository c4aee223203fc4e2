"""Verifies what a build made, and says how its row counts changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import dbt_dex
from dbt_dex import Finding, Node, QueryError, counted, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Invocation, Project

_BUILT = ("model", "seed", "snapshot")
_COUNTS_PER_QUERY = 50


@hookimpl
def dex_start(invocation: Invocation) -> None:
    project = invocation.project
    scanning = dbt_dex.Verification(project).scanning if project else None
    if project and scanning and not scanning.why_not:
        with scanning.limited():
            existing = [node for node in invocation.selected if node.id in invocation.columns_before]
            invocation.state["after_build"] = _row_counts(project, existing)


@hookimpl
def dex_after_invoke(invocation: Invocation) -> Iterator[Finding]:
    project = invocation.project
    built = [result.node for result in invocation.results if result.status == "success" and result.node.kind in _BUILT]
    if not project or not built or invocation.read_only or invocation.stopped:
        return
    compiled = {node.id: sql for node in built if not node.is_python and (sql := node.compiled_code)}
    verification = dbt_dex.Verification(project, compiled=compiled)
    verification.passed = {result.node.id for result in invocation.results if result.status == "pass"}
    before = invocation.state.get("after_build", {})
    scanning = verification.scanning
    with scanning.limited():
        after = _row_counts(project, [node for node in built if node.id in before])
    for key, rows in after.items():
        invocation.data.setdefault("row_counts", {})[key] = {"before": before[key], "after": rows}
        if delta := rows - before[key]:
            message = f"The {project.nodes[key].label} went from {before[key]:,} to {rows:,} rows ({delta:+,})."
            data = {"delta": delta, "rows_before": before[key], "rows_after": rows}
            yield Finding("rows_changed", "info", message, data=data, **project.locate(project.nodes[key]))
    yield from verification.run([project.nodes[node.id] for node in built])
    invocation.data["verification"] = verification.summary()
    if verification.accepted:
        invocation.warnings.append(
            f"Not shown: {counted(len(verification.accepted), 'finding')} that the team has accepted."
        )
    unchecked = [
        record for records in verification.records.values() for record in records if record["status"] == "unchecked"
    ]
    if unchecked and not scanning.why_not:
        invocation.warnings.append(
            f"{len(unchecked)} checks of the built rows could not run, the first because {unchecked[0]['reason']}"
        )


def _row_counts(project: Project, nodes: Sequence[Node]) -> dict[str, int]:
    counts: dict[str, int] = {}
    batches = [nodes[at : at + _COUNTS_PER_QUERY] for at in range(0, len(nodes), _COUNTS_PER_QUERY)]
    for batch in batches:
        selects = (f"select {at} as position, count(*) as n from {node.relation_name}" for at, node in enumerate(batch))
        with suppress(QueryError):
            counts |= {batch[int(at)].id: int(rows) for at, rows in project.database.scan(" union all ".join(selects))}
            continue
        # One stale view must not hide the others' counts.
        batches += [[node] for node in batch] if len(batch) > 1 else []
    return counts
