"""Verifies each join and filter of a model: rows multiplied, rows lost, keys that never match, and orphans."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import permutations
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, counted, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification
    from dbt_dex.rows.join_counts import JoinCounts
    from dbt_dex.sql.blocks import Block, Input, Join, Outline
    from dbt_dex.verify.joining import Joining
    from dbt_dex.verify.verification import Verdict

_NEAR_MISS = 0.75


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    outline = verification.outline(node)
    if not outline or not verification.columns(node):
        return
    for block in outline.blocks:
        for join in block.joins:
            joining = verification.joining(node, block, join)
            yield from verification.check(
                "join_coverage", node, joining.subject, partial(_judge, verification, joining)
            )
        for column, offset in outline.sums(block):
            yield from _summed_from_above(verification, node, block, column, offset)
        for term in block.filters["where"]:
            if any(token.kind == "string" for token in outline.tokens_in(term)):
                judge = partial(_literal, verification, node, block, term)
                yield from verification.check("filters", node, " ".join(outline.text(term).split()), judge)
    if node.relation:
        yield from verification.check("filters", node, "some rows are left", partial(_emptied, verification, node))


def _judge(verification: Verification, joining: Joining) -> Verdict:
    node, block, join = joining.selects.node, joining.block, joining.join
    counts = verification.join_counts(node, block, join)
    if not counts:
        return "it does not join two tables on a condition"
    if not (counts.left and counts.right):
        return "one of its sides has no rows"
    if joining.seeks_no_match():
        return "it looks for rows with no match"
    if not counts.pairs:
        return verification.causes.of_no_match(joining, counts)
    outline, matched = joining.selects.outline, counts.left - counts.unmatched
    if counts.extra and counts.on_equality and (harm := _harm(verification, node, outline, block, join, counts)):
        message = f"{joining.described} turns {counts.left:,} rows into {counts.left + counts.extra:,}, {harm[0]}."
        fix = f"Reduce `{joining.label}` to one row for each key first, or join on its whole key."
        finding = _found(joining, counts, "row_fanout", counts.extra, message, fix)
        return replace(finding, severity="error") if harm[1] else finding
    if counts.unmatched and (verdict := _judge_unmatched(verification, joining, counts)):
        return verdict
    repeated = f"adds {counts.extra:,} with no sign of harm" if counts.extra else "none twice"
    return verification.shown(f"it matches {matched:,} of {counted(counts.left, 'row')}, and {repeated}")


def _judge_unmatched(verification: Verification, joining: Joining, counts: JoinCounts) -> Finding | str | None:
    selects, join = joining.selects, joining.join
    lost = f"{counts.unmatched:,} of {counts.left:,} rows, which have no match"
    drops = join.kind in ("inner", "right")
    undoing = [
        term
        for term in joining.filters_on_joined()
        if join.kind == "left"
        and not {"or", "coalesce", "is", "ifnull", "nvl", "case"} & set(selects.outline.words(term))
        and joining.is_undone_by(term)
    ]
    if verification.declared(selects.node).get("population"):
        return f"it drops {lost}; the declared population is checked instead" if drops or undoing else None
    if undoing:
        message = f"In the {joining.owner.label}, a filter on `{joining.label}` undoes the left join and drops {lost}."
        fix = "Move the condition into the join's `on`."
        return selects.place(_found(joining, counts, "row_loss", counts.unmatched, message, fix), undoing[0][0])
    filtered, grouped = _shape(verification, selects.node, join.input)
    if drops:
        if filtered or join.kind == "right" or not counts.on_equality or joining.picks_from_joined():
            return f"it drops {lost}, and looks meant as a filter"
        later = joining.block.joins
        filtering = [other.span for other in later if _shape(verification, selects.node, other.input)[0]]
        if not joining.left_join_would_keep_rows(filtering):
            return f"it drops {lost}, and a later filter would drop them too"
        message = f"{joining.described} drops {lost}."
        fix = (
            f"A left join would keep them. If that is meant: dbt-dex maintain verify --accept {selects.node.bare_name}"
        )
        return _found(joining, counts, "row_loss", counts.unmatched, message, fix)
    many_to_one = (
        not counts.extra
        and counts.left_keys is not None
        and counts.left_keys < counts.left - counts.unmatched + counts.orphans
    )
    whole = not (filtered or grouped) and joining.only_compares_keys()
    if join.kind == "left" and counts.orphans and many_to_one and whole:
        message = (
            f"{joining.described} leaves {counts.orphans:,} of {counts.left:,} rows with"
            f" a key that `{joining.label}` does not have."
        )
        return _found(joining, counts, "join_orphans", counts.orphans, message, "Look for rows that are missing there.")
    return None


def _found(joining: Joining, counts: JoinCounts, code: str, affected: int, message: str, fix: str) -> Finding:
    data = joining.facts(counts) | {"affected": affected, "out_of": counts.left}
    return joining.selects.place(Finding(code, "warning", message, fix, data=data), joining.join.span[0])


def _harm(
    verification: Verification, node: Node, outline: Outline, block: Block, join: Join, counts: JoinCounts
) -> tuple[str, bool] | None:
    """What a one-to-many join damages, and whether that is proven. Such a join is often intended."""
    earlier = [block.source, *(other.input for other in block.joins[: block.joins.index(join)])]
    listed = " ".join(outline.words(block.clauses["select"]))
    for name in (found.alias.strip('"`').lower() for found in earlier if found and found.alias):
        if summed := re.search(
            rf"\b(?:sum|avg) \( (?:coalesce \( )?\"?{re.escape(name)}\"? \. (\S+) (?:, \S+ \) )?\)(?! over)", listed
        ):
            return f"so `{name}.{summed[1]}` is counted more than once", False
    if later_sum := _summed_later(verification, node, outline, block, join):
        return f"so `{later_sum}` is counted more than once", False
    keys, declared = verification.keys(node) if node.relation else ([], False)
    if broken := next((key for key in keys if verification.repeats(node, key)), None):
        return f"which repeats {', '.join(f'`{name}`' for name in broken.columns)}", declared and broken.binds
    later = [other for other in outline.blocks if other.clauses["select"] >= block.clauses["select"]]
    merged = any(
        outline.text(other.clauses["group"]) or outline.text(other.distinct) or other.filters["qualify"]
        for other in later
    )
    if keys or merged or not node.relation or verification.counts(node).rows <= counts.left:
        return None
    identifiers = [
        column.name.lower()
        for column in verification.columns(node) or ()
        if re.search(r"(?i)(^|_)(id|key)$", column.name)
    ]
    if identifiers and all(verification.repeats(node, name) for name in identifiers):
        return "and no id column identifies the result", False
    return None


def _summed_later(verification: Verification, node: Node, outline: Outline, block: Block, join: Join) -> str | None:
    """A column of the join's left side that a select further on adds up, row for row."""
    for reader in outline.blocks:
        for column, _ in outline.sums(reader):
            for step in verification.trail(node, reader, column):
                if step.block is block and _left_of(verification, node, block, join, step.column):
                    return column
    return None


