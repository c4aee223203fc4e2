"""Runs every check on some nodes, and leaves out what a model's meta accepts or what harms nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.verify.grouping import merged

if TYPE_CHECKING:
    from dbt_dex.verify.verification import Verification

_CODE_OF_EFFECT = {"null_column": "fully_null_column", "no_rows": "row_loss", "no_match": "join_zero_overlap"}


def gather(verification: Verification, nodes: Sequence[Node]) -> list[Finding]:
    project, findings = verification.project, []
    # A branch under review could add the meta that silences it. What its base has too is excused there anyway.
    under_review = project.session.policy_vars is not None
    with verification.scanning.limited():
        for node in nodes:
            for finding in project.session.plugins.findings("dex_verify", verification=verification, node=node):
                if not under_review and _meta_accepts(finding, node, project.nodes.get(finding.node or "", node)):
                    verification.suppress(finding.code, node, "the model's meta accepts it")
                else:
                    findings.append(finding)
        findings = merged(findings)
        unused = [each for each in findings if each.code == "source_empty" and _only_unused(verification, each)]
    for finding in unused:
        verification.suppress(finding.code, project.nodes[str(finding.node)], "no other rows are lost by that")
    return [finding for finding in findings if finding not in unused]


def _meta_accepts(finding: Finding, checked: Node, at_fault: Node) -> bool:
    """The meta of the checked model may name the effect, and that of the model at fault the cause."""
    effects = {each["kind"] for each in finding.data.get("effects", ()) if each["node"] == checked.id}
    codes = {finding.code, *(_CODE_OF_EFFECT[kind] for kind in effects)}
    return finding.severity != "error" and (
        finding.code in (at_fault.dex_meta.get("accept") or ())
        or any(code in (checked.dex_meta.get("accept") or ()) for code in codes)
    )


def _only_unused(verification: Verification, empty_source: Finding) -> bool:
    """Whether it only empties models that have no other rows to work on, as an optional table does."""
    project, effects = verification.project, empty_source.data["effects"]
    if any(effect["kind"] != "no_rows" for effect in effects):
        return False
    inputs = (parent for effect in effects for parent in project.parents(project.nodes[effect["node"]]))
    try:
        return not any(verification.counts(each).rows for each in inputs if verification.columns(each))
    except QueryError:
        return False
