"""Whether two versions of a file differ only in comments and whitespace. When in doubt, the answer is no."""

import ast
from typing import Any

from jinja2 import Environment, TemplateSyntaxError

from dbt_dex.sql.blocks import Outline
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.tokens import Unreadable, tokenize


def same_sql(old: str, new: str, dialect: str | None) -> bool:
    try:
        return old == new or _words(old, dialect) == _words(new, dialect)
    except Unreadable:
        return False


def renamed_words(old: str, new: str, dialect: str | None) -> set[tuple[str, str]] | None:
    """If only names and words differ, each that does and what stands in its place, in lower case."""
    try:
        sides = [[token for token in tokenize(sql, dialect) if token.key != "as"] for sql in (old, new)]
    except Unreadable:
        return None
    differing = [
        (was, now)
        for was, now in zip(*sides, strict=False)
        if (was.key or old[was.start : was.end]) != (now.key or new[now.start : now.end])
    ]
    if len(sides[0]) != len(sides[1]) or any(
        each.kind not in ("word", "quoted") for both in differing for each in both
    ):
        return None
    return {(was.text.lower(), now.text.lower()) for was, now in differing}


def same_but_for_select_lists(old: str, new: str, dialect: str | None) -> bool:
    def rest(sql: str) -> list[tuple[str, str]]:
        items = [block.items for block in Outline(sql, dialect).blocks]
        lists = [(each[0][0], each[-1][1]) for each in items if each]
        outermost = [span for span in lists if not any(a < span[0] and span[1] <= b for a, b in lists)]
        return _words(splice(sql, [Splice(start, end, " ") for start, end in outermost]), dialect)

    try:
        return old == new or rest(old) == rest(new)
    except Unreadable:
        return False


def same_template(old: str, new: str, dialect: str | None) -> bool:
    """Judges the Jinja as written, so that a branch that does not run here counts too."""
    try:
        (old_tags, old_sql), (new_tags, new_sql) = _split(old), _split(new)
    except TemplateSyntaxError:
        return old == new
    return old_tags == new_tags and same_sql(old_sql, new_sql, dialect)


def same_python(old: str, new: str) -> bool:
    try:
        return ast.dump(ast.parse(old)) == ast.dump(ast.parse(new))
    except (SyntaxError, ValueError):
        return old == new


def _words(sql: str, dialect: str | None) -> list[tuple[str, str]]:
    # As written: the case of a name, and the prefix of a string, matter to some warehouses.
    return [
        (token.kind, token.text if token.kind == "word" else sql[token.start : token.end])
        for token in tokenize(sql, dialect)
    ]


def _split(template: str) -> tuple[list[Any], str]:
    """The words of all tags, and the SQL with a numbered word in the place of each tag."""
    tags, sql = list[Any](), []
    for _, kind, text in Environment().lex(template):
        if kind == "data":
            sql.append(text)
        elif kind in ("block_begin", "variable_begin"):
            sql.append(f"dex_tag_{len(tags)}_")
            tags.append(kind)
        elif not kind.startswith(("comment", "whitespace", "raw")) and not kind.endswith("_end"):
            tags.append(text)
    return tags, "".join(sql)
