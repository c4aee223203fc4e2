"""Names, from the code alone, what may go wrong when production's stored tables meet a change."""

from collections.abc import Iterator

from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.plans.change import Change
from dbt_dex.plans.node_changes import NodeChanges
from dbt_dex.rows.increments import keeps_rows

_WORDS = {
    "next_run_fails": "fail",
    "incremental_diverges": "lose or repeat rows",
    "snapshot_rewritten": "open new versions of unchanged rows",
    "backfill_needed": "need a backfill",
}
_MOST_NAMES = 4


def next_run_risks(change: Change, nodes: NodeChanges) -> Iterator[Finding]:
    """One finding for the nodes that share their risks."""
    groups: dict[tuple[str, ...], list[Node]] = {}
    unsure = {node.id for node in change.after.downstream(change.after.nodes[key] for key in change.rows.unknown)}
    for node in filter(keeps_rows, change.after.downstream(nodes.significant)):
        if codes := tuple(code for code in _WORDS if code in _risks(change, nodes, node, unsure)):
            groups.setdefault(codes, []).append(node)
    for codes, group in groups.items():
        named, may = (
            some([f"`{node.name}`" for node in group], _MOST_NAMES),
            ", or ".join(map(_WORDS.__getitem__, codes)),
        )
        message = f"On the tables that production keeps, the next run of {named} may {may}."
        data = {"may_follow": list(codes), "nodes": [node.id for node in group]}
        fix = "`dbt-dex ci` rehearses that run on a copy, and shows it."
        yield Finding("rehearsal_needed", "info", message, fix, data=data, **change.after.locate(group[0]))


def _risks(change: Change, nodes: NodeChanges, node: Node, unsure: set[str]) -> set[str]:
    edited, rows = node in nodes.significant, change.rows
    if not change.earlier(node):
        return {"incremental_diverges"} if node.kind == "model" else set()
    columns, settings = change.columns.get(node.id), edited and nodes.settings_changed(node)
    reshaped = bool(columns and (columns.added or columns.removed or columns.retyped))
    # Where no rows were compared, lineage says what may move.
    unmeasured = node.id in unsure and node.id not in rows.differences and node.id in change.impact.columns
    moves = node.id in rows.moved or unmeasured
    found = {"next_run_fails"} if reshaped or settings else set()
    if node.kind == "snapshot":
        moves |= any(key in rows.moved for key in node.parents)
        return found | ({"snapshot_rewritten"} if moves or reshaped or edited else set())
    found |= {"incremental_diverges"} if settings or (edited and nodes.other_increments(node)) else set()
    return found | ({"backfill_needed"} if moves or (columns and columns.added) else set())
