"""Verifies what a model declares about its population and the units of its columns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dbt_dex import Finding, Node, QueryError, counted, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification
    from dbt_dex.verify.verification import Verdict

_RANGES = {"fraction": "0 to 1", "percent": "0 to 100", "count": "the whole numbers from 0"}


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    if not node.has_columns or not verification.columns(node):
        return
    declared = verification.declared(node)
    population = declared.get("population") or {}
    for rule in population.get("filters") or ():
        yield from verification.check("population", node, rule["column"], partial(_filter, verification, node, rule))
    if parent := population.get("parent"):
        yield from verification.check(
            "parent_population", node, parent["model"], partial(_parent, verification, node, parent)
        )
    for column in verification.columns(node) or ():
        unit = declared["columns"].get(column.name.lower(), {}).get("unit")
        if unit in _RANGES:
            yield from verification.check(
                "units", node, column.name, partial(_unit, verification, node, column.name, unit)
            )
        elif unit:
            verification.record("units", node, column.name, "not_applicable", f"{unit} has no range")


def _filter(verification: Verification, node: Node, rule: dict[str, Any]) -> Verdict:
    name, values = rule["column"], {key: rule.get(key) for key in ("includes", "excludes")}
    if name.lower() not in (column.name.lower() for column in verification.columns(node) or ()):
        return f"the model does not select `{name}`"
    if rows := verification.failures("population_filter", node, column_name=verification.quoted(node, name), **values):
        message = f"The {node.label} has {rows:,} rows whose `{name}` its declared population leaves out."
        where = verification.project.locate(node, name)
        data = {"subject": name.lower(), "rows": rows, "first_model": node.id} | _size(verification, node, rows)
        return Finding(
            "population_broken",
            "error",
            message,
            "Filter them, or correct the declaration.",
            column=name,
            data=data,
            **where,
        )
    total = verification.counts(node).rows
    return verification.shown(f"`{name}` is as declared in {counted(total, 'row')}") if total else "it has no rows"


def _parent(verification: Verification, node: Node, declared: dict[str, Any]) -> Verdict:
    named = verification.project.names.find(str(declared["model"]))
    parent = verification.project.nodes[named[0]] if named else None
    if not parent or not verification.columns(parent):
        raise QueryError(f"its parent `{declared['model']}` is not in the warehouse")
    key = {
        verification.quoted(node, ours): verification.quoted(parent, theirs) for ours, theirs in declared["key"].items()
    }
    lost = verification.failures(
        "parent_population", node, parent=verification.rows_of(parent), key=key, parent_where=declared.get("where")
    )
    if not lost:
        shown = verification.shown(f"it lacks no declared row of `{parent.name}`")
        return shown if verification.counts(parent).rows else "its parent has no rows"
    message = f"The {node.label} should hold every `{parent.name}`, but lacks {lost:,} of them."
    data = {"subject": parent.name, "missing": lost, "parent": parent.id, "first_model": node.id}
    data |= _size(verification, parent, lost)
    finding = Finding(
        "parent_lost",
        "error",
        message,
        f"Select from `{parent.name}`, and left join the rest.",
        data=data,
        **verification.project.locate(node),
    )
    outline = verification.outline(node)
    for block, join in outline.joins if outline else ():
        if join.kind == "inner" and (counts := verification.join_counts(node, block, join)) and counts.unmatched:
            fix = f"The inner join to `{join.input.label}` drops {counts.unmatched:,} rows. A left join would not."
            return verification.at(replace(finding, fix=fix), node, join.span[0])
    for block in reversed(outline.blocks) if outline else ():
        for term in block.filters["where"] if block.source else ():
            if outline and (
                dropped := verification.rows_in(node, block, []) - verification.rows_in(node, block, [term])
            ):
                fix = f"The filter `{' '.join(outline.text(term).split())}` drops {dropped:,} rows."
                return verification.at(replace(finding, fix=fix), node, term[0])
    return finding


def _unit(verification: Verification, node: Node, name: str, unit: str) -> Verdict:
    if rows := verification.failures("unit_range", node, column_name=verification.quoted(node, name), unit=unit):
        message = (
            f"In the {node.label}, `{name}` is declared a {unit}, but {rows:,} values are outside {_RANGES[unit]}."
        )
        where = verification.project.locate(node, name)
        data = {"subject": name.lower(), "rows": rows, "unit": unit, "first_model": node.id}
        data |= _size(verification, node, rows)
        return Finding(
            "unit_out_of_range",
            "error",
            message,
            "Look for a missing or an extra factor.",
            column=name,
            data=data,
            **where,
        )
    filled = verification.counts(node).filled[name.lower()]
    return (
        verification.shown(f"none of {counted(filled, 'value')} is outside {_RANGES[unit]}")
        if filled
        else "it has no values"
    )


def _size(verification: Verification, node: Node, affected: int) -> dict[str, Any]:
    return {"affected": affected, "out_of": verification.counts(node).rows}
