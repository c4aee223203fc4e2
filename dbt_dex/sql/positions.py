"""Finds the line of a source file that a line of compiled SQL, or a name, came from."""

import re
from difflib import SequenceMatcher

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
    written, rendered = ([text.strip() for text in sql.split("\n")] for sql in (source, compiled))
    at = min(line, len(rendered)) - 1
    blocks = SequenceMatcher(lambda text: not text, written, rendered, autojunk=False).get_opcodes()
    tag, first, last, rendered_first, _ = next(block for block in blocks if block[3] <= at < block[4])
    if tag == "equal":
        return first + at - rendered_first + 1

    def likeness(index: int) -> float:
        # What a macro or a loop made resembles no line, so a line with a Jinja expression is the best guess.
        ratio = SequenceMatcher(None, written[index], rendered[at]).ratio()
        return ratio + 0.25 * ("{{" in written[index])

    return max(range(max(first - (first == last) * 3, 0), max(last, 1)), key=likeness) + 1
