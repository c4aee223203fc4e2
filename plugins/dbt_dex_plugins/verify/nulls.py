"""Verifies that no column came out null in every row, and finds the cause where one did."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, counted, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification
    from dbt_dex.verify.verification import Verdict


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    if node.kind != "model" or not node.relation or not verification.columns(node):
        return
    findings: list[Finding] = []

    def judge() -> Verdict:
        counts = verification.counts(node)
        if not counts.rows:
            return "it has no rows"
        empty = [column.name for column in verification.columns(node) or () if not counts.filled[column.name.lower()]]
        for name in empty:
            cause = verification.causes.of_null(node, name)
            if isinstance(cause, Finding):
                findings.append(verification.following(cause, node, "null_column", name))
            else:
                verification.suppress("fully_null_column", node, f"`{name}` is all null: {cause}")
        filled = f"{len(counts.filled) - len(empty):,} of {counted(len(counts.filled), 'column')} hold values"
        return next(
            iter(findings), verification.shown(filled + ("; the others are under `suppressed`" if empty else ""))
        )

    verification.check("null_columns", node, "every column", judge)
    yield from findings
