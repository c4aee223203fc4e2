"""Measures one join of a model as it is written: how many rows go in, find a match, and come out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dbt_dex.sql.blocks import Block, Join, Outline


@dataclass(frozen=True)
class JoinCounts:
    left: int
    right: int
    pairs: int
    unmatched: int
    """Rows of the left side that find nothing."""
    orphans: int
    """Those of them whose key is filled."""
    left_keys: int | None
    """The distinct values of the left side's key, where it is one column."""
    on_equality: bool

    @property
    def extra(self) -> int:
        """The rows that the join adds by matching one row more than once."""
        return self.pairs + self.unmatched - self.left


def left_key(outline: Outline, join: Join) -> list[str]:
    """The left side of each `a = b` in a join's condition, where the other side is plainly the joined table's."""
    if outline.words(join.condition)[:1] == ("using",):
        return [outline.text(term) for term in join.terms]
    found = []
    for term in join.terms:
        equals = [token for token in outline.tokens_in(term) if token.key == "="]
        sides = [(term[0], equals[0].start), (equals[0].end, term[1])] if len(equals) == 1 else []
        left = [side for side in sides if not outline.mentions(side, join.input.alias)]
        if len(left) == 1 and any(token.kind in ("word", "quoted") for token in outline.tokens_in(left[0])):
            found.append(outline.text(left[0]).strip())
    return found


def measure_join(outline: Outline, block: Block, join: Join, run: Callable[[str], Sequence[Any]]) -> JoinCounts | None:
    joined = join.input
    if join.kind not in ("inner", "left", "right", "full") or not join.terms or not joined.alias:
        return None
    left, right = outline.text((block.clauses["from"][0], join.span[0])), outline.text(joined.body)
    keys = left_key(outline, join)
    filled = " and ".join(f"({key}) is not null" for key in keys) or "1 = 1"
    distinct = f"count(distinct {keys[0]})" if len(keys) == 1 else "-1"
    # A mark, not a null key, tells a match: ClickHouse fills an unmatched side with zeros.
    hit = f"{joined.alias}.dex_hit = 1"
    marked = f"(select *, 1 as dex_hit from {right} as dex_right) as {joined.alias}"
    parts = (
        f"select count(*) as left_rows, {distinct} as left_keys {left}\n",
        f"select count(*) as right_rows from {right} as dex_right",
        f"select count(*) as out_rows, sum(case when {hit} then 1 else 0 end) as pairs,"
        f" sum(case when {hit} then 0 when {filled} then 1 else 0 end) as orphans"
        f" {left}\nleft join {marked} {outline.text(join.condition)}",
    )
    together = " cross join ".join(f"({part}) as dex_part_{at}" for at, part in enumerate(parts))
    row = run(block.within(f"select left_rows, left_keys, right_rows, out_rows, pairs, orphans from {together}"))
    left_rows, left_keys, right_rows, out, pairs, orphans = (int(value or 0) for value in row)
    return JoinCounts(
        left_rows, right_rows, pairs, out - pairs, orphans, None if left_keys < 0 else left_keys, bool(keys)
    )
