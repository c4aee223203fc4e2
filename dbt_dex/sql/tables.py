"""Finds the tables that SQL names outright. It reads tokens, so any syntax will do, and so will Jinja."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from dbt_dex.sql.tokens import Token, Unreadable, dotted_name, peek, tokenize

JINJA = re.compile(r"\{#.*?#\}|\{%.*?%\}|\{\{.*?\}\}", re.DOTALL)
_STAND_IN = "_j_"
_ENDS_FROM = frozenset(
    "where group having qualify order limit offset union except intersect minus window select settings prewhere "
    "fetch for view pivot unpivot".split()
)
_NO_ALIAS = _ENDS_FROM | set("join left right inner full cross natural outer on using asof semi anti final".split())


@dataclass(frozen=True)
class TableName:
    parts: tuple[str, ...]
    """In lower case."""
    start: int
    end: int
    own_name: str
    """The last part, as it is written."""
    aliased: bool

    def __str__(self) -> str:
        return ".".join(self.parts)


@dataclass
class _Frame:
    """What is known inside one pair of brackets."""

    selects: bool = False
    in_from: bool = False
    expects_table: bool = False
    in_with: bool = False
    recursive: bool = False
    defining: str | None = None
    ctes: set[str] = field(default_factory=set)
    aliases: set[str] = field(default_factory=set)


def tables_named(sql: str, dialect: str | None, *, jinja: bool = True, with_ctes: bool = False) -> list[TableName]:
    """Every table in a `from` or a `join`, but for table functions and what Jinja supplies."""
    tokens, frames, found, at = _tokens(sql, dialect, jinja), [_Frame()], [], 0
    while at < len(tokens):
        token, frame, before = tokens[at], frames[-1], peek(tokens, at - 1).key if at else "("
        key = "" if before == "." else token.key
        if key in ("(", "[", "{"):
            nested_join = frame.expects_table and key == "("
            frames.append(_Frame(in_from=nested_join, expects_table=nested_join))
            frame.expects_table = False
        elif key in (")", "]", "}") and len(frames) > 1:
            frames.pop()
            if frames[-1].defining and peek(tokens, at + 1).key != "as":
                frames[-1].ctes.add(frames[-1].defining)
                frames[-1].defining = None
        elif key == "with" and before in ("(", ";", _STAND_IN) and peek(tokens, at + 1).key != "offset":
            frame.in_with, frame.in_from, frame.expects_table = True, False, False
            frame.recursive = peek(tokens, at + 1).key == "recursive"
        elif frame.in_with and before in ("with", "recursive", ",", _STAND_IN) and key not in ("recursive", "select"):
            frame.defining = token.text.lower()
            frame.ctes |= {frame.defining} if frame.recursive else set()
        elif key == "values" and frame.expects_table:
            frame.in_from = frame.expects_table = False
        elif key in _ENDS_FROM and not (frame.expects_table and key != "select"):
            frame.selects |= key == "select"
            frame.in_from = frame.expects_table = frame.in_with = False
        elif key == "from" and before != "distinct" and (frame.selects or frame.in_with or before == "("):
            frame.in_from = frame.expects_table = True
            frame.in_with = False
        elif key == "join" or (key == "," and frame.in_from):
            frame.in_from = frame.expects_table = before != "array"
        elif frame.expects_table and key not in ("lateral", "only"):
            frame.expects_table = False
            parts, end = dotted_name(tokens, at, dialect)
            if parts and (table := _table(sql, tokens, at, end, parts, [_Frame()] if with_ctes else frames)):
                found.append(table)
            at = max(at, end - 1)
        at += 1
    return found


def _table(
    sql: str, tokens: list[Token], at: int, end: int, parts: tuple[str, ...], frames: list[_Frame]
) -> TableName | None:
    following = peek(tokens, end + (peek(tokens, end).key == "as"))
    aliased = following.kind == "quoted" or (following.kind == "word" and following.key not in _NO_ALIAS)
    own = any(parts[0] in (frame.ctes if len(parts) == 1 else frame.aliases) for frame in frames)
    # Only an alias can start the path to an array; a table's own name may be a schema's too.
    frames[-1].aliases |= {following.text.lower()} if aliased else set()
    if own or peek(tokens, end).key == "(" or any(_STAND_IN in (part[:3], part[-3:]) for part in parts):
        return None
    last = tokens[end - 1]
    own_name = sql[last.start : last.end] if "." not in last.text else last.text.rpartition(".")[2]
    return TableName(parts, tokens[at].start, last.end, own_name, aliased)


def with_tables_replaced(
    sql: str, replacements: Mapping[TableName, str], dialect: str | None, *, jinja: bool = True
) -> str:
    """Put other text in place of tables. One whose name qualifies a column keeps that name, as an alias.

    Unless the SQL is `jinja` already, whatever in it looks like Jinja is escaped.
    """
    tokens, edits, at = _tokens(sql, dialect, jinja), [], 0
    qualifiers, starts = set[str](), {table.start for table in replacements}
    while at < len(tokens):
        parts, end = dotted_name(tokens, at, dialect)
        starred = peek(tokens, end).key == "." and peek(tokens, end + 1).key == "*"
        qualifier = parts if starred else parts[:-1]
        if qualifier and tokens[at].start not in starts:
            qualifiers.add(qualifier[-1])
            if len(qualifier) > 1 and any(table.parts[-2:] == qualifier[-2:] for table in replacements):
                edits.append((tokens[at].start, tokens[max(at, end - (1 if starred else 3))].start, ""))
        at = max(end, at + 1)
    for table, text in replacements.items():
        renamed = not table.aliased and table.parts[-1] in qualifiers
        edits.append((table.start, table.end, f"{text} as {table.own_name}" if renamed else text))
    keep, pieces, copied = str if jinja else as_plain_text, [], 0
    for start, stop, text in sorted(edits):
        pieces += [keep(sql[copied:start]), text]
        copied = stop
    return "".join(pieces) + keep(sql[copied:])


def without_final_semicolon(sql: str, dialect: str | None, *, jinja: bool = True) -> str:
    last = _tokens(sql, dialect, jinja)[-1:]
    return sql[: last[0].start].rstrip(" ") + sql[last[0].end :] if last and last[0].key == ";" else sql


def as_plain_text(text: str) -> str:
    """Text that Jinja renders as it stands."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)


def _tokens(sql: str, dialect: str | None, jinja: bool) -> list[Token]:
    def blank(found: re.Match[str]) -> str:
        gives_text = found[0].startswith("{{") and not re.match(r"\{\{-?\s*config\b", found[0])
        return _STAND_IN.ljust(len(found[0]), "_") if gives_text else " " * len(found[0])

    try:
        tokens = tokenize(JINJA.sub(blank, sql) if jinja else sql, dialect)
    except Unreadable:
        return []
    return [token._replace(key=_STAND_IN) if token.key.startswith(_STAND_IN) else token for token in tokens]
