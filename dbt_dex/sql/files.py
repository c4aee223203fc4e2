"""Finds the files that a query reads."""

import re

from dbt_dex.sql.tokens import Unreadable, peek, tokenize

_READER = re.compile(r"read_\w+|\w+_scan|st_read|glob")


def files_read(sql: str, dialect: str | None) -> list[str]:
    """The paths and patterns that stand as a table, or as the first argument of a function that reads files."""
    try:
        tokens = tokenize(sql, dialect)
    except Unreadable:
        return []
    paths: list[str] = []
    for at, token in enumerate(tokens):
        as_a_table = at == 0 or tokens[at - 1].key in ("from", "join")
        # DuckDB stores `from 'a.csv'` in a view as `from "a.csv"`.
        if as_a_table and (token.kind == "string" or (token.kind == "quoted" and re.search("[./]", token.text))):
            paths.append(token.text)
        elif _READER.fullmatch(token.key) and peek(tokens, at + 1).key == "(":
            depth = 0
            for inner in tokens[at + 2 :]:
                depth += (inner.key in ("(", "[")) - (inner.key in (")", "]"))
                if depth < 0 or (depth == 0 and inner.key == ","):
                    break
                paths += [inner.text] if inner.kind == "string" else []
    return [path for path in paths if path.strip("./")]
