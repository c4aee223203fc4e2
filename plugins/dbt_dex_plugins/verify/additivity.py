"""Verifies, for free, that no running total, balance or ratio is summed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    outline = verification.outline(node)
    for block in outline.blocks if outline else ():
        for written, offset in outline.sums(block) if outline else ():
            name = written.rpartition(".")[2].strip('"`').lower()
            if not outline or not (found := verification.origins.not_additive(node, outline, block, written)):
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
            data = {"subject": f"sum of {name}", "first_model": first.id}
            finding = Finding("non_additive_summed", "warning", message, fix, column=name, data=data)
            yield verification.at(finding, node, offset, name)
