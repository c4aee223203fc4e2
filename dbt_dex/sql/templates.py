"""A Jinja template as Jinja's own lexer reads it: its pieces, and which may run after which."""

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from jinja2 import Environment, TemplateSyntaxError

from dbt_dex.base.limits import MAX_DEPTH
from dbt_dex.sql.splices import Span

_LEXER = Environment(keep_trailing_newline=True)
_SILENT = ("macro", "set", "call", "filter", "test", "data_test", "materialization", "docs")
"""Blocks whose text is not written where it stands."""


class Word(NamedTuple):
    kind: str
    """Jinja's name for it: name, string, operator, integer or float."""
    text: str
    start: int
    end: int


@dataclass(eq=False)
class Piece:
    """Literal text without its outer whitespace, or one tag."""

    kind: str
    """`text`, `output` for `{{ }}`, or a block tag's first word."""
    start: int
    end: int
    words: list[Word] = field(default_factory=list)
    branches: tuple[tuple[str, bool], ...] = ()
    """The conditions that must hold, and not hold, for it to run."""
    in_loop: bool = False
    silent: bool = False

    @property
    def opens_block(self) -> bool:
        if self.kind == "set":  # `set x | indent(width=2)` has a body, and `set x = y | trim` has none.
            return next((word.text for word in self.words if word.text in ("=", "|")), "|") == "|"
        return self.kind in ("if", "for", *_SILENT)

    @cached_property
    def condition(self) -> str:
        return " ".join(word.text for word in self.words[1:])


class Template:
    def __init__(self, text: str, span: Span | None = None) -> None:
        """`span` is the part of a file's text that is the template. Text that Jinja rejects counts as literal."""
        self.text = text
        self.span = start, end = span or (0, len(text))
        try:
            self.pieces = list(_within_depth(_lex(text, start, end)))
        except (TemplateSyntaxError, _TooDeep):
            self.pieces = [Piece("text", start, end)]
        self._next = _link(self.pieces)

    def after(self, at: int) -> list[int]:
        """The pieces that may run next. -1 stands before the first, and `len(pieces)` after the last."""
        return self._next[at] if at >= 0 else [0]

    def forcing(self, branches: Mapping[str, bool]) -> str:
        """The template with some `if` conditions forced, to render a branch that would not otherwise run."""
        parts, at = [], self.span[0]
        for piece in self.pieces:
            if piece.kind in ("if", "elif") and piece.condition in branches and len(piece.words) > 1:
                parts += [self.text[at : piece.words[1].start], str(branches[piece.condition])]
                at = piece.words[-1].end
        return "".join(parts) + self.text[at : self.span[1]]

    def piece_at(self, offset: int) -> Piece | None:
        at = bisect_right(self.pieces, offset, key=lambda piece: piece.start) - 1
        return self.pieces[at] if at >= 0 and offset < self.pieces[at].end else None


def whole_word(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])", re.IGNORECASE)


def expression_end(words: Sequence[Word], start: int) -> int:
    """The index of the word after an argument, an index or a condition."""
    depth = 0
    for at in range(start, len(words)):
        depth += (words[at].text in ("(", "[", "{")) - (words[at].text in (")", "]", "}"))
        if depth < 0 or (not depth and words[at].text in (",", "else")):
            return at
    return len(words)


def expression_at(words: Sequence[Word], start: int) -> Sequence[Word]:
    return words[start : expression_end(words, start)]


def _lex(text: str, at: int, end: int) -> Iterator[Piece]:
    # Jinja rewrites line ends. Spaces in their place keep every offset.
    source = text[:end].replace("\r", " ")
    tag = None
    for _, kind, value in _LEXER.lex(source[at:]):
        start = source.index(value, at)
        at = start + len(value)
        if kind == "data" and value.strip():
            yield Piece("text", start + len(value) - len(value.lstrip()), start + len(value.rstrip()))
        elif kind in ("variable_begin", "block_begin"):
            tag = Piece("output" if kind == "variable_begin" else "", at - len(value.lstrip()), at)
        elif tag and kind in ("variable_end", "block_end"):
            tag.kind, tag.end = tag.kind or (tag.words[0].text if tag.words else ""), start + len(value.rstrip())
            yield tag
            tag = None
        elif tag and kind != "whitespace":
            tag.words.append(Word(kind, text[start:at], start, at))


class _TooDeep(Exception):
    pass


def is_too_deep(text: str) -> bool:
    """Whether blocks and brackets nest further than Jinja can compile."""
    try:
        with suppress(TemplateSyntaxError):
            deque(_within_depth(_lex(text, 0, len(text))), maxlen=0)
    except _TooDeep:
        return True
    return False


def _within_depth(pieces: Iterator[Piece]) -> Iterator[Piece]:
    blocks: list[str] = []
    for piece in pieces:
        if piece.opens_block:
            blocks.append(f"end{piece.kind}")
        elif blocks[-1:] == [piece.kind]:
            blocks.pop()
        steps = ((word.text in "([{") - (word.text in ")]}") for word in piece.words if word.kind == "operator")
        if max(accumulate(steps, initial=len(blocks))) > MAX_DEPTH:
            raise _TooDeep
        yield piece


def _link(pieces: list[Piece]) -> list[list[int]]:
    """For each piece, those that may run next. Also notes on each piece what encloses it."""
    following = [[at + 1] for at in range(len(pieces))]
    blocks: list[list[int]] = []
    for at, piece in enumerate(pieces):
        opener = pieces[blocks[-1][0]].kind if blocks else None
        if piece.kind in ("elif", "else") and opener in ("if", "for"):
            blocks[-1].append(at)
        elif piece.kind == f"end{opener}":
            first, *others = blocks.pop()
            if opener in ("if", "for"):
                following[first] += [other + 1 for other in others]
                following[first] += [] if others and pieces[others[-1]].kind == "else" else [at + 1]
                for other in others:
                    following[other] = [at + 1]
                following[others[0] if others else at] += [first + 1] if opener == "for" else []
                for inner in range(first, at):
                    following[inner] += [first + 1, at + 1] if pieces[inner].kind in ("break", "continue") else []
        for block in blocks:
            kind = pieces[block[0]].kind
            piece.in_loop |= kind == "for"
            piece.silent |= kind in _SILENT
            tests = [pieces[tag] for tag in block if kind == "if" and pieces[tag].kind != "else"]
            piece.branches += tuple((test.condition, test is pieces[block[-1]]) for test in tests)
        if piece.opens_block:
            blocks.append([at])
    return following
