"""Where values go in the Jinja of a node and of its macros, and which of them depend on a setting.

A setting is a var, the target or an environment variable. This goes by names and ignores order, so it errs towards
finding too much.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Macro, Node
from dbt_dex.refactor.draft import Draft, Place
from dbt_dex.sql.splices import Span
from dbt_dex.sql.templates import Piece, Template, Word, expression_end

_SETTINGS = ("var", "env_var", "target")
_ADDING = ("append", "extend", "insert", "update")


@dataclass(frozen=True, eq=False)
class Body:
    """The code of a node, or of a macro with this name."""

    path: str
    template: Template
    macro: str = ""


@dataclass(frozen=True)
class Expression:
    body: Body
    piece: Piece
    words: tuple[Word, ...]

    @property
    def values(self) -> tuple[Word, ...]:
        """Without the conditions of inline `if`s, which only choose."""
        kept, at = [], 0
        while at < len(self.words):
            if self.words[at].text == "if":
                at = expression_end(self.words, at)
            else:
                kept.append(self.words[at])
                at += 1
        return tuple(kept)


class Flow:
    def __init__(self, draft: Draft, node: Node) -> None:
        self.own = Body(draft.project.path_of(node), Template(draft.read(draft.project.path_of(node))))
        if (start := self.own.template.text.find(node.code)) > 0:  # A file may hold several snapshots.
            self.own = Body(self.own.path, Template(self.own.template.text, (start, start + len(node.code))))
        macros = own_macros(draft, node.code)
        self.bodies = [self.own, *(Body(each.path, macro_template(draft, each), called_as(each)) for each in macros)]

    def arguments(self, *functions: str) -> Iterator[tuple[Word, Expression]]:
        """Each call of these, with all that is between its brackets."""
        for body, piece in self._pieces:
            for at, word in enumerate(piece.words[:-1]):
                if word.text in functions and piece.words[at + 1].text == "(" and piece.kind != "macro":
                    yield word, Expression(body, piece, tuple(_bracketed(piece.words, at + 1)))

    def values_behind(self, start: Expression) -> list[Expression]:
        """An expression, and those that its value may come from."""
        return reachable([start], lambda each: self._sources(each.body, each.values))

    def holds_a_setting(self, each: Expression) -> bool:
        return self._names_a_setting(each.body, each.values)

    def varies(self, start: Expression) -> bool:
        """Whether a setting has a say in an expression's value, or in whether it runs."""
        behind = reachable([start], lambda each: [*self._sources(each.body, each.words), *self._conditions(each)])
        return any(self._names_a_setting(each.body, each.words) for each in behind)

    def gates(self, place: Place) -> list[Place]:
        """The places on the way from some text to the node's SQL that a setting may turn off, nearest first."""
        return [(body.path, at) for body, piece, at in self._way_out(place) if self._is_gated(body, piece)]

    def _way_out(self, place: Place) -> list[tuple[Body, Piece, int]]:
        def onward(step: tuple[Body, Piece, int]) -> Iterator[tuple[Body, Piece, int]]:
            body, piece, _ = step
            names = {name for name, given in self._given[body] if given.piece is piece}
            for user in body.template.pieces:
                yield from ((body, user, word.start) for word in _names(user.words) if word.text in names)
            for word, call in self.arguments(body.macro):
                yield call.body, call.piece, word.start

        path, offset = place
        holding = ((body, body.template.piece_at(offset)) for body in self.bodies if body.path == path)
        return reachable([(body, piece, offset) for body, piece in holding if piece], onward)

    def _is_gated(self, body: Body, piece: Piece) -> bool:
        texts = [word.text for word in piece.words]
        # An inline `if` chooses, and so does a key.
        choosing = [at + 1 for at, text in enumerate(texts) if at and text in ("if", "[", "get")]
        parts = [tuple(piece.words[at : expression_end(piece.words, at)]) for at in choosing] or [()]
        return any(self.varies(Expression(body, piece, part)) for part in parts)

    def _conditions(self, each: Expression) -> Iterator[Expression]:
        """The tags that decide whether it runs: `if`s around it or around an earlier `return`, and loops around it."""
        pieces = each.body.template.pieces
        guarded = [each.piece, *returns_before(each.body.template, each.piece)]
        conditions = {condition for piece in guarded for condition, _ in piece.branches}
        deciding = [piece for piece in pieces if piece.kind in ("if", "elif") and piece.condition in conditions]
        deciding += _open_blocks(pieces, each.piece, "for") if each.piece.in_loop else []
        return (Expression(each.body, piece, tuple(piece.words[1:])) for piece in deciding)

    def _names_a_setting(self, body: Body, words: Sequence[Word]) -> bool:
        local = {name for name, _ in self._given[body]}
        return any(word.text in _SETTINGS and word.text not in local for word in _names(words))

    def _sources(self, body: Body, words: Sequence[Word]) -> Iterator[Expression]:
        names = {word.text for word in _names(words)}
        yield from (given for name, given in self._given[body] if name in names)
        called = {word.text for word, following in pairwise(words) if following.text == "("}
        for other, piece in self._pieces:
            if other.macro in called and piece.kind in ("output", "do"):
                yield Expression(other, piece, tuple(piece.words))

    @cached_property
    def _pieces(self) -> list[tuple[Body, Piece]]:
        return [(body, piece) for body in self.bodies for piece in body.template.pieces]

    @cached_property
    def _given(self) -> dict[Body, list[tuple[str, Expression]]]:
        """For each body, its variables, each with all that it is given."""
        return {body: [*_assignments(body), *self._parameters(body)] for body in self.bodies}

    def _parameters(self, body: Body) -> Iterator[tuple[str, Expression]]:
        for head in (piece for piece in body.template.pieces[:1] if piece.kind == "macro"):
            for position, (name, *default) in enumerate(_items(_bracketed(head.words, 2))):
                yield name.text, Expression(body, head, tuple(default[1:]))
                for _, call in self.arguments(body.macro):
                    for at, item in enumerate(_items(call.words)):
                        by_name = len(item) > 1 and item[1].text == "="
                        if item[0].text == name.text if by_name else at == position:
                            yield name.text, Expression(call.body, call.piece, tuple(item[2:] if by_name else item))


