"""A select cut into its parts, by position: CTEs, inputs, joins, filters and grouping.

Parts are spans of the original text, so a query made from them means exactly what the author wrote, in any dialect.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from dbt_dex.sql.effects import Name
from dbt_dex.sql.splices import Span
from dbt_dex.sql.tokens import Token, Unreadable, dotted_name, peek, tokenize

FILTERS = ("where", "having", "qualify")
FINAL = "the final select"
_CLAUSES = ("select", "from", "where", "group", "having", "window", "qualify", "order", "limit")
_JOIN_WORDS = frozenset(
    "natural left right full inner outer cross semi anti asof positional any all global array".split()
)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "case": "end"}


@dataclass
class Input:
    span: Span
    """With its alias."""
    body: Span
    alias: str
    """As written; empty for a subquery that has none."""
    name: Name = ()
    """Set for a table or a CTE."""
    query: Query | None = None
    """Set for a subquery."""

    @property
    def label(self) -> str:
        return self.name[-1] if self.name else self.alias.lower() or "a subquery"


@dataclass
class Join:
    span: Span
    words: Span
    kind: str
    """inner, left, right, full, cross, or the words of a rarer one."""
    input: Input
    condition: Span
    """With its `on` or `using`; empty if there is none."""
    terms: list[Span]
    """The conditions that `on` joins with `and`, or the columns of `using`."""


@dataclass
class Block:
    """One select, without its CTEs."""

    name: str
    scopes: list[str]
    """The `with` clauses that it can see, outermost first."""
    clauses: dict[str, Span]
    """Each with its keyword. An absent clause is an empty span where it would go."""
    distinct: Span
    items: list[Span]
    group_keys: list[Span]
    source: Input | None = None
    joins: list[Join] = field(default_factory=list)
    filters: dict[str, list[Span]] = field(default_factory=dict)

    def within(self, sql: str) -> str:
        """Wrap a select so that it can read the same CTEs as this block."""
        for scope in reversed(self.scopes):
            sql = f"{scope}\nselect * from ({sql}\n) as dex_block"
        return sql


@dataclass
class Query:
    """A CTE's body, a subquery or the whole: one block, or several joined by set operators."""

    name: str
    span: Span
    blocks: list[Block] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)


