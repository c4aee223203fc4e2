"""Whether a change leaves the data the same. What was not shown is unknown."""

from collections.abc import Iterator
from typing import Any

from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.plans.change import Change
from dbt_dex.plans.doubts import doubts
from dbt_dex.plans.node_changes import STORED, TESTS, NodeChanges

_NOT_ABOUT_DATA = ("grants", "guard")


def describe_effect(report: Report, change: Change, nodes: NodeChanges) -> None:
    """Add what was compared, which nodes give other data, which may, and the exposures on those."""
    project, rows, data = change.after, change.rows, report.data
    reshaped = _reshaped(change, nodes)
    renames = change.keeps_values and _gains_as_much_as_it_loses(change, nodes)
    metrics = {name for name, value in data.get("metric_values", {}).items() if value["changed"]}
    altered = {key for key in rows.moved if project.nodes[key].kind in STORED} | (set() if renames else reshaped)
    altered |= {node.id for node in project.nodes.values() if node.kind == "metric" and node.name in metrics}
    unknown = dict(reversed(list(_unknown(report, change, nodes))))
    unsettled = project.downstream(project.nodes[key] for key in unknown if key in project.nodes)
    touched = {*altered, *reshaped, *rows.moved, *(rows.metrics_moved or ()), *(node.id for node in unsettled)}
    readers = [node for key in sorted(touched) if key in project.nodes for node in project.children(project.nodes[key])]
    exposures = {node.id: node for node in readers if node.kind == "exposure"}
    tests = {node.id for node in (*readers, *nodes.significant) if node.kind in TESTS}
    data |= {
        "compared": {"models": len(rows.differences), "rows": sum(d.rows_after for d in rows.differences.values())},
        "inputs": project.supply.described(but=rows.differences) if project.supply else {},
        "altered": sorted(altered),
        "unknown": dict(sorted(unknown.items())),
        "exposures": [_described(node) for node in exposures.values()],
        "tests_not_run": 0 if change.keeps_values else len(tests),
    }
    report.findings = [finding for finding in report.findings if finding.code != "exposure_affected"]
    for node in exposures.values():
        owner = _described(node)["owner"]
        message = f"This change reaches the {node.label}{f', which {owner} owns' if owner else ''}."
        report.findings.append(
            Finding("exposure_affected", "info", message, data=_described(node), **project.locate(node))
        )


def conclude(report: Report, *, compared: bool = True) -> None:
    """Set `data.verdict`, once the findings are final. Unless both states were `compared`, nothing was shown."""
    unchecked = any(f.code == "unchecked" and f.data.get("check") not in _NOT_ABOUT_DATA for f in report.findings)
    doubt = not compared or unchecked or report.data.get("unknown") or report.errors or has_errors(report.findings)
    report.data["verdict"] = "changes" if report.data.get("altered") else "unknown" if doubt else "same"


def _reshaped(change: Change, nodes: NodeChanges) -> set[str]:
    """The relations that lose or retype a column, or that their readers will no longer find refreshed."""
    earlier = change.before.nodes if change.before else {}
    left = [*nodes.removed, *(earlier[key] for key in nodes.moved)]
    found = {key for key, columns in change.columns.items() if columns.removed or columns.retyped}
    return found | {node.id for node in left if node.kind in STORED and node.relation}


def _gains_as_much_as_it_loses(change: Change, nodes: NodeChanges) -> bool:
    new = [node for node in change.changed if node.kind in STORED and not change.earlier(node)]
    enough = all(len(each.added) >= len(each.removed) for each in change.columns.values())
    return enough and len(new) >= sum(node.kind in STORED for node in nodes.removed)


def _unknown(report: Report, change: Change, nodes: NodeChanges) -> Iterator[tuple[str, str]]:
    """Each node with a reason, the best first."""
    for node in () if change.keeps_values else nodes.significant:
        if node.kind in STORED:
            yield from ((node.id, doubt) for doubt in doubts(nodes, node, change.rows))
        elif node.kind == "operation":
            yield node.id, "It is a hook of the whole run, and may change any table."
    for node in nodes.removed:
        if node.kind == "operation":
            yield node.id, "It was a hook of the whole run, and may have changed any table."
    yield from () if change.keeps_values else _read_by_hooks(change)
    for key, reason in change.rows.unknown.items():
        yield key, f"Its rows were not shown to stay the same: {reason}."
    for finding in report.findings:
        if finding.code == "incremental_schema_change" and finding.node:
            yield finding.node, "Its stored table has other columns than its next run gives."
    for key, columns in change.columns.items():
        node = change.after.nodes[key]
        if node.kind == "snapshot" and change.earlier(node) and (columns.added or columns.removed):
            yield key, "A snapshot with other columns may open new versions of its rows."


def _read_by_hooks(change: Change) -> Iterator[tuple[str, str]]:
    project = change.after
    other = {*change.rows.moved, *(key for key, each in change.columns.items() if each.added or each.removed)}
    for node in (child for key in sorted(other) for child in project.children(project.nodes[key])):
        if read := next((each for each in project.named_by_hooks(node) if each.id in other), None):
            yield node.id, f"One of its hooks reads `{read.name}`, which changes."


def _described(exposure: Node) -> dict[str, Any]:
    entry = exposure.manifest_entry
    owner = entry["owner"].get("name") or entry["owner"].get("email")
    named = ", ".join(owner) if isinstance(owner, list) else owner
    return {"node": exposure.id, "name": exposure.name, "type": str(entry["type"]), "owner": named}