def own_macros(draft: Draft, code: str) -> list[Macro]:
    """The project's macros that some code calls, directly or not."""
    project = draft.project
    reached = (project.macros[key] for key in sorted(project.macro_calls.reached(code)))
    return [macro for macro in reached if macro.package == project.name]


def macro_span(draft: Draft, macro: Macro) -> Span:
    start = draft.read(macro.path).find(macro.code)
    return (start, start + len(macro.code)) if start >= 0 else (0, 0)


def macro_template(draft: Draft, macro: Macro) -> Template:
    return Template(draft.read(macro.path), macro_span(draft, macro))


def called_as(macro: Macro) -> str:
    return macro.name.partition("__")[2] or macro.name


def returns_before(template: Template, piece: Piece) -> list[Piece]:
    """The tags in a branch that may end a macro before it gets to a piece."""
    opening = max((each.start for each in _open_blocks(template.pieces, piece, "macro")), default=piece.start)
    earlier = (each for each in template.pieces if opening < each.start < piece.start and each.branches)
    return [each for each in earlier if any(word.text == "return" for word in each.words)]


def _assignments(body: Body) -> Iterator[tuple[str, Expression]]:
    pieces = body.template.pieces
    for piece in pieces:
        words, texts = piece.words, [word.text for word in piece.words]
        sign = {"set": "=", "for": "in"}.get(piece.kind)
        if sign in texts:
            at = texts.index(sign)
            yield from (
                (name.text, Expression(body, piece, tuple(words[at + 1 :]))) for name in _names(words[1 : at + 1])
            )
        for at in (at for at, text in enumerate(texts) if text in _ADDING and at > 1 and texts[at - 1] == "."):
            yield from (
                (name.text, Expression(body, piece, tuple(words[at + 1 :]))) for name in _names(words[:at])[-1:]
            )
        for block in _open_blocks(pieces, piece, "set") if piece.silent and piece.kind in ("text", "output") else ():
            yield block.words[1].text, Expression(body, piece, tuple(words))


def _open_blocks(pieces: Sequence[Piece], inner: Piece, kind: str) -> list[Piece]:
    found: list[Piece] = []
    for piece in pieces:
        if piece is inner:
            break
        if piece.kind == kind and piece.opens_block:
            found.append(piece)
        elif piece.kind == f"end{kind}":
            del found[-1:]
    return found


def _names(words: Sequence[Word]) -> list[Word]:
    """The words that may be variables: no attributes, and not Jinja's own."""
    before = ["", *(word.text for word in words)]
    named = (word for word, last in zip(words, before, strict=False) if word.kind == "name" and last != ".")
    return [word for word in named if word.text not in ("in", "do")]


def _bracketed(words: Sequence[Word], opening: int) -> Sequence[Word]:
    end = opening
    while end == opening or (end < len(words) and words[end].text in (",", "else")):
        end = expression_end(words, end + 1)
    return words[opening + 1 : end]


def _items(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """What the commas separate."""
    start = at = 0
    while start < len(words):
        at = expression_end(words, at)
        if at >= len(words) or words[at].text != "else":
            yield from [words[start:at]] if at > start else []
            start = at + 1
        at += 1
