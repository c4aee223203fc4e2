"""Generates mutants of a select for mutation testing. Each is one splice, so the rest of the SQL is unchanged."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dbt_dex.sql.tokens import Token, dotted_name, peek, tokenize

_COMPARISONS = {"=": "<>", "<>": "=", "!=": "=", "<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_JOINS = {"left": "inner", "right": "inner", "full": "left", "inner": "left"}
_AGGREGATES = {"sum": "max", "avg": "max", "min": "max", "max": "min"}
_FILTERS = ("where", "having", "qualify")
_CLAUSES = frozenset(
    "select from join on using where group having qualify window order partition limit offset union except intersect "
    "settings fetch".split()
)
_JOIN_WORDS = frozenset("left right inner full cross natural asof semi anti positional array".split())
_BEFORE_A_VALUE = frozenset(("=", "<>", "!=", "then", "else", "like", "ilike"))
_WITH_A_SIZE = re.compile(r"decimal|numeric|number|n?varchar|char|character|varying|time\w*|datetime\w*|fixedstring")


@dataclass(frozen=True)
class Mutant:
    operator: str
    start: int
    end: int
    text: str
    shown: tuple[int, int]
    """The piece of the SQL by which a person knows the place."""
    site: tuple[object, ...] = ()
    """The same for this fault in another rendering of the model, where its inputs have other names."""

    def apply(self, sql: str) -> str:
        return sql[: self.start] + self.text + sql[self.end :]

    def before_and_after(self, sql: str) -> tuple[str, str]:
        first, last = self.shown
        after = sql[first : self.start] + self.text + sql[self.end : last]
        return " ".join(sql[first:last].split()), " ".join(after.split())


class _Fault(NamedTuple):
    """By positions of tokens, the last included."""

    operator: str
    first: int
    last: int
    text: str
    shown: tuple[int, int]


@dataclass
class _Bracket:
    clause: str = ""
    opened_by: str = ""
    cte: str = ""


@dataclass
class _Text:
    sql: str
    tokens: Sequence[Token]
    closes: dict[int, int] = field(default_factory=dict)
    """Each bracket's partner, both ways."""

    def key(self, at: int) -> str:
        return peek(self.tokens, at).key

    def operand(self, at: int, step: int) -> int:
        """The far end of the name, call or literal that starts, or ends, at a position."""
        if not 0 <= at < len(self.tokens):
            return at - step
        at = self.closes.get(at, at) if self.key(at) == ("(" if step > 0 else ")") else at
        if step < 0 and self.key(at) == "(" and peek(self.tokens, at - 1).end == self.tokens[at].start:
            at -= 1
        while self.key(at + step) == "." and 0 <= at + 2 * step < len(self.tokens):
            at += 2 * step
        return self.closes.get(at + 1, at) if step > 0 and self.key(at + 1) == "(" else at

    def is_name(self, first: int, last: int) -> bool:
        named = self.tokens[first].kind in ("word", "quoted") and self.key(first) not in ("true", "false")
        return named and dotted_name(self.tokens, first)[1] == last + 1


def mutants(sql: str, dialect: str | None) -> list[Mutant]:
    """Faults that could make a query explode are left out: in the equality of a join, and inside a recursion."""
    text = _Text(sql, tokenize(sql, dialect))
    opened = []
    for at, token in enumerate(text.tokens):
        if token.key == "(":
            opened.append(at)
        elif token.key == ")" and opened:
            text.closes[opened[-1]], text.closes[at] = at, opened[-1]
            opened.pop()
    brackets, found, seen, at = [_Bracket()], [], Counter[tuple[object, ...]](), 0
    while at < len(text.tokens):
        key, here = ("" if text.key(at - 1) == "." else text.key(at)), brackets[-1]
        if key == "(":
            name = _cte_opened_at(text, at)
            inside = text.tokens[at : text.closes.get(at, at)]
            recurs = name and any(token.text.lower() == name for token in inside)
            if recurs and any(token.key == "recursive" for token in text.tokens[:at]):
                at += len(inside) + 1
                continue
            brackets.append(_Bracket("on" if here.clause == "on" else "", text.key(at - 1), here.cte or name))
        elif key == ")" and len(brackets) > 1:
            brackets.pop()
        elif key in _CLAUSES and text.key(at - 1) != "distinct":
            here.clause = key
        for fault in _faults(text, at, here) if key or text.tokens[at].kind == "string" else ():
            site = (here.cte, fault.operator, text.tokens[fault.first].text.lower(), text.key(fault.first + 1))
            seen[site] += 1
            shown = text.tokens[fault.shown[0]].start, text.tokens[fault.shown[1]].end
            start, end = text.tokens[fault.first].start, text.tokens[fault.last].end
            found.append(Mutant(fault.operator, start, end, fault.text, shown, (*site, seen[site])))
        at += 1
    return found


def _cte_opened_at(text: _Text, at: int) -> str:
    at -= 1 + (text.key(at - 1) == "materialized") + (text.key(at - 2) == "not")
    if text.key(at) != "as":
        return ""
    return peek(text.tokens, text.closes.get(at - 1, at) - 1).text.lower()


