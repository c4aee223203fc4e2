"""Finds the functions and procedures that a script calls or defines."""

from dbt_dex.sql.effects import Name
from dbt_dex.sql.tokens import Unreadable, dotted_name, peek, split_statements, tokenize

# After these, brackets hold columns or argument types.
_NO_CALL = frozenset(". into table view references exists copy as function procedure routine".split())


def routines_in(sql: str, dialect: str | None) -> tuple[set[Name], list[tuple[Name, str]]]:
    """The names that are called, also in a `do` block, and each name that is defined with its quoted body."""
    called, defined = set[Name](), list[tuple[Name, str]]()
    try:
        statements = list(split_statements(tokenize(sql, dialect)))
    except Unreadable:
        return called, defined
    for tokens in statements:
        strings = [token.text for token in tokens if token.kind == "string"]
        for at, token in enumerate(tokens):
            before = peek(tokens, at - 1).key
            if token.kind in ("word", "quoted") and before != ".":
                name, end = dotted_name(tokens, at, dialect)
                if peek(tokens, end).key == "(" and before not in _NO_CALL:
                    called.add(name)
                elif before in ("function", "procedure") and tokens[0].key == "create" and at < 5:
                    defined += [(name, body) for body in strings]
        for inner in (routines_in(body, dialect) for body in strings if tokens[0].key == "do"):
            called, defined = called | inner[0], defined + inner[1]
    return called, defined
