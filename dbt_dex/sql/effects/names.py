"""Reads the qualified name that a statement writes to, whole or not at all: a partial name is another object."""

import re
from collections.abc import Sequence

from dbt_dex.sql.effects.model import Name
from dbt_dex.sql.tokens import Token, Unreadable, peek, tokenize

UNKNOWN = "dex__unknown"
"""Stands for each piece of dynamic SQL that is only known when it runs."""

# sqlglot cuts a bare name such as `my-project-1.2024_sales` into words, signs and numbers.
_PIECE = re.compile(r"[\w.#\x80-\U0010ffff][\w.$#\x80-\U0010ffff]*")


def read_name(sql: str, tokens: Sequence[Token], at: int, dialect: str | None) -> tuple[Name, int]:
    """Return the parts in lower case, or none if they cannot be read, and the position after them."""
    first = peek(tokens, at)
    if first.kind == "string":
        return name_in(first.text, dialect), at + 1
    if first.key in ("identifier", "table") and peek(tokens, at + 1).key == "(":
        given = peek(tokens, at + 2)
        whole = given.kind == "string" and peek(tokens, at + 3).key == ")" and peek(tokens, at + 4).key != "."
        return (name_in(given.text, dialect) if whole else ()), at + 4
    parts, start = [""], at
    while at < len(tokens):
        token = tokens[at]
        text = sql[token.start : token.end] if token.kind == "other" else token.text
        touches = at > start and token.start == tokens[at - 1].end and token.kind in ("word", "other")
        if parts[-1] and not text.startswith(".") and not (touches and tokens[at - 1].kind in ("word", "other")):
            break
        if token.kind in ("quoted", "string") and dialect != "bigquery":
            if parts[-1]:
                break
            parts[-1] = text
        elif token.kind in ("word", "quoted") or _PIECE.fullmatch(text) or (text == "-" and dialect == "bigquery"):
            parts[-1:] = (parts[-1] + text).split(".")
        elif touches and text in ("$", "{", "&"):  # A parameter or an escape completes the name.
            return (), at
        else:
            break
        at += 1
    return _finished([part.lower() for part in parts], dialect), at


def name_in(text: str, dialect: str | None) -> Name:
    """A name that is given as a string."""
    if dialect == "bigquery":
        return _finished(text.replace("`", "").lower().split("."), dialect)
    try:
        tokens = tokenize(text, dialect)
    except Unreadable:
        return ()
    if any(token.kind == "string" for token in tokens):
        return ()
    name, end = read_name(text, tokens, 0, dialect)
    return name if end == len(tokens) else ()


def _finished(parts: list[str], dialect: str | None) -> Name:
    if dialect == "snowflake" and len(parts) == 3:
        parts[1] = parts[1] or "public"
    if dialect == "bigquery":
        parts[-1] = parts[-1].partition("$")[0]  # A partition of the table.
        # A project in a domain, `example.com:shop`, has dots of its own.
        project = next((at for at, part in enumerate(parts) if ":" in part), 0)
        parts[: project + 1] = [".".join(parts[: project + 1])]
    return tuple(parts) if all(part and UNKNOWN not in part for part in parts) else ()
