"""Verifies, for free, that no running total, balance or ratio is summed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Block, Outline, Verification


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    outline = verification.outline(node)
    for block in outline.blocks if outline else ():
        for name, offset in _sums(outline, block) if outline else ():
            if not outline or not (found := verification.origins.not_additive(node, outline, block, name)):
                continue
            what, first, along = found
            # Adding up balances of one moment, across entities, is right.
            grouped = {word for span in outline.grouping(block) for word in outline.words(span)}
            one_moment = along and (
                along & grouped or any(along & set(outline.words(term)) for term in block.filters["where"])
            )
            if one_moment or block.filters["qualify"]:
                verification.record("additivity", node, name, "satisfied", "it is summed within one point in time")
                continue
            message = f"The {node.label} sums `{name}`, which is {what} in `{first.name}`."
            fix = "Take each entity's latest value first." if what != "a ratio" else "Sum its parts, then divide."
            verification.record("additivity", node, name, "contradicted", message)
            finding = Finding(
                "non_additive_summed", "warning", message, fix, column=name, data={"first_model": first.id}
            )
            yield verification.at(finding, node, offset, name)


def _sums(outline: Outline, block: Block) -> Iterator[tuple[str, int]]:
    """Each `sum(column)` or `sum(table.column)` of a block that is no window."""
    tokens = outline.tokens_in(block.clauses["select"])
    keys = [token.key or token.text.lower() for token in tokens] + [""] * 6
    for at in (at for at, key in enumerate(keys) if key == "sum" and keys[at + 1] == "("):
        last = at + (4 if keys[at + 3] == "." else 2)
        if keys[last + 1] == ")" and keys[last + 2] != "over":
            yield keys[last], tokens[at].start
