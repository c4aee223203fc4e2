"""Where the items of a select list begin and end. sqlglot's tree has positions for names only."""

from dataclasses import dataclass

from dbt_dex.sql.splices import Span
from dbt_dex.sql.tokens import Token, peek, tokenize

_ENDS = frozenset("from where group having qualify window order limit union except intersect ;".split())
_CONTINUING = (("distinct", "from"), ("*", "except"), ("within", "group"))


@dataclass(frozen=True)
class Item:
    tokens: list[Token]
    comma: Span | None
    """The comma after it."""

    @property
    def span(self) -> Span:
        return self.tokens[0].start, self.tokens[-1].end

    @property
    def value(self) -> Span:
        """Without its alias, which it must have."""
        return self.tokens[0].start, self.tokens[-3 if self.tokens[-2].key == "as" else -2].end


@dataclass(frozen=True)
class SelectList:
    items: list[Item]
    following: Span | None
    """The token that ends the list."""

    def item_at(self, offset: int) -> Item | None:
        return next((item for item in self.items if item.span[0] <= offset < item.span[1]), None)


def select_list(sql: str, dialect: str | None, offset: int) -> SelectList:
    """The list of the innermost select that holds an offset."""
    tokens = tokenize(sql, dialect)
    at, depth = sum(token.start <= offset for token in tokens) - 1, 0
    while at >= 0 and (depth or tokens[at].key != "select"):
        depth = max(depth + (tokens[at].key == ")") - (tokens[at].key == "("), 0)
        at -= 1
    if at < 0:
        return SelectList([], None)
    at += 1 + (peek(tokens, at + 1).key in ("distinct", "all") and peek(tokens, at + 2).key != "on")
    items, current = list[Item](), list[Token]()
    for token in tokens[at:]:
        before = current[-1].key if current else ""
        depth += (token.key in ("(", "[", "{")) - (token.key in (")", "]", "}"))
        if depth < 0 or (not depth and token.key in _ENDS and before != "." and (before, token.key) not in _CONTINUING):
            return SelectList([*items, Item(current, None)] if current else items, (token.start, token.end))
        if not depth and token.key == "," and current:
            items.append(Item(current, (token.start, token.end)))
            current = []
        else:
            current.append(token)
    return SelectList([*items, Item(current, None)] if current else items, None)
