"""Operations on one select that keep every line where it is, so that errors still point at the right one."""

from collections.abc import Mapping

from sqlglot import exp

from dbt_dex.sql.effects import QUERIES, Name, read_effects
from dbt_dex.sql.effects.statement import statement_of
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.tokens import Token, Unreadable, dotted_name, peek, tokenize

_NOT_AN_ALIAS = frozenset(
    "where join left right inner full cross natural outer on using group order having limit offset union except "
    "intersect minus qualify window select asof positional semi anti lateral pivot unpivot tablesample sample fetch "
    "for final prewhere array settings match_recognize any all global start connect cluster distribute sort".split()
)


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def not_one_select(sql: str, dialect: str | None) -> tuple[str, int | None] | None:
    """Say why `sql` is not a single read-only select, and on which line; `None` when it may be one."""
    try:
        tokens = tokenize(sql, dialect)
    except Unreadable as error:
        return str(error), None
    if not tokens:
        return "it holds no SQL", None
    semicolon = next((token for token in tokens if token.key == ";"), None)
    if writes := read_effects(sql, dialect).writes:
        verb = writes[0].verb.split()[0]
        token = next((token for token in tokens if token.key == verb), tokens[0])
        return f"it writes (`{writes[0].verb}`)", line_at(sql, token.start)
    if semicolon is tokens[-1]:
        return "it ends with a semicolon, and dbt puts it inside another statement", line_at(sql, tokens[-1].start)
    if semicolon:
        return "it holds more than one statement", line_at(sql, semicolon.start)
    if tokens[0].key not in QUERIES | {"describe", "summarize", "show"}:
        return f"it starts with `{tokens[0].text}`", line_at(sql, tokens[0].start)
    depth = 0
    for token in tokens:
        depth += (token.key == "(") - (token.key == ")")
        if depth < 0:
            return "it closes a parenthesis that it never opened", line_at(sql, token.start)
    return None


def subqueries_on(sql: str, relation: Name, dialect: str | None) -> list[str]:
    """The selects in parentheses that read a relation directly."""
    tokens, opened, found = tokenize(sql, dialect), list[int](), []
    reading = set()
    for at, token in enumerate(tokens):
        if token.key == "(":
            opened.append(at)
        elif token.key == "from" and opened and dotted_name(tokens, at + 1, dialect)[0][-2:] == relation[-2:]:
            reading.add(opened[-1])
        elif token.key == ")" and opened and (start := opened.pop()) in reading:
            found.append(sql[tokens[start].end : token.start])
    return found


def is_alias(following: Token) -> bool:
    """Whether the token after a table's name starts its alias."""
    return following.kind == "quoted" or (following.kind == "word" and following.key not in _NOT_AN_ALIAS)


def replace_relations(sql: str, replacements: Mapping[Name, str], dialect: str | None) -> tuple[str, set[Name]]:
    """Read from other things in place of some relations, each under its old name. Also return which were used."""
    try:
        tokens = tokenize(sql, dialect) if replacements else []
    except Unreadable:
        tokens = []
    known = {name[-2:]: name for name in replacements} | {name: name for name in replacements}
    pieces, used, copied, at = [], set(), 0, 0
    while at < len(tokens):
        parts, end = dotted_name(tokens, at, dialect)
        if len(parts) > 2 and parts not in known and parts[:-1] in known:  # schema.table.column
            pieces.append(sql[copied : tokens[at].start])
            copied = tokens[max(end - 3, at)].start
        elif parts in known and (len(parts) == len(known[parts]) or peek(tokens, at - 1).key in ("from", "join")):
            first, last, following = tokens[at], tokens[end - 1], peek(tokens, end)
            own_name = sql[last.start : last.end]
            if following.key == ".":  # schema.table.*
                replacement = own_name
            else:
                used.add(known[parts])
                replacement = replacements[known[parts]]
                if not is_alias(following) and peek(tokens, at - 1).key in ("from", "join", ",", "("):
                    replacement += f" as {own_name}"
            pieces += [sql[copied : first.start], replacement, "\n" * sql.count("\n", first.start, last.end)]
            copied = last.end
        at = max(end, at + 1)
    return "".join(pieces) + sql[copied:], used


def without_streams(sql: str, dialect: str | None) -> str:
    """Read each `stream(table)` and `stream table` as the table."""
    try:
        s = statement_of(sql, dialect)
    except Unreadable:
        return sql
    dropped = []
    for at in (at for at, key in enumerate(s.keys) if key == "stream" and s.key(at - 1) in ("from", "join", ",")):
        name, end = dotted_name(s.tokens, at + 1 + (bracket := s.key(at + 1) == "("), dialect)
        if len(name) > 1 or (name and s.key(end) == "("):
            dropped += [at, at + 1, s.closing(at + 1)] if bracket else [at]
    return splice(sql, (Splice(s.token(at).start, s.token(at).end, " ") for at in dropped if at < len(s)))


def string_literal(text: str, dialect: str | None) -> str:
    return exp.Literal.string(text).sql(dialect)
