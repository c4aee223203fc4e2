"""Maps positions in a Jinja template's output back to the template's source."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dbt_dex.sql.splices import Span
from dbt_dex.sql.templates import Piece, Template, whole_word

_MOST_PAIRINGS = 40_000
_VISIBLE = re.compile(r"\S")


def align(template: Template, output: str) -> Alignment:
    """Find the run of the template that explains most of an output as literal text."""
    literals = {
        at: re.sub(r"\r\n?", "\n", template.text[piece.start : piece.end])
        for at, piece in enumerate(template.pieces)
        if piece.kind == "text" and not piece.silent
    }
    if "\r" in output:  # Text with no tags never passes through Jinja, so it keeps its line ends.
        literals |= {
            at: written
            for at, literal in literals.items()
            if literal not in output and (written := template.text[template.pieces[at].start : template.pieces[at].end])
        }
    # Each copy of a text is tried at each of its occurrences, so a comma between hundreds of tags is passed over.
    common = {text for text, n in Counter(literals.values()).items() if n * output.count(text) > _MOST_PAIRINGS}
    literals = {at: literal for at, literal in literals.items() if literal not in common}
    entries: dict[int, list[tuple[int, bool]]] = {at: [] for at in (*literals, len(template.pieces))}
    for before in (-1, *literals):
        for after, gap in _following(template, before, literals):
            entries[after].append((before, gap))
    found = [(start, at) for at, literal in literals.items() for start in _occurrences(output, literal)]
    runs = {at: _Runs() for at in (-1, *literals)}
    runs[-1].add(_Match(0, 0, 0, -1, None), output)
    best = None
    for start, at in [*sorted(found), (len(output), len(template.pieces))]:
        earlier = [match for before, gap in entries[at] if (match := runs[before].before(start, gap))]
        best = max(earlier, key=lambda match: match.score, default=None)
        if best and at in literals:
            size = len(literals[at])
            runs[at].add(_Match(best.score + size, start, start + size, at, best), output)
    matches = []
    while best and best.piece >= 0:
        matches.append((best.start, best.end, template.pieces[best.piece]))
        best = best.earlier
    return Alignment(template, matches[::-1], literals.keys())


def _between(template: Template, first: int, last: int, literals: Collection[int]) -> list[Piece]:
    """The pieces on any path from one literal to another that passes through no third literal."""
    earlier, pending = defaultdict[int, list[int]](list), [first]
    while pending:
        at = pending.pop()
        for step in template.after(at):
            if not earlier[step] and step < len(template.pieces) and step not in literals:
                pending.append(step)
            earlier[step].append(at)
    found, pending = set[int](), list(earlier[last])
    while pending:
        if (at := pending.pop()) != first and at not in found:
            found.add(at)
            pending += earlier[at]
    return [template.pieces[at] for at in sorted(found, key=lambda at: (at < first, at))]


def _following(template: Template, at: int, literals: Collection[int]) -> set[tuple[int, bool]]:
    """The literals that may come next, each with whether a tag may write something before it."""
    found, seen = set(), set()
    pending = [(step, False) for step in template.after(at)]
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        step, gap = state
        piece = template.pieces[step] if step < len(template.pieces) else None
        if piece is None or step in literals:
            found.add(state)
        else:
            writes = piece.kind in ("text", "output", "call", "filter", "include") and not piece.silent
            pending += [(following, gap or writes) for following in template.after(step)]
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
        between = _between(self.template, first, last, self.literals) if self.matches else pieces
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


def _occurrences(text: str, part: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + 1)
