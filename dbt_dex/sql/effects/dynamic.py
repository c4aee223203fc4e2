"""The text of SQL that a statement puts together and runs, as far as it is known beforehand."""

import re

from dbt_dex.sql.effects.names import UNKNOWN
from dbt_dex.sql.effects.statement import Statement

_PLACEHOLDER = re.compile(r"%(?:(\d{1,3})\$)?([%a-zA-Z])")
_DEEPEST = 5


def executed_text(s: Statement) -> str:
    """What `execute` runs."""
    start = s.past(1, "immediate")
    end = next((at for at in s.outer(start) if s.keys[at] in ("into", "using", "loop")), len(s))
    return text_of(s, start, end)


def text_of(s: Statement, start: int, end: int, depth: int = 0) -> str:
    return "".join(_piece(s, *piece, depth + 1) for piece in s.items(start, end, "||"))


def _piece(s: Statement, start: int, end: int, depth: int) -> str:
    if start < end and all(s.token(at).kind == "string" for at in range(start, end)):
        return "".join(token.text for token in s.tokens[start:end])
    function = s.key(start) if s.key(start) != "(" else ""
    opening = start + bool(function)
    whole = s.key(opening) == "(" and s.closing(opening) == end - 1
    if not whole or function not in ("", "concat", "format") or depth > _DEEPEST:
        return UNKNOWN
    first, *rest = (text_of(s, *argument, depth) for argument in s.arguments(opening))
    return _formatted(first, rest) if function == "format" else "".join([first, *rest])


def _formatted(template: str, values: list[str]) -> str:
    used = 0

    def fill(found: re.Match[str]) -> str:
        nonlocal used
        if found[2] == "%":
            return "%"
        used = int(found[1] or used + 1)
        # A long value is no name, and repeating it could make the text enormous.
        value = values[used - 1] if 0 < used <= len(values) and len(values[used - 1]) < 300 else UNKNOWN
        quote = {"I": '"', "L": "'", "T": "'"}.get(found[2], "")
        return f"{quote}{value.replace(quote, quote * 2)}{quote}"

    return _PLACEHOLDER.sub(fill, template)
