"""Finds the calls of some functions in SQL, with their arguments."""

from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from dbt_dex.sql.effects import Name
from dbt_dex.sql.effects.statement import Statement, statement_of, words
from dbt_dex.sql.tokens import Unreadable, dotted_name

_CLAUSES = words("select from where group order by having window")
_AFTER_A_COLUMN = words(", ) from union intersect except where limit order") | {""}


class Call(NamedTuple):
    name: Name
    start: int
    end: int
    arguments: list[tuple[str | None, str]]
    """The name of each, if the call gives one, and its SQL."""
    is_column: bool
    """Whether it is a whole column of a select with no alias, which is then named after the function."""


def calls_of(sql: str, names: Container[Name], dialect: str | None) -> Iterator[Call]:
    """In the order in which they start, so a call comes before those in its arguments."""
    try:
        s = statement_of(sql, dialect)
    except Unreadable:
        return
    alone = lone_columns(s)
    for at in range(len(s)):
        name, opening = dotted_name(s.tokens, at, dialect)
        if name in names and s.key(at - 1) != "." and s.key(opening) == "(" and (end := s.closing(opening)) < len(s):
            yield Call(name, s.token(at).start, s.token(end).end, list(_arguments(s, opening)), alone(at, end))


def lone_columns(s: Statement) -> Callable[[int, int], bool]:
    """Tells by its first and last token whether an expression is a whole column of a select, with no alias."""
    clauses, starts = [""], set()
    for at, key in enumerate(s.keys):
        if clauses[-1] == "select" and s.key(at - 1) in ("select", "distinct", ","):
            starts.add(at)
        if key in ("(", "["):
            clauses.append("")
        elif key in (")", "]") and len(clauses) > 1:
            clauses.pop()
        elif key in _CLAUSES and s.key(at - 1) not in (".", "distinct"):
            clauses[-1] = key
    return lambda at, end: at in starts and s.key(end + 1) in _AFTER_A_COLUMN and s.token(end + 1).kind != "quoted"


def _arguments(s: Statement, opening: int) -> Iterator[tuple[str | None, str]]:
    for start, end in list_items(s, opening + 1, s.closing(opening)):
        named = s.key(start + 1) in ("=>", ":=")
        yield s.token(start).text.lower() if named else None, text_of(s, start + 2 if named else start, end)


def list_items(s: Statement, start: int, end: int) -> list[tuple[int, int]]:
    """As `Statement.items`, but an empty list has none, and a comma in brackets or braces parts nothing."""
    items, depth = [], 0
    for at in s.outer(start, end):
        depth += (s.keys[at] in ("[", "{")) - (s.keys[at] in ("]", "}"))
        if s.keys[at] == "," and not depth:
            items.append((start, at))
            start = at + 1
    return [*items, (start, end)] if items or start < end else []


def text_of(s: Statement, start: int, end: int | None = None) -> str:
    end = len(s) if end is None else end
    return s.sql[s.token(start).start : s.token(end - 1).end] if start < end else ""