def _faults(text: _Text, at: int, here: _Bracket) -> Iterator[_Fault]:
    key, before, after = text.key(at), text.key(at - 1), text.key(at + 1)
    left, right = text.operand(at - 1, -1), text.operand(at + 1, 1)
    if key in _COMPARISONS and left < at < right:
        two_columns = text.is_name(left, at - 1) and text.is_name(at + 1, right)
        literal = any(_is_literal(text.tokens[side]) for side in (at - 1, at + 1))
        if not (key == "=" and not literal and (here.clause == "on" or (two_columns and here.clause == "where"))):
            yield _Fault("comparison", at, at, _COMPARISONS[key], (left, right))
    elif key == "is" and (text.key(at + 2) if after == "not" else after) == "null":
        last = at + (after == "not")
        yield _Fault("comparison", at, last, "is" if after == "not" else "is not", (left, last + 1))
    elif key in ("in", "like", "ilike", "between") and right > at:
        first = at - (before == "not")
        shown = text.operand(first - 1, -1), right if text.key(at + 2) not in ("select", "with") else at
        yield _Fault("comparison", first, at, key if before == "not" else f"not {key}", shown)
    elif key == "join":
        first = at - 1 - (before == "outer")
        if text.key(first) in _JOINS and text.key(first - 1) not in _JOIN_WORDS:
            yield _Fault("join", first, at, f"{_JOINS[text.key(first)]} join", (first, right if after != "(" else at))
        elif text.key(first) not in _JOIN_WORDS:
            yield _Fault("join", at, at, "left join", (at, right if after != "(" else at))
    elif key in _FILTERS:
        yield from (_Fault("filter", first, last, "1 = 1", (first, last)) for first, last in _conditions(text, at + 1))
    elif key in _AGGREGATES and after == "(":
        yield _Fault("aggregate", at, at, _AGGREGATES[key], (at, right))
    elif key == "count" and after == "(" and text.key(at + 2) == "distinct":
        yield _Fault("aggregate", at + 2, at + 2, "", (at, right))
    elif key == "count" and after == "(" and right > at + 2 and text.is_name(at + 2, right - 1):
        yield _Fault("aggregate", at + 2, right - 1, "*", (at, right))
    elif changed := _other_constant(text, at, here):
        first = (
            text.operand(at - 2, -1) if before in _COMPARISONS or before in "+-*/" else at - (before in _BEFORE_A_VALUE)
        )
        whole_call = (
            here.opened_by not in ("", "as") and before in ("(", ",") and after == ")" and at + 1 in text.closes
        )
        shown = (max(text.closes[at + 1] - 1, 0), at + 1) if whole_call else (max(first, 0), at)
        yield _Fault("constant", at, at, changed, shown)


def _is_literal(token: Token) -> bool:
    return token.kind == "string" or token.key in ("true", "false") or token.key[:1].isdigit()


def _other_constant(text: _Text, at: int, here: _Bracket) -> str | None:
    token, before = text.tokens[at], text.key(at - 1)
    if token.key in ("true", "false") and before not in ("on", "where"):
        return "false" if token.key == "true" else "true"
    if token.kind == "string":
        is_value = before in _BEFORE_A_VALUE or (here.opened_by in ("in", "coalesce") and before in ("(", ","))
        written = text.sql[token.start : token.end]
        # A date or a number in quotes would only fail to convert.
        return f"{written[:-1]}_x'" if is_value and re.fullmatch(r"'[^\d'].*'", written) else None
    ordinal = here.clause in ("group", "order", "partition") and before in ("by", ",")
    idle = (before == "select" and here.opened_by == "exists") or here.opened_by == "count"
    if re.fullmatch(r"\d+(\.\d*)?", token.key) and not (ordinal or idle or _WITH_A_SIZE.fullmatch(here.opened_by)):
        whole, point, fraction = token.key.partition(".")
        return f"{int(whole) + 1}{point}{fraction}"
    return None


def _conditions(text: _Text, at: int) -> list[tuple[int, int]]:
    """The parts of a filter that `and` joins, without those that join tables or always hold."""
    parts, first, cases, betweens, has_or = [], at, 0, 0, False
    while at < len(text.tokens) and text.key(at) not in (")", ";"):
        key = "" if text.key(at - 1) == "." else text.key(at)
        if key in _CLAUSES and text.key(at - 1) != "distinct":
            break
        cases += (key == "case") - (key == "end")
        betweens += key == "between" and not cases
        has_or |= key == "or" and not cases
        if key == "and" and not cases:
            if not betweens:
                parts.append((first, at - 1))
                first = at + 1
            betweens = 0
        at = (text.closes.get(at, at) if key == "(" else at) + 1
    parts.append((first, at - 1))

    def matters(first: int, last: int) -> bool:
        middle = text.operand(first, 1) + 1
        joins = (
            text.key(middle) == "="
            and middle < last
            and text.is_name(first, middle - 1)
            and text.is_name(middle + 1, last)
        )
        return not joins and [token.key for token in text.tokens[first : last + 1]] not in (["true"], ["1", "=", "1"])

    return [part for part in ([(parts[0][0], at - 1)] if has_or else parts) if part[0] <= part[1] and matters(*part)]
