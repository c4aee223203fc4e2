"""Verifies that each key identifies one row, and finds the join or the earlier model that breaks it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dbt_dex import Finding, Node, counted, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification
    from dbt_dex.rows.declared import Key
    from dbt_dex.verify.verification import Verdict


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    if not node.relation or not verification.columns(node):
        return
    keys, declared = verification.keys(node)
    for key in keys if declared or node.kind == "model" else ():
        yield from verification.check(
            "grain", node, ", ".join(key.columns), partial(_judge, verification, node, key, declared)
        )
    if columns := verification.unique_key(node):
        judge = partial(_judge_unique_key, verification, node, columns, keys)
        yield from verification.check("grain", node, f"unique_key {', '.join(columns)}", judge)


def _judge_unique_key(verification: Verification, node: Node, columns: tuple[str, ...], keys: list[Key]) -> Verdict:
    """`delete+insert` may replace rows by the batch, so there a `unique_key` is a key only if the code makes it one."""
    rows, listed = verification.counts(node).rows, ", ".join(f"`{name}`" for name in columns)
    if not rows:
        return "it has no rows"
    if not (repeats := verification.repeats_in(node, verification.rows_of(node), columns)):
        return verification.shown(f"no {listed} repeats in {counted(rows, 'row')}")
    if any(set(key.columns) == set(columns) and verification.repeats(node, key) for key in keys):
        return "it is checked as the model's key"
    if not node.is_python and not verification.repeats_in(node, verification.rows_of_code(node), columns):
        fix = "A full refresh would give each once, so incremental runs added them."
        if nullable := [name for name in columns if verification.counts(node).filled[name] < rows]:
            fix += f" A null matches no stored row: coalesce `{nullable[0]}`, then build with --full-refresh."
    elif node.config.get("incremental_strategy") == "merge":
        fix = "A merge needs one row for each. Reduce the select to that, or use `delete+insert`."
    else:
        return "the model's code repeats it too, so it names a batch of rows"
    message = f"The {node.label} has the `unique_key` {listed}, but {_on_several(repeats)} rows."
    data = _data(node, columns, repeats, 0, rows) | {"subject": f"unique_key {', '.join(columns)}"}
    where = verification.project.locate(node, "unique_key")
    return Finding("grain_broken", "warning", message, fix, column=columns[0], data=data, **where)


def _on_several(repeats: int) -> str:
    return f"{repeats:,} of them {'stands' if repeats == 1 else 'stand'} on several"


def _data(first: Node, columns: tuple[str, ...], repeats: int, nulls: int, rows: int) -> dict[str, Any]:
    sizes = {"duplicate_keys": repeats, "null_keys": nulls, "affected": repeats or nulls, "out_of": rows}
    return {"subject": ", ".join(columns), "grain": list(columns), **sizes, "first_model": first.id}


def _judge(verification: Verification, node: Node, key: Key, declared: bool) -> Verdict:
    repeats, listed = verification.repeats(node, key), ", ".join(f"`{name}`" for name in key.columns)
    stated = set(key.columns) == set(map(str.lower, verification.declared(node).get("grain") or ()))
    nulls = 0
    if stated and not repeats and len(key.columns) == 1:
        nulls = verification.counts(node).rows - verification.counts(node).filled[key.columns[0]]
    rows = verification.counts(node).rows
    if not (repeats or nulls):
        among = f"the rows where {key.where}" if key.where else counted(rows, "row")
        return verification.shown(f"no {listed} repeats in {among}") if rows else "it has no rows"
    if not declared and (source := _finer_source(verification, node, key.columns[0])):
        return f"`{source.name}` has many rows for each, so the name misleads"
    message = (
        f"The {node.label} {'should have' if declared else 'is named as if it had'} one row for each {listed}, but "
    )
    message += f"{_on_several(repeats)}." if repeats else f"it is null in {nulls:,}."
    finding = Finding(
        "grain_broken",
        "error" if declared and key.binds else "warning",
        message,
        column=key.columns[0],
        **verification.project.locate(node),
    )
    first, first_key = _first_broken(verification, node, key) if repeats else (node, key)
    data = _data(first, key.columns, repeats, nulls, rows) | {"cause": f"{first.id} {', '.join(first_key.columns)}"}
    fix = f"It starts in the {first.label}, on {', '.join(first_key.columns)}. " if first is not node else ""
    if repeats and (cause := verification.multiplying_join(first)):
        join, counts = cause
        placed = verification.at(finding, first, join.span[0])
        fix += f"The join to `{join.input.label}` at {placed.path}:{placed.line} adds {counted(counts.extra, 'row')}."
        finding = placed if first is node else finding
    return replace(finding, fix=fix.strip() or None, data=data)


def _finer_source(verification: Verification, node: Node, column: str) -> Node | None:
    """The source whose own id this is, if that is a history or the like. One that was loaded twice has at most two."""
    while len(origins := verification.origins.made_from(node, column)) == 1:
        node, column, _ = origins[0]
    if node.kind == "model" or not verification.columns(node):
        return None
    keys, declared = verification.keys(node)
    if declared or [key.columns for key in keys] != [(column.lower(),)]:
        return None
    values = verification.number(
        f"select count(distinct {verification.quoted(node, column)}) from {verification.rows_of(node)}"
    )
    return node if verification.counts(node).filled[column.lower()] > 2 * values else None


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