def _summed_from_above(verification: Verification, node: Node, reader: Block, column: str, at: int) -> list[Finding]:
    """Finds a sum of values that a join upstream repeated. The model that sums them is at fault."""

    def judge(above: Node, block: Block, join: Join) -> Verdict:
        joining, counts = verification.joining(above, block, join), verification.join_counts(above, block, join)
        if not (counts and counts.on_equality):
            return "the join compares no keys"
        if not counts.extra:
            return verification.shown(f"the join repeats none of {counted(counts.left, 'row')}")
        message = (
            f"The {node.label} sums `{column}`, which `{joining.owner.name}` repeats: its {join.kind} join to"
            f" `{joining.label}` turns {counts.left:,} rows into {counts.left + counts.extra:,}."
        )
        fix = "Sum it from a model in which each value stands once."
        finding = _found(joining, counts, "row_fanout", counts.extra, message, fix)
        about = {"subject": f"sum of {column.lower()}", "cause": f"{joining.owner.id} {joining.subject}"}
        return verification.at(replace(finding, column=column, data=finding.data | about), node, at)

    for step in (step for step in verification.trail(node, reader, column) if step.node is not node):
        for join in (join for join in step.block.joins if join.terms):
            if not _left_of(verification, step.node, step.block, join, step.column):
                continue
            # A filter on anything but the left side may leave one row of each.
            theirs = {each.name.lower() for each in verification.columns(step.node) or ()} & step.filtered_by
            if theirs and theirs - _left_of(verification, step.node, step.block, join, "*"):
                continue
            subject = f"sum({column}) over the {join.kind} join to {join.input.label} in {step.node.name}"
            if found := verification.check("join_coverage", node, subject, partial(judge, step.node, step.block, join)):
                return found
    return []


def _left_of(verification: Verification, node: Node, block: Block, join: Join, columns: str) -> set[str]:
    """The names of these columns, if what stands before a join has them."""
    selects = verification.selects(node)
    assert selects
    left = selects.outline.text((block.clauses["from"][0], join.span[0]))
    return {name.lower() for name in selects.names(block, f"select {columns} {left}")}


def _shape(verification: Verification, node: Node, found: Input, depth: int = 0) -> tuple[bool, bool]:
    """Whether an input is filtered, and whether it is grouped, on its way from the sources. Then gaps are expected."""
    selects = verification.selects(node)
    assert selects
    outline = selects.outline
    if query := selects.behind(found):
        blocks = query.blocks
    else:
        parent = verification.parent_named(node, found.name)
        if not parent or parent.kind != "model" or not (theirs := verification.outline(parent)):
            return not parent, False
        node, outline, blocks = parent, theirs, theirs.final.blocks
    filtered = not blocks or depth > 30 or any(terms for block in blocks for terms in block.filters.values())
    grouped = any(outline.text(block.clauses["group"]) or outline.text(block.distinct) for block in blocks)
    inner = [] if filtered else [_shape(verification, node, b.source, depth + 1) for b in blocks if b.source]
    return filtered or any(shape[0] for shape in inner), grouped or any(shape[1] for shape in inner)


def _literal(verification: Verification, node: Node, block: Block, term: tuple[int, int]) -> Verdict:
    # A value that has not arrived yet is no fault, so here only a near miss counts.
    for found in verification.unmatched_literals(node, block, term):
        written, nearest = (str(found.data[key] or "").strip().lower() for key in ("literal", "nearest"))
        opposites = any(prefix + a == b for prefix in ("in", "un", "non") for a, b in permutations((written, nearest)))
        if nearest and not opposites and SequenceMatcher(None, written, nearest).ratio() >= _NEAR_MISS:
            return found
    return verification.shown("it compares no column with a near miss of one of its values")


def _emptied(verification: Verification, node: Node) -> Verdict:
    if rows := verification.counts(node).rows:
        return verification.shown(f"it has {counted(rows, 'row')}")
    cause = verification.causes.of_no_rows(node)
    return verification.following(cause, node, "no_rows") if isinstance(cause, Finding) else cause
