"""SQL as a flat list of tokens. It works on any syntax, since only quotes and comments must be understood."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from sqlglot import Dialect, TokenType
from sqlglot.errors import TokenError


class Token(NamedTuple):
    kind: Literal["word", "quoted", "string", "other"]
    text: str
    key: str
    """What to compare with: a bare word in lower case, or punctuation. Empty for anything in quotes."""
    start: int
    end: int


class Unreadable(ValueError):
    """A quote or a comment is never closed, or the nesting is too deep to follow."""

    before: Sequence[Token] = ()
    """The tokens up to there."""


END = Token("other", "", "", -1, -1)
_BODY = re.compile(r"\bas\s+(\$\$.*?\$\$)", re.IGNORECASE | re.DOTALL)
_STRINGS = frozenset(kind for kind in TokenType if kind.name.endswith("STRING") and kind.name != "FIXEDSTRING")
# sqlglot takes `$1,$` for the start of a quote, and `{#` for that of a comment. It is shown these instead.
_PARAMETER = re.compile(r"\$(?<![\w$]\$)(?=\d)")
_DOLLAR, _BRACE = "\ufdd0", "\ufdd1"


def tokenize(sql: str, dialect: str | None, depth: int = 0, *, jinja: bool = True) -> list[Token]:
    """With `jinja`, `{# #}` is a comment."""
    if depth > 20:
        raise Unreadable("it is nested too deeply")
    reader = Dialect.get_or_raise(dialect)
    shown = (_bodies_blanked(sql, reader) if dialect == "databricks" else sql).replace("\ufeff", " ")
    shown = _PARAMETER.sub(_DOLLAR, shown) if dialect in ("postgres", "redshift", "duckdb") else shown
    shown = shown if jinja else shown.replace("{#", f"{_BRACE}#")
    masked = _DOLLAR in shown or _BRACE in shown
    tokenizer, fault = reader.tokenizer(), None
    try:
        raw = tokenizer.tokenize(shown)
    except TokenError as error:
        raw, fault = tokenizer.tokens, error
    commands = reader.tokenizer_class.COMMANDS
    tokens: list[Token] = []
    for at, token in enumerate(raw):
        kind, text, start, end = token.token_type, token.text, token.start, token.end + 1
        text = text.replace(_DOLLAR, "$").replace(_BRACE, "{") if masked else text
        follows_command = kind == TokenType.STRING and at and raw[at - 1].token_type in commands
        if follows_command and (at == 1 or raw[at - 2].token_type in (TokenType.SEMICOLON, TokenType.BEGIN)):
            # sqlglot returns all that follows a word such as `explain` as one string.
            offset = sql.find(text, tokens[-1].end)
            inner = tokenize(text, dialect, depth + 1, jinja=jinja)
            tokens += [t._replace(start=t.start + offset, end=t.end + offset) for t in inner]
        elif kind in _STRINGS:
            tokens.append(Token("string", text, "", start, end))
        elif kind == TokenType.IDENTIFIER:
            tokens.append(Token("quoted", text, "", start, end))
        elif text[:1].isalpha() or text[:1] == "_":
            tokens += [Token("word", word, word.lower(), start, end) for word in text.split()]
        else:
            tokens.append(Token("other", text, text, start, end))
    if fault:
        unreadable = Unreadable("a quote or a comment is never closed")
        unreadable.before = tokens
        raise unreadable from fault
    return tokens


def _bodies_blanked(sql: str, reader: Dialect) -> str:
    """Databricks has Python and YAML between `$$`, which sqlglot would read as SQL. Each becomes a blank string."""
    at = 0
    while found := _BODY.search(sql, at):
        at = found.start(1)
        with suppress(TokenError):  # Then these words are themselves in a string or a comment.
            if [token.start for token in reader.tokenize(sql[:at])[-1:]] == [found.start()]:
                sql = f"{sql[:at]}'{' ' * (len(found[1]) - 2)}'{sql[found.end() :]}"
    return sql


def peek(tokens: Sequence[Token], at: int) -> Token:
    return tokens[at] if 0 <= at < len(tokens) else END


def split_statements(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    start = 0
    for at in (*(at for at, token in enumerate(tokens) if token.key == ";"), len(tokens)):
        if at > start:
            yield tokens[start:at]
        start = at + 1


def dotted_name(tokens: Sequence[Token], at: int, dialect: str | None = None) -> tuple[tuple[str, ...], int]:
    """Read `a.b.c` at a position; return its parts in lower case, and the position after it."""
    parts: list[str] = []
    while (token := peek(tokens, at)).kind in ("word", "quoted"):
        text = token.text
        at += 1
        if dialect == "bigquery":
            # A bare project name may hold dashes, and one pair of backticks may hold the whole path.
            while peek(tokens, at).key == "-" and peek(tokens, at).start == tokens[at - 1].end:
                text, at = f"{text}-{peek(tokens, at + 1).text}", at + 2
            parts += text.lower().rstrip(".").split(".")
            if text.endswith("."):
                continue
        else:
            parts.append(text.lower())
        if peek(tokens, at).key != ".":
            break
        if dialect == "snowflake" and peek(tokens, at + 1).key == ".":
            parts.append("public")
            at += 1
        if peek(tokens, at + 1).kind not in ("word", "quoted"):
            break
        at += 1
    return tuple(parts), at
