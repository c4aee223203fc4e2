"""Wraps sqlglot's parser, and rejects SQL on which it would crash the process or never finish."""

from collections.abc import Iterable
from itertools import pairwise

from sqlglot import Dialect, Parser, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

MAX_SQL_DEPTH = 200
_MOST_OPEN_JOINS = 1_000
_NODES_PER_TOKEN = 10
_SPARE_NODES = 100_000
_DEPTHS: dict[TokenType | None, int] = {
    **dict.fromkeys((TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE), 1),
    **dict.fromkeys((TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE), -1),
}


class TooDeep(ParseError):
    pass


def parse(sql: str, dialect: str | None) -> list[exp.Expr]:
    """The statements. Raises a `SqlglotError` for whatever sqlglot cannot read."""
    reader = Dialect.get_or_raise(dialect)
    tokens = reader.tokenize(sql.replace("\ufeff", " "))
    _require_shallow(token.token_type for token in tokens)
    try:
        # It backtracks, which doubles its work at each level of `date(date(...))`.
        trees = reader.parser(max_nodes=_SPARE_NODES + _NODES_PER_TOKEN * len(tokens)).parse(tokens, sql)
    except RecursionError:
        raise TooDeep("nested too deeply") from None
    except SqlglotError:
        raise
    except Exception as error:  # The compiled build checks its own annotations, and some SQL breaks them.
        raise ParseError("sqlglot failed") from error
    return [tree for tree in trees if tree and not isinstance(tree, exp.Semicolon)]


def _require_shallow(kinds: Iterable[TokenType]) -> None:
    """The compiled parser recurses on the C stack, unchecked: at brackets, types, and joins with no condition yet."""
    brackets = types = joins = 0
    for before, kind in pairwise([None, *kinds]):
        brackets = max(brackets + _DEPTHS.get(kind, 0), 0)
        types = max(types + (kind == TokenType.LT and before in Parser.NESTED_TYPE_TOKENS) - (kind == TokenType.GT), 0)
        joins = max(joins + (kind == TokenType.JOIN) - (kind in (TokenType.ON, TokenType.USING)), 0)
        joins += before == kind == TokenType.FROM
        if max(brackets, types) > MAX_SQL_DEPTH or joins > _MOST_OPEN_JOINS:
            raise TooDeep("nested too deeply")


def parse_one(sql: str, dialect: str | None) -> exp.Expr:
    if len(trees := parse(sql, dialect)) != 1:
        raise ParseError("not one statement")
    return trees[0]
