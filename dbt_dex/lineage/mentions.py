"""Finds the names that a file mentions. This needs no dbt and no warehouse, so it covers code that never ran."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dbt_dex.base.edits import BOM
from dbt_dex.lineage.computed_names import lookups
from dbt_dex.sql.templates import Piece, Template

COLUMN_CONFIGS = frozenset(
    "unique_key partition_by partitioned_by cluster_by clustered_by liquid_clustered_by check_cols updated_at "
    "event_time merge_update_columns merge_exclude_columns incremental_predicates predicates sort dist indexes "
    "order_by primary_key sharding_key zorder sorted_by".split()
)
COLUMN_KEYS = ("field", "columns", "column")
"""In a config that is a mapping, the keys whose values are columns."""

_QUOTE = r"""\\?['"]{1,2}"""
_CALL = re.compile(r"(?<!\w)((?:\w+\.)*)([A-Za-z_]\w*)\s*\(")
_LITERAL = re.compile(rf"""\s*(?:\w+\s*=\s*)?{_QUOTE}([^'"\\]*){_QUOTE}\s*(?=[,)]),?""")
_VERSION = re.compile(rf"\s*(?:v|version)\s*=\s*(?:{_QUOTE})?([\w.]+)")
_SQL_NAME = re.compile(
    r"""'[^']*'|--[^\n]*|\{\{.*?\}\}|::\s*\w+|"([^"]+)"|`([^`]+)`|(?<![\w$])([^\W\d][\w$]*+)(?!\s*[(.])""", re.DOTALL
)
_SEMANTIC_CALLS = {"Dimension": "dimension", "TimeDimension": "dimension", "Entity": "entity", "Metric": "metric"}


class Mention(NamedTuple):
    kind: str
    """ref (a model, seed or snapshot), source, macro, var, column, fixture, or a semantic element."""
    name: str
    """Empty when it is computed at run time."""
    form: str
    start: int
    end: int
    """Equal to `start` when the name cannot be replaced where it stands."""
    owner: str = ""
    """A column's node, a call's package, or a semantic element's model."""
    version: str = ""
    """The one that a `ref` asks for."""


def in_jinja(text: str) -> Iterator[Mention]:
    """The mentions in a .sql file."""
    owner = ""
    for piece in Template(text).pieces:
        if piece.kind in ("macro", "test", "snapshot") and len(piece.words) > 1:
            _, name, start, end = piece.words[1]
            kind, name = {"macro": ("macro", name), "test": ("macro", f"test_{name}")}.get(piece.kind, ("ref", name))
            owner = name if kind == "ref" else ""
            yield Mention(kind, name, "definition", start, end)
            yield from calls(text, end + 1, piece.end)
        elif piece.kind != "text":
            # A string is code only if it holds Jinja of its own, as a hook does.
            strings = [word for word in piece.words if word.kind == "string" and not re.search(r"\{[{%]", word.text)]
            found = calls(text, piece.start, piece.end)
            yield from (
                m for m in found if m.form != "macro_call" or all(not s.start < m.start < s.end for s in strings)
            )
            yield from _configured_columns(piece, owner)
            for kind, looked_up in lookups(piece.words):
                if kind == "macro" and (None in looked_up.parts or "dispatch" not in piece.condition):
                    yield Mention(kind, "", "macro_call", looked_up.offset, looked_up.offset)


def calls(text: str, start: int, end: int) -> Iterator[Mention]:
    """The calls in a stretch of Jinja, also those inside its strings, as hooks have them."""
    for call in _CALL.finditer(text, start, end):
        prefix, function = call[1].rstrip("."), call[2]
        literals, at = [], call.end()
        while literal := _LITERAL.match(text, at, end):
            if _VERSION.match(text, at, end):
                break
            literals.append(literal)
            at = literal.end()
        version = _VERSION.match(text, at, end)
        complete = bool(version) or text[at:end].lstrip().startswith(")")
        unknown = Mention(function, "", function, call.start(2), call.start(2))
        if function == "ref" and prefix in ("", "builtins", "dbt"):
            package = literals[0][1] if len(literals) > 1 else ""
            named = _named("ref", "ref", literals[-1], package) if literals and complete else unknown
            yield named._replace(version=version[1] if version else "")
        elif function == "source" and prefix in ("", "builtins", "dbt"):
            yield from [_named("source", "source", literals[0])] if literals else []
            if len(literals) == 2:
                yield _named("source", "source", literals[1])._replace(name=f"{literals[0][1]}.{literals[1][1]}")
            else:
                yield unknown
        elif (prefix, function) in (("", "var"), ("var", "has_var")):
            yield _named("var", "var", literals[0]) if literals else unknown._replace(kind="var", form="var")
        elif (prefix, function) == ("adapter", "dispatch"):
            yield _named("macro", "dispatch", literals[0]) if literals else unknown._replace(kind="macro")
        elif literals and not prefix and (kind := "metric" if function == "metric" else _SEMANTIC_CALLS.get(function)):
            yield from semantic_path(kind, literals[0][1], literals[0].start(1))
        else:
            yield Mention("macro", function, "macro_call", *call.span(2), prefix)


def _named(kind: str, form: str, literal: re.Match[str], owner: str = "") -> Mention:
    return Mention(kind, literal[1], form, *literal.span(1), owner)


def semantic_path(kind: str, path: str, start: int) -> Iterator[Mention]:
    """`customer__region` names an entity, and then a dimension."""
    parts = path.split("__")
    grain = len(parts) > 1 and parts[-1] in ("hour", "day", "week", "month", "quarter", "year")
    for at, part in enumerate(parts[: len(parts) - grain], 1):
        yield Mention(kind if at == len(parts) - grain else "entity", part, "semantic", start, start + len(part))
        start += len(part) + 2


def referenced_node(call: str) -> str:
    """The name of the node in `ref('orders', v=2)` or `source('shop', 'orders')`."""
    names = [found.name for found in calls(call, 0, len(call)) if found.kind in ("ref", "source")]
    version = re.search(rf",{_VERSION.pattern}", call)
    return f"{names[-1]}{f'.v{version[1]}' if version else ''}" if names else ""


def sql_names(sql: str) -> Iterator[tuple[str, int, int]]:
    """The words of a SQL fragment that may be columns."""
    for found in _SQL_NAME.finditer(sql):
        if found.lastindex:
            yield found[found.lastindex], *found.span(found.lastindex)


def csv_header(text: str, delimiter: str = ",") -> Iterator[tuple[str, int, int]]:
    at = len(text) - len(text.lstrip(f"{BOM}\r\n"))
    cell = re.compile(rf'"((?:[^"]|"")*)"|[ ]*([^{re.escape(delimiter)}\r\n]*?)[ ]*(?=[{re.escape(delimiter)}\r\n]|\Z)')
    while (found := cell.match(text, at)) and found.lastindex:
        yield found[found.lastindex].replace('""', '"'), *found.span(found.lastindex)
        if text[found.end() : found.end() + 1] != delimiter:
            return
        at = found.end() + 1


def _configured_columns(piece: Piece, owner: str) -> Iterator[Mention]:
    words = piece.words
    if not any(word.text == "config" for word in words[:2]):
        return
    keys: list[str] = []  # For each open bracket, the keyword or mapping key whose value is being read.
    for word, following in zip(words, [*words[1:], words[-1]], strict=True):
        if word.kind == "operator":
            keys = [*keys, ""] if word.text in "([{" else keys[:-1] if word.text in ")]}" else keys
        elif following.text in ("=", ":") and keys:
            keys[-1] = word.text.strip("'\"")
        elif word.kind == "string":
            setting, *inner = [key for key in keys if key] or [""]
            if setting in COLUMN_CONFIGS and all(key in COLUMN_KEYS for key in inner):
                for name, start, end in sql_names(word.text[1:-1]):
                    yield Mention("column", name, "config", word.start + 1 + start, word.start + 1 + end, owner)
