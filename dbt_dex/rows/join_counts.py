"""Measures one join of a model as it is written: how many rows go in, find a match, and come out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from dbt_dex.sql.blocks import Block, Join, Outline
from dbt_dex.sql.splices import Span
from dbt_dex.sql.tokens import Token

MEASURED_KINDS = ("inner", "left", "right", "full")
_DEPTH = {"(": 1, "[": 1, "case": 1, ")": -1, "]": -1, "end": -1}
Scan = Callable[[str], Sequence[Any]]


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
    extra: int
    """The rows that the join adds by matching one row more than once."""


@dataclass(frozen=True)
class Equality:
    left: Span
    right: Span
    """The joined table's side. For a column of `using`, both are its name."""


@dataclass(frozen=True)
class Narrowing:
    """The terms of a select's `where` that can be judged at one of its joins, by the side that they read."""

    left: Sequence[str] = ()
    right: Sequence[str] = ()
    both: Sequence[str] = ()


def is_using(outline: Outline, join: Join) -> bool:
    return outline.words(join.condition)[:1] == ("using",)


def joined_alias(join: Join) -> str:
    """Empty for a function, a sample or a pivot, which cannot be given one."""
    return join.input.alias or ("dex_joined" if join.input.query else "")


def left_side(outline: Outline, block: Block, join: Join) -> str:
    """The `from` clause, up to a join."""
    return outline.text((block.clauses["from"][0], join.span[0])) + "\n"


def where(terms: Sequence[str]) -> str:
    return f"\nwhere {_all_of(terms)}" if terms else ""


def conjuncts(outline: Outline, join: Join) -> list[Span]:
    """What a join's condition joins with `and`, also inside brackets."""
    return [part for term in join.terms for part in _conjuncts(outline.tokens_in(term))]


def equalities(outline: Outline, join: Join, reads_joined: Callable[[Span], bool]) -> list[Equality]:
    """Each `a = b` in a join's condition of which one side reads the joined table, and the other a table before it."""
    if is_using(outline, join):
        return [Equality(term, term) for term in join.terms]
    found = []
    for term in conjuncts(outline, join):
        outermost = _outermost(outline.tokens_in(term))
        signs = [token for token in outermost if token.key in ("=", "==", "or")]
        if len(signs) != 1 or signs[0].key == "or":
            continue
        sides = [(term[0], signs[0].start), (signs[0].end, term[1])]
        left = [side for side in sides if not reads_joined(side)]
        if len(left) == 1 and names_in(outline, left[0]):
            found.append(Equality(left[0], sides[1 - sides.index(left[0])]))
    return found


def names_in(outline: Outline, span: Span) -> list[str]:
    """The words of an expression, without its literals."""
    named = (token for token in outline.tokens_in(span) if token.kind in ("word", "quoted"))
    return [token.text.lower() for token in named if token.key not in ("true", "false", "null")]


def measure_join(
    outline: Outline, block: Block, join: Join, keys: Sequence[Equality], narrowing: Narrowing, scan: Scan
) -> JoinCounts:
    left, right, alias = left_side(outline, block, join), outline.text(join.input.body), joined_alias(join)
    written = [outline.text(key.left).strip() for key in keys]
    filled = " and ".join(f"({key}\n) is not null" for key in written) or "1 = 1"
    distinct = f"count(distinct {written[0]}\n)" if len(written) == 1 else "-1"
    # A mark, not a null key, tells a match: ClickHouse fills an unmatched side with zeros.
    hit = f"{alias}.dex_hit = 1"

    def joined(right_terms: Sequence[str] = (), more_terms: Sequence[str] = ()) -> str:
        marked = f"(select *, 1 as dex_hit from {right} as {alias}{where(right_terms)}) as {alias}"
        condition = outline.text(join.condition)
        if more_terms and not is_using(outline, join):
            condition = f"on {_all_of([*map(outline.text, join.terms), *more_terms])}"
        return f"{left}left join {marked} {condition}{where(narrowing.left)}"

    parts = (
        f"select count(*) as left_rows, {distinct} as left_keys {left}{where(narrowing.left)}",
        f"select count(*) as right_rows from {right} as dex_right",
        f"select count(*) as out_rows, sum(case when {hit} then 1 else 0 end) as pairs,"
        f" sum(case when {hit} then 0 when {filled} then 1 else 0 end) as orphans {joined()}",
    )
    together = " cross join ".join(f"({part}) as dex_part_{at}" for at, part in enumerate(parts))
    row = scan(f"select left_rows, left_keys, right_rows, out_rows, pairs, orphans from {together}")
    left_rows, left_keys, right_rows, out, pairs, orphans = (int(value or 0) for value in row)
    extra = out - left_rows
    if extra and (narrowing.right or narrowing.both):  # The `where` may keep one match of each.
        extra = int(scan(f"select count(*) as n {joined(narrowing.right, narrowing.both)}")[0]) - left_rows
    return JoinCounts(
        left_rows, right_rows, pairs, out - pairs, orphans, None if left_keys < 0 else left_keys, bool(keys), extra
    )


def _all_of(terms: Sequence[str]) -> str:
    return " and ".join(f"({term})" for term in terms)


def _outermost(tokens: Sequence[Token]) -> list[Token]:
    found, depth = [], 0
    for before, token in pairwise([tokens[0], *tokens]):
        step = 0 if before.key == "." else _DEPTH.get(token.key, 0)
        found += [] if depth or step else [token]
        depth += step
    return found


def _conjuncts(tokens: Sequence[Token]) -> Iterator[Span]:
    if not tokens:
        return
    outermost = _outermost(tokens)
    keys = {token.key for token in outermost}
    if not outermost and tokens[0].key == "(":
        yield from _conjuncts(tokens[1:-1])
    elif "and" in keys and not keys & {"or", "between"}:
        cuts = [-1, *(tokens.index(token) for token in outermost if token.key == "and"), len(tokens)]
        yield from (part for first, last in pairwise(cuts) for part in _conjuncts(tokens[first + 1 : last]))
    else:
        yield tokens[0].start, tokens[-1].end
