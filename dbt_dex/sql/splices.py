"""Edits to a text by position. Every other character stays as it is."""

from collections.abc import Iterable
from typing import NamedTuple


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
        feed = text.find("\n", start)
        feed = text.rfind("\n") if feed < 0 else feed
        crlf = feed > 0 and text[feed - 1] == "\r"
        parts += [text[at:start], new.replace("\r\n", "\n").replace("\n", "\r\n") if crlf else new]
        at = end
    return "".join(parts) + text[at:]


def line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1 or int(text.startswith("\ufeff") and offset > 0)


def line_end(text: str, offset: int) -> int:
    """The offset of the line end that follows, or the end of the text."""
    feed = text.find("\n", offset)
    return len(text) if feed < 0 else feed - (feed > offset and text[feed - 1] == "\r")


def deletion(text: str, start: int, end: int, comment: str | None = None) -> Splice:
    """Delete a span, with its lines when nothing else is on them but a comment about it."""
    rest = text[end : line_end(text, end)].strip()
    if text[line_start(text, start) : start].strip() or (rest and not (comment and rest.startswith(comment))):
        return Splice(start, end, "")
    return Splice(line_start(text, start), text.find("\n", end) + 1 or len(text), "")
