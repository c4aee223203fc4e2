"""Finds the line of a source file that a line of compiled SQL, or a name, came from."""

import re
from bisect import bisect_left
from difflib import SequenceMatcher
from functools import lru_cache

from dbt_dex.base.alignment import matching_lines

_COMMENTS = re.compile(r"\{#.*?#\}|/\*.*?\*/|--[^\n]*", re.DOTALL)


def lines_naming(text: str, name: str) -> list[int]:
    """The lines on which a name stands as a whole word, outside comments."""
    code = _COMMENTS.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE)
    return [number for number, line in enumerate(code.split("\n"), 1) if word.search(line)]


def source_line(source: str, compiled: str | None, compiled_line: int | None, name: str | None) -> int | None:
    aligned = _align(source, compiled, compiled_line) if compiled and compiled_line else None
    naming = lines_naming(source, name) if name else []
    if aligned is None:
        return next(iter(naming), None)
    on_that_line = name and compiled and compiled_line in lines_naming(compiled, name)
    return min(naming, key=lambda line: abs(line - aligned)) if naming and on_that_line else aligned


def _align(source: str, compiled: str, line: int) -> int:
    written, rendered, matches = _aligned(source, compiled)
    at = min(line, len(rendered)) - 1
    after = bisect_left(matches, (at, 0))
    (_, first), (below, last) = matches[after - 1], matches[after]
    if below == at:
        return last + 1

    def likeness(index: int) -> float:
        # What a macro or a loop made resembles no line, so a line with a Jinja expression is the best guess.
        ratio = SequenceMatcher(None, written[index], rendered[at]).ratio()
        return ratio + 0.25 * ("{{" in written[index])

    first += 1
    return max(range(max(first - (first == last) * 3, 0), max(last, 1)), key=likeness) + 1


@lru_cache(8)
def _aligned(source: str, compiled: str) -> tuple[list[str], list[str], list[tuple[int, int]]]:
    """The lines of each, and the indexes of those that match, compiled first, between two made-up matches."""
    written, rendered = ([text.strip() for text in sql.split("\n")] for sql in (source, compiled))
    # Jinja leaves many blank lines, which say nothing of where they came from.
    matches = matching_lines([text or "\n" for text in written], rendered)
    return written, rendered, [(-1, -1), *matches.items(), (len(rendered), len(written))]
