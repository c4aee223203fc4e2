"""Verifies each join and filter of a model: rows multiplied, rows lost, keys that never match, and orphans."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, QueryError, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification
    from dbt_dex.rows.join_counts import JoinCounts
    from dbt_dex.sql.blocks import Block, Input, Join, Outline

_ACCEPT = "If that is meant, list `{}` under `accept` in the model's `dex` meta."


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    outline = verification.outline(node)
    if not outline or not verification.columns(node):
        return
    for block in outline.blocks:
        for join in block.joins:
            subject = f"{join.kind} join {join.input.label} in {block.name}"
            yield from verification.check(
                "join_coverage", node, subject, partial(_judge, verification, node, outline, block, join)
            )
        for column, offset in outline.sums(block):
            yield from _summed_from_above(verification, node, block, column, offset)
        for term in block.filters["where"]:
            if any(token.kind == "string" for token in outline.tokens_in(term)):
                judge = partial(_literal, verification, node, block, term)
                yield from verification.check("filters", node, " ".join(outline.text(term).split()), judge)
    if node.relation and any(block.filters["where"] for block in outline.blocks):
        yield from verification.check(
            "filters", node, "some rows are left", partial(_emptied, verification, node, outline)
        )


def _judge(verification: Verification, node: Node, outline: Outline, block: Block, join: Join) -> Finding | str | None:
    counts = verification.join_counts(node, block, join)
    if not counts:
        return "it has no condition between two tables"
    if not (counts.left and counts.right):
        return "one of its sides has no rows"
    the_join = f"In the {node.label}, the {join.kind} join to `{join.input.label}`"
    data = {
        "join": join.input.label,
        "left_rows": counts.left,
        "unmatched": counts.unmatched,
        "extra_rows": counts.extra,
        "first_model": node.id,
    }

    def found(code: str, message: str, fix: str, offset: int = join.span[0], proven: bool = False) -> Finding:
        advice = fix if proven else f"{fix} {_ACCEPT.format(code)}"
        return verification.at(
            Finding(code, "error" if proven else "warning", message, advice, data=data), node, offset
        )

    on_the_right = [term for term in block.filters["where"] if outline.mentions(term, join.input.alias)]
    if any(re.search(r"\bis null\b", " ".join(outline.words(term))) for term in on_the_right):
        return "it looks for rows with no match"
    if not counts.pairs:
        message = f"{the_join} never matches: none of {counts.left:,} rows finds one of {counts.right:,}."
        return found("join_zero_overlap", message, "Check that both sides hold the same key, in the same form.")
    if counts.extra and counts.on_equality and (harm := _harm(verification, node, outline, block, join, counts)):
        message = f"{the_join} turns {counts.left:,} rows into {counts.left + counts.extra:,}, {harm[0]}."
        fix = f"Reduce `{join.input.label}` to one row for each key first, or join on its whole key."
        return found("row_fanout", message, fix, proven=harm[1])
    if not counts.unmatched or verification.declared(node).get("population"):
        return None
    lost = f"{counts.unmatched:,} of {counts.left:,} rows, which have no match"
    null_rejecting = [
        term for term in on_the_right if not {"or", "coalesce", "is", "ifnull", "nvl"} & set(outline.words(term))
    ]
    if join.kind == "left" and null_rejecting:
        message = f"In the {node.label}, a filter on `{join.input.label}` undoes the left join and drops {lost}."
        return found("row_loss", message, "Move the condition into the join's `on`.", null_rejecting[0][0])
    filtered, grouped = _shape(verification, node, outline, join.input)
    if join.kind == "inner" and not filtered and counts.on_equality:
        return found("row_loss", f"{the_join} drops {lost}.", "A left join would keep them.")
    many_to_one = (
        not counts.extra
        and counts.left_keys is not None
        and counts.left_keys < counts.left - counts.unmatched + counts.orphans
    )
    if join.kind == "left" and counts.orphans and many_to_one and not (filtered or grouped) and len(join.terms) == 1:
        message = (
            f"{the_join} leaves {counts.orphans:,} of {counts.left:,} rows with"
            f" a key that `{join.input.label}` does not have."
        )
        return found("join_orphans", message, "Look for rows that are missing there.")
    return None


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

    def judge(above: Node, block: Block, join: Join) -> Finding | None:
        counts = verification.join_counts(above, block, join)
        if not (counts and counts.extra and counts.on_equality):
            return None
        message = (
            f"The {node.label} sums `{column}`, which `{above.name}` repeats: its {join.kind} join to"
            f" `{join.input.label}` turns {counts.left:,} rows into {counts.left + counts.extra:,}."
        )
        fix = f"Sum it from a model in which each value stands once. {_ACCEPT.format('row_fanout')}"
        data = {"join": join.input.label, "left_rows": counts.left, "extra_rows": counts.extra}
        finding = Finding("row_fanout", "warning", message, fix, data=data | {"first_model": above.id})
        return verification.at(finding, node, at)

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
    outline = verification.outline(node)
    assert outline
    select = block.within(f"select {columns} {outline.text((block.clauses['from'][0], join.span[0]))}")
    try:
        return {column.name.lower() for column in verification.database.describe(verification.runnable(select, node))}
    except QueryError:
        return set()


def _shape(verification: Verification, node: Node, outline: Outline, found: Input, depth: int = 0) -> tuple[bool, bool]:
    """Whether an input is filtered, and whether it is grouped, on its way from the sources. Then gaps are expected."""
    if query := outline.behind(found):
        blocks = query.blocks
    else:
        parent = verification.parent_named(node, found.name)
        if not parent or parent.kind != "model" or not (theirs := verification.outline(parent)):
            return not parent, False
        node, outline, blocks = parent, theirs, theirs.final.blocks
    filtered = not blocks or depth > 30 or any(terms for block in blocks for terms in block.filters.values())
    grouped = any(outline.text(block.clauses["group"]) or outline.text(block.distinct) for block in blocks)
    inner = (
        []
        if filtered
        else [_shape(verification, node, outline, block.source, depth + 1) for block in blocks if block.source]
    )
    return filtered or any(shape[0] for shape in inner), grouped or any(shape[1] for shape in inner)


def _literal(verification: Verification, node: Node, block: Block, term: tuple[int, int]) -> Finding | None:
    # A value that has not arrived yet is no fault, so here only a near miss counts.
    return next((found for found in verification.unmatched_literals(node, block, term) if found.data["nearest"]), None)


def _emptied(verification: Verification, node: Node, outline: Outline) -> Finding | str | None:
    if verification.counts(node).rows:
        return None
    for block in outline.blocks:
        terms = block.filters["where"]
        rows = verification.rows_in(node, block, []) if terms and block.source else 0
        for count in range(1, len(terms) + 1) if rows else ():
            # `where false` is how a model is made empty on purpose.
            reads_a_column = any(
                token.kind != "other" and token.key != "false" for token in outline.tokens_in(terms[count - 1])
            )
            if reads_a_column and not verification.rows_in(node, block, terms[:count]):
                text = " ".join(outline.text(terms[count - 1]).split())
                message = f"The {node.label} is empty: `{text}` leaves none of {rows:,} rows."
                finding = Finding(
                    "row_loss", "warning", message, _ACCEPT.format("row_loss"), data={"first_model": node.id}
                )
                return verification.at(finding, node, terms[count - 1][0])
    return "its inputs have no rows"
