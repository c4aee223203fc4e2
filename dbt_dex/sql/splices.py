"""Edits to a text by position. Every other character stays as it is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

Span = tuple[int, int]
_LINE_END = re.compile(r"\r\n?|\n")


class Splice(NamedTuple):
    start: int
    end: int
    text: str


class Overlap(ValueError):
    def __init__(self, offset: int) -> None:
        self.offset = offset


def splice(text: str, splices: Iterable[Splice]) -> str:
    """Apply splices, each once. A line feed in the new text becomes the line end that is used at that place."""
    parts, at = [], 0
    for start, end, new in sorted(dict.fromkeys(splices), key=lambda each: each[:2]):
        if start < at:
            raise Overlap(start)
        parts += [text[at:start], re.sub(r"\r?\n", _ending_at(text, start), new) if "\n" in new else new]
        at = end
    return "".join(parts) + text[at:]


def _ending_at(text: str, offset: int) -> str:
    found = _LINE_END.search(text, offset - (text[offset - 1 : offset + 1] == "\r\n"))
    return found[0] if found else ["\n", *_LINE_END.findall(text)][-1]


def line_start(text: str, offset: int) -> int:
    feed = text.rfind("\n", 0, offset)
    return max(feed, text.rfind("\r", feed + 1, offset)) + 1 or int(text.startswith("\ufeff") and offset > 0)


def line_end(text: str, offset: int) -> int:
    """The offset of the line end that follows, or the end of the text."""
    found = _LINE_END.search(text, offset)
    return found.start() if found else len(text)


def deletion(text: str, start: int, end: int, comment: str | None = None) -> Splice:
    """Delete a span, with its lines when nothing else is on them but a comment about it."""
    rest = text[end : line_end(text, end)].strip()
    if text[line_start(text, start) : start].strip() or (rest and not (comment and rest.startswith(comment))):
        return Splice(start, end, "")
    ending = _LINE_END.search(text, end)
    return Splice(line_start(text, start), ending.end() if ending else len(text), "")


def closing_gap(text: str, cut: Splice, *, at_end: bool = False) -> Splice:
    """Of the blank lines on both sides of deleted lines, take one too. With `at_end`, the text's end counts as one."""
    blank = re.search(r"(?:\n|\r(?!\n))(\r\n?|\n)\Z", text[max(cut.start - 3, 0) : cut.start])
    if blank and (text.startswith(("\r", "\n"), cut.end) or (at_end and cut.end == len(text))):
        return cut._replace(start=cut.start - len(blank[1]))
    return cut