class Outline:
    """Raises `tokens.Unreadable`. Anything else that is not understood is left whole, inside a span."""

    def __init__(self, sql: str, dialect: str | None) -> None:
        self.sql, self._dialect = sql, dialect
        self.tokens = tokenize(sql, dialect)
        self._keys = [token.key for token in self.tokens]
        self._closer = self._pair_brackets()
        self.queries: dict[str, Query] = {}
        self.ctes: dict[str, Span] = {}
        """The outermost CTEs' definitions, by name."""
        try:
            self.final = self._query(0, len(self.tokens), FINAL, [], top=True)
        except RecursionError:
            raise Unreadable("it is nested too deeply") from None

    @property
    def blocks(self) -> list[Block]:
        return sorted(
            (block for query in self.queries.values() for block in query.blocks), key=lambda b: b.clauses["select"]
        )

    @property
    def joins(self) -> list[tuple[Block, Join]]:
        return [(block, join) for block in self.blocks for join in block.joins]

    def text(self, span: Span) -> str:
        return self.sql[span[0] : span[1]]

    def words(self, span: Span) -> tuple[str, ...]:
        """A span's tokens, ignoring spacing, comments and letter case."""
        return tuple(token.key or self.text((token.start, token.end)) for token in self.tokens_in(span))

    def tokens_in(self, span: Span) -> list[Token]:
        first = bisect_left(self.tokens, span[0], key=lambda token: token.start)
        return self.tokens[first : bisect_left(self.tokens, span[1], key=lambda token: token.start)]

    def grouping(self, block: Block) -> list[Span]:
        """What a block's rows are distinct by.

        `distinct`, `all` and numbers take their meaning from the select list.
        """
        keys = [self.words(key) for key in block.group_keys]
        if self.words(block.distinct) == ("distinct",) or keys == [("all",)]:
            return block.items
        numbers = [int(key[0]) if len(key) == 1 and key[0].isdigit() else 0 for key in keys]
        return [
            block.items[n - 1] if 0 < n <= len(block.items) else key
            for n, key in zip(numbers, block.group_keys, strict=True)
        ]

    def mentions(self, span: Span, alias: str) -> bool:
        """Whether a span names a column of the table with that alias."""
        name = alias.strip('"`').lower()
        return any(token.text.lower() == name and after.key == "." for token, after in pairwise(self.tokens_in(span)))

    def behind(self, found: Input) -> Query | None:
        """The subquery or CTE that an input reads."""
        return found.query or (self.queries.get(found.name[0]) if len(found.name) == 1 else None)

    def sums(self, block: Block) -> Iterator[tuple[str, int]]:
        """The column, as written, and the offset of each `sum(column)` or `sum(coalesce(column, 0))` of a block.

        Windows are left out.
        """
        tokens = self.tokens_in(block.clauses["select"])
        keys = [token.key for token in tokens] + [""] * 12
        for at in (at for at, key in enumerate(keys) if key == "sum" and keys[at + 1] == "("):
            wrapped = keys[at + 2] in ("coalesce", "ifnull", "nvl") and keys[at + 3] == "("
            first = at + 2 + 2 * wrapped
            last = first + 2 * (keys[first + 1] == ".")
            ending = [",", "0", ")", ")"] if wrapped else [")"]
            *closing, after = keys[last + 1 : last + 2 + len(ending)]
            if closing == ending and after != "over" and tokens[last].kind in ("word", "quoted"):
                yield "".join(self.text((each.start, each.end)) for each in tokens[first : last + 1]), tokens[at].start

    def _pair_brackets(self) -> dict[int, int]:
        pairs, opened = {}, list[int]()
        for at, key in enumerate(self._keys):
            if key in _CLOSERS and self._is_keyword(at):
                opened.append(at)
            elif opened and key == _CLOSERS[self._keys[opened[-1]]] and (key != "end" or self._is_keyword(at)):
                pairs[opened.pop()] = at
        return pairs

    def _is_keyword(self, at: int) -> bool:
        return not self._keys[at].isalpha() or (self._key(at - 1) not in (".", "as") and self._key(at + 1) != ".")

    def _key(self, at: int) -> str:
        return peek(self.tokens, at).key

    def _outside_brackets(self, start: int, end: int) -> Iterator[int]:
        while start < end:
            yield start
            start = self._closer.get(start, start) + 1

    def _span(self, start: int, end: int) -> Span:
        if start < end:
            return self.tokens[start].start, self.tokens[end - 1].end
        return (self.tokens[start - 1].end,) * 2 if start else (0, 0)

    def _query(self, start: int, end: int, name: str, scopes: list[str], *, top: bool = False) -> Query:
        while self._closer.get(start) == end - 1 and self._key(start) == "(":
            start, end = start + 1, end - 1
        if self._key(start) == "with":
            start, scopes = self._with(start, end, scopes, top)
        while name in self.queries:
            name += "'"
        query = self.queries[name] = Query(name, self._span(start, end))
        cuts = [at for at in self._outside_brackets(start, end) if self._is_set_operator(at)]
        for number, stop in enumerate([*cuts, end], 1):
            branch = f"{name}, branch {number}" if cuts else name
            if self._key(start) == "(" and self._closer.get(start, end) < stop:
                self._query(start, self._closer[start] + 1, f"{branch} ", scopes)
            elif self._key(start) == "select":
                query.blocks.append(self._block(start, stop, branch, scopes))
            start = stop + 1
            while start < end and self._key(start) in ("all", "distinct", "by", "name"):
                start += 1
            query.operators += [" ".join(self._keys[stop:start])] if stop < end else []
        return query

    def _is_set_operator(self, at: int) -> bool:
        return self._key(at) in ("union", "intersect", "except", "minus") and self._key(at - 1) not in ("*", ".", "as")

    def _with(self, start: int, end: int, scopes: list[str], top: bool) -> tuple[int, list[str]]:
        recursive = self._key(start + 1) == "recursive"
        at, seen = start + 1 + recursive, list[str]()
        while True:
            opens = (i for i in self._outside_brackets(at, end) if self._key(i) == "(" and i in self._closer)
            body = next((i for i in opens if self._key(i - 1) in ("as", "materialized")), None)
            if body is None:
                return end, scopes
            name, close = self.tokens[at].text.lower(), self._closer[body]
            through = [self.text(self._span(start, close + 1))]
            self._query(body + 1, close, name, scopes + (through if recursive else seen))
            if top:
                self.ctes[name] = self._span(at, close + 1)
            at, seen = close + 2, through
            if self._key(close + 1) != ",":
                return close + 1, scopes + seen

    def _block(self, start: int, end: int, name: str, scopes: list[str]) -> Block:
        starts = {"select": start}
        for at in self._outside_brackets(start + 1, end):
            key = {"fetch": "limit", "offset": "limit"}.get(self._key(at), self._key(at))
            misleads = (key == "from" and self._key(at - 1) == "distinct") or (
                key in ("group", "order") and self._key(at + 1) != "by"
            )
            if (
                key in _CLAUSES
                and key not in starts
                and self._is_keyword(at)
                and not misleads
                and self._key(at - 1) != ","
            ):
                starts[key] = at
            elif key == "from" and key not in starts and self._key(at - 1) == ",":
                starts[key] = at  # After a trailing comma.
        ranges = {
            key: (at, min((other for other in starts.values() if other > at), default=end))
            for key, at in starts.items()
        }
        clauses, previous = {}, start
        for key in _CLAUSES:
            first, previous = ranges.get(key, (previous, previous))
            clauses[key] = self._span(first, previous)
        after_distinct = start + 1 + (self._key(start + 1) == "distinct")
        after_distinct = (
            self._closer.get(start + 3, start) + 1
            if self._keys[start + 1 : start + 3] == ["distinct", "on"]
            else after_distinct
        )
        group = self._terms(ranges["group"][0] + 2, ranges["group"][1], ",") if "group" in ranges else []
        items = self._terms(after_distinct, ranges["select"][1], ",")
        block = Block(name, scopes, clauses, self._span(start + 1, after_distinct), items, group)
        block.filters = {
            key: self._terms(ranges[key][0] + 1, ranges[key][1]) if key in ranges else [] for key in FILTERS
        }
        if "from" in ranges:
            self._from(ranges["from"][0] + 1, ranges["from"][1], block)
        return block

    def _terms(self, start: int, end: int, separator: str = "and") -> list[Span]:
        places = list(self._outside_brackets(start, end))
        cuts, between = [], False
        for at in places if separator == "," or all(self._key(at) != "or" for at in places) else ():
            if self._key(at) == separator and not between:
                cuts.append(at)
            between = self._key(at) == "between" or (between and self._key(at) != "and")
        return [self._span(first + 1, last) for first, last in pairwise([start - 1, *cuts, end]) if first + 1 < last]

    def _from(self, start: int, end: int, block: Block) -> None:
        cuts = []
        for at in self._outside_brackets(start, end):
            if self._key(at) in (",", "join"):
                first = at
                while self._key(at) == "join" and self._key(first - 1) in _JOIN_WORDS:
                    first -= 1
                cuts.append((first, at + 1))
        stops = [first for first, _ in cuts] + [end]
        block.source = self._input(start, stops[0], block)
        for (first, after), stop in zip(cuts, stops[1:], strict=True):
            on = next((at for at in self._outside_brackets(after, stop) if self._key(at) in ("on", "using")), stop)
            words = [key for key in self._keys[first:after] if key not in ("outer", "join")]
            kind = "cross" if words == [","] else " ".join(words) or "inner"
            using = self._key(on) == "using" and on < stop
            terms = self._terms(on + 2, stop - 1, ",") if using else self._terms(on + 1, stop) if on < stop else []
            joined = self._input(after, on, block)
            block.joins.append(
                Join(self._span(first, stop), self._span(first, after), kind, joined, self._span(on, stop), terms)
            )

    def _input(self, start: int, end: int, block: Block) -> Input:
        name, after = dotted_name(self.tokens, start, self._dialect)
        is_subquery = self._key(start) == "(" and start in self._closer
        after = self._closer[start] + 1 if is_subquery else after
        rest = self.tokens[after + (self._key(after) == "as") : end]
        if not (name or is_subquery) or len(rest) > 1:  # A function, a sample, a pivot.
            return Input(self._span(start, end), self._span(start, end), "")
        alias = (
            self.text((rest[0].start, rest[0].end))
            if rest
            else ""
            if is_subquery
            else self.text(self._span(after - 1, after))
        )
        query = (
            self._query(start, after, f"{alias.lower() or 'a subquery'} in {block.name}", block.scopes)
            if is_subquery
            else None
        )
        return Input(self._span(start, end), self._span(start, after), alias, name, query)


def with_limit(sql: str, rows: int, dialect: str | None) -> str:
    """Wrapping a select loses its order on some warehouses, so the limit goes on the select itself where it can."""
    last = Outline(sql, dialect).final.blocks[-1:]
    unlimited = last and last[0].clauses["limit"][0] == last[0].clauses["limit"][1]
    return (
        f"{sql}\nlimit {rows}"
        if unlimited and not sql.rstrip().endswith(")")
        else f"select * from ({sql}\n) as dex_rows limit {rows}"
    )
