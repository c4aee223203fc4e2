"""Verifies that each key identifies one row, and finds the join or the earlier model that breaks it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, counted, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification
    from dbt_dex.rows.declared import Key


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    if not node.relation or not verification.columns(node):
        return
    keys, declared = verification.keys(node)
    for key in keys if declared or node.kind == "model" else ():
        yield from verification.check(
            "grain", node, ", ".join(key.columns), partial(_judge, verification, node, key, declared)
        )


def _judge(verification: Verification, node: Node, key: Key, declared: bool) -> Finding | str | None:
    repeats, listed = verification.repeats(node, key), ", ".join(f"`{name}`" for name in key.columns)
    stated = set(key.columns) == set(map(str.lower, verification.declared(node).get("grain") or ()))
    nulls = 0
    if stated and not repeats and len(key.columns) == 1:
        nulls = verification.counts(node).rows - verification.counts(node).filled[key.columns[0]]
    if not (repeats or nulls):
        return None if verification.counts(node).rows else "it has no rows"
    message = (
        f"The {node.label} {'should have' if declared else 'is named as if it had'} one row for each {listed}, but "
    )
    verb = "stands" if repeats == 1 else "stand"
    message += f"{repeats:,} of them {verb} on several." if repeats else f"it is null in {nulls:,}."
    finding = Finding(
        "grain_broken",
        "error" if declared and key.binds else "warning",
        message,
        column=key.columns[0],
        **verification.project.locate(node),
    )
    first, first_key = _first_broken(verification, node, key) if repeats else (node, key)
    data = {"grain": list(key.columns), "duplicate_keys": repeats, "null_keys": nulls, "first_model": first.id}
    fix = f"It starts in the {first.label}, on {', '.join(first_key.columns)}. " if first is not node else ""
    if repeats and (cause := verification.multiplying_join(first)):
        join, counts = cause
        placed = verification.at(finding, first, join.span[0])
        fix += f"The join to `{join.input.label}` at {placed.path}:{placed.line} adds {counted(counts.extra, 'row')}."
        finding = placed if first is node else finding
    return replace(finding, fix=fix.strip() or None, data=data)


def _first_broken(verification: Verification, node: Node, key: Key) -> tuple[Node, Key]:
    """Follow a key upstream for as long as it is copied from one parent, in which it already repeats."""
    while True:
        origins = [verification.origins.made_from(node, name) for name in key.columns]
        copied = [found[0] for found in origins if len(found) == 1 and found[0][2] == "copied"]
        if len(copied) != len(origins) or len({parent.id for parent, _, _ in copied}) != 1:
            return node, key
        parent, theirs = copied[0][0], replace(key, columns=tuple(name.lower() for _, name, _ in copied), test=None)
        own_keys = [set(each.columns) for each in verification.keys(parent)[0]]
        # A parent with a finer grain of its own is meant to repeat this key.
        if (
            (own_keys and set(theirs.columns) not in own_keys)
            or not verification.columns(parent)
            or not verification.repeats(parent, theirs)
        ):
            return node, key
        node, key = parent, theirs
