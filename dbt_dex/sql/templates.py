"""A Jinja template as Jinja's own lexer reads it, and the way back from its output to its text."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from jinja2 import Environment, TemplateSyntaxError

from dbt_dex.inputs import MAX_DEPTH
from dbt_dex.sql.splices import Span

_LEXER = Environment(keep_trailing_newline=True)
_SILENT = ("macro", "set", "call", "filter", "test", "data_test", "materialization", "docs")
"""Blocks whose text is not written where it stands."""
_MOST_PAIRINGS = 40_000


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

    def forcing(self, branches: Mapping[str, bool]) -> str:
        """The template with some conditions settled, so that a branch can be rendered that would not run."""
        parts, at = [], self.span[0]
        for piece in self.pieces:
            if piece.kind in ("if", "elif") and piece.condition in branches and len(piece.words) > 1:
                parts += [self.text[at : piece.words[1].start], str(branches[piece.condition])]
                at = piece.words[-1].end
        return "".join(parts) + self.text[at : self.span[1]]

    def piece_at(self, offset: int) -> Piece | None:
        at = bisect_right(self.pieces, offset, key=lambda piece: piece.start) - 1
        return self.pieces[at] if at >= 0 and offset < self.pieces[at].end else None

    def align(self, output: str) -> Alignment:
        """Find the run of the template that explains most of an output as literal text."""
        literals = {
            at: re.sub(r"\r\n?", "\n", self.text[piece.start : piece.end])
            for at, piece in enumerate(self.pieces)
            if piece.kind == "text" and not piece.silent
        }
        if "\r" in output:  # Text with no tags never passes through Jinja, so it keeps its line ends.
            literals |= {
                at: written
                for at, literal in literals.items()
                if literal not in output and (written := self.text[self.pieces[at].start : self.pieces[at].end])
            }
        # Each copy of a text is tried at each of its occurrences, so a comma between hundreds of tags is passed over.
        common = {text for text, n in Counter(literals.values()).items() if n * output.count(text) > _MOST_PAIRINGS}
        literals = {at: literal for at, literal in literals.items() if literal not in common}
        entries: dict[int, list[tuple[int, bool]]] = {at: [] for at in (*literals, len(self.pieces))}
        for before in (-1, *literals):
            for after, gap in self._following(before, literals):
                entries[after].append((before, gap))
        found = [(start, at) for at, literal in literals.items() for start in _occurrences(output, literal)]
        runs = {at: _Runs() for at in (-1, *literals)}
        runs[-1].add(_Match(0, 0, 0, -1, None), output)
        best = None
        for start, at in [*sorted(found), (len(output), len(self.pieces))]:
            earlier = [match for before, gap in entries[at] if (match := runs[before].before(start, gap))]
            best = max(earlier, key=lambda match: match.score, default=None)
            if best and at in literals:
                size = len(literals[at])
                runs[at].add(_Match(best.score + size, start, start + size, at, best), output)
        matches = []
        while best and best.piece >= 0:
            matches.append((best.start, best.end, self.pieces[best.piece]))
            best = best.earlier
        return Alignment(self, matches[::-1], literals.keys())

    def between(self, first: int, last: int, literals: Collection[int]) -> list[Piece]:
        """The pieces on the ways from one literal to another that pass no third."""
        earlier, pending = defaultdict[int, list[int]](list), [first]
        while pending:
            at = pending.pop()
            for step in self._next[at] if at >= 0 else [0]:
                if not earlier[step] and step < len(self.pieces) and step not in literals:
                    pending.append(step)
                earlier[step].append(at)
        found, pending = set[int](), list(earlier[last])
        while pending:
            if (at := pending.pop()) != first and at not in found:
                found.add(at)
                pending += earlier[at]
        return [self.pieces[at] for at in sorted(found, key=lambda at: (at < first, at))]

    def _following(self, at: int, literals: Collection[int]) -> set[tuple[int, bool]]:
        """The literals that may come next, each with whether a tag may write something before it."""
        found, seen = set(), set()
        pending = [(step, False) for step in (self._next[at] if at >= 0 else [0])]
        while pending:
            if (state := pending.pop()) in seen:
                continue
            seen.add(state)
            step, gap = state
            piece = self.pieces[step] if step < len(self.pieces) else None
            if piece is None or step in literals:
                found.add(state)
            else:
                writes = piece.kind in ("text", "output", "call", "filter", "include") and not piece.silent
                pending += [(following, gap or writes) for following in self._next[step]]
        return found


class _Match(NamedTuple):
    score: int
    start: int
    end: int
    piece: int
    earlier: _Match | None


class _Runs:
    """The best ways to end at each occurrence of one literal."""

    def __init__(self) -> None:
        self._improving: list[_Match] = []
        self._followed_at: dict[int, _Match] = {}

    def add(self, match: _Match, output: str) -> None:
        if not self._improving or match.score > self._improving[-1].score:
            self._improving.append(match)
        following = _VISIBLE.search(output, match.end)
        self._followed_at[following.start() if following else len(output)] = match

    def before(self, start: int, gap: bool) -> _Match | None:
        if not gap:
            return self._followed_at.get(start)
        at = bisect_right(self._improving, start, key=lambda match: match.end)
        return self._improving[at - 1] if at else None


_VISIBLE = re.compile(r"\S")


@dataclass
class Alignment:
    template: Template
    matches: list[tuple[int, int, Piece]]
    """The stretches of the output that are literal text, in order."""
    literals: Collection[int]
    """The pieces that were looked for."""

    @cached_property
    def ran(self) -> set[Piece]:
        return {piece for *_, piece in self.matches}

    def literal(self, span: Span) -> Span | None:
        """Where a part of the output is written in the template, if it is written out there."""
        at = bisect_right(self.matches, span[0], key=lambda match: match[0]) - 1
        if at < 0 or span[1] > self.matches[at][1]:
            return None
        start, end, piece = self.matches[at]
        returns = []
        if end - start != piece.end - piece.start:  # Jinja wrote each CRLF as a line feed.
            written = self.template.text[piece.start : piece.end]
            returns = [found.start() - count for count, found in enumerate(re.finditer("\r\n", written))]
        first, last = (piece.start + offset - start + bisect_left(returns, offset - start) for offset in span)
        return first, last

    def makers(self, span: Span) -> list[Piece]:
        """The `{{ }}` tags that may have written a part of the output."""
        pieces = self.template.pieces
        at = bisect_right(self.matches, span[0], key=lambda match: match[1])
        first = pieces.index(self.matches[at - 1][2]) if at else -1
        if at < len(self.matches) and self.matches[at][0] <= span[0]:
            first, at = pieces.index(self.matches[at][2]), at + 1
        last = pieces.index(self.matches[at][2]) if at < len(self.matches) else len(pieces)
        between = self.template.between(first, last, self.literals) if self.matches else pieces
        return [piece for piece in between if piece.kind in ("output", "call") and not piece.silent]

    def place(self, span: Span, name: str) -> tuple[int, str]:
        """The best offset for a name in the output, and how it gets there: sql, macro_argument, loop or macro."""
        if literal := self.literal(span):
            return literal[0], "sql"
        makers, word = self.makers(span), whole_word(name)
        looping = any(piece.in_loop for piece in makers)
        lists = [piece for piece in self.template.pieces if piece.kind in ("set", "for")]
        for piece in makers + lists:
            for string in (found for found in piece.words if found.kind == "string"):
                if hit := word.search(string.text):
                    return string.start + hit.start(), "loop" if looping and piece in lists else "macro_argument"
        writing = [piece for piece in makers if piece.words and piece.words[0].text != "config"]
        return writing[0].start if writing else self.template.span[0], "loop" if looping else "macro"


def whole_word(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])", re.IGNORECASE)


def _occurrences(text: str, part: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + 1)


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
