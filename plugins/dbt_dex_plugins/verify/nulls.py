"""Verifies that no column came out null in every row, and finds the first model in which it did."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    if node.kind != "model" or not node.relation or not verification.columns(node):
        return
    findings: list[Finding] = []

    def judge() -> Finding | str | None:
        counts = verification.counts(node)
        if not counts.rows:
            return "it has no rows"
        empty = [column.name for column in verification.columns(node) or () if not counts.filled[column.name.lower()]]
        findings.extend(filter(None, (_explain(verification, node, name) for name in empty)))
        return next(iter(findings), None)

    verification.check("null_columns", node, "every column", judge)
    yield from findings


def _explain(verification: Verification, checked: Node, name: str) -> Finding | None:
    node, column = checked, name
    while True:
        origins = [
            (parent, read)
            for parent, read, _ in verification.origins.made_from(node, column)
            if verification.columns(parent)
        ]
        inherited = next(
            ((parent, read) for parent, read in origins if not verification.counts(parent).filled.get(read.lower(), 1)),
            None,
        )
        if not inherited:
            break
        node, column = inherited
    made = verification.origins.field(node, column)
    if node.kind != "model" or (made and not made.origins and not made.unknown):
        reason = (
            f"`{name}` is null by design, in `{node.name}`"
            if made
            else f"`{name}` has no values in `{node.name}` either"
        )
        verification.suppress("fully_null_column", checked, reason)
        return None
    message = (
        f"In the {node.label}, `{column}` is null in all {verification.counts(node).rows:,}"
        " rows, although what it is made from is not."
    )
    where = verification.project.locate(node, column)
    finding = Finding("fully_null_column", "warning", message, column=column, data={"first_model": node.id}, **where)
    outline = verification.outline(node)
    for block, join in outline.joins if outline else ():
        if (counts := verification.join_counts(node, block, join)) and counts.left and not counts.pairs:
            placed = verification.at(finding, node, join.span[0])
            return replace(
                finding, fix=f"The join to `{join.input.label}` at {placed.path}:{placed.line} never matches."
            )
    return finding
