"""Text edits that add, replace and remove YAML entries in the file's own style, keeping comments and formatting."""

import re
from typing import Any

from dbt_dex.sql.splices import Splice, closing_gap, deletion, line_end, line_start
from dbt_dex.yaml.document import Entry
from dbt_dex.yaml.dump import dump, inline, quoted, takes_lines

_UP_TO_DASH = re.compile(r"(?:\s|#[^\r\n]*+|[&!]\S*+)*+")
_BLANK_LINE = re.compile(r"\n\r?\n|\r\r")
_COLON = re.compile(r"(?:\s|#[^\r\n]*+)*+:")
_OPENING = re.compile(rf"{_COLON.pattern}(?:(?:\s|#[^\r\n]*+)++[&!]\S*+)*+")
"""A key's colon, with the anchor and the tag of its value."""
# A `|` text would take in an indented comment or spaces below it, and lose its last line end at the end of the file.
_UNFIT_FOR_LITERAL = re.compile(r"\Z|[\r\n]+ +(?:[#\r\n]|\Z)")


class SharedEntry(ValueError):
    """The edit would also change another place, through an anchor."""


def add_key(mapping: Entry, key: str, value: Any, *, after: str | None = None) -> Splice:
    """Add a key that a mapping lacks, after another of its keys or else after its last."""
    own = mapping.written_parts()
    return _add(mapping, next((pair for pair in own if pair.name == after), own[-1] if own else None), {key: value})


def add_item(sequence: Entry, value: Any) -> Splice:
    items = sequence.written_parts()
    return _add(sequence, items[-1] if items else None, [value])


def set_value(entry: Entry, value: Any) -> Splice:
    """Replace a value, or the alias that stands for it. A comment on its key's line stays."""
    parent, text = entry.parent, entry.document.text
    assert parent
    _require_own(parent if entry.is_alias else entry)
    start, end = entry.written_span
    _require_no_used_anchor(entry, start, end)
    if "!" in text[entry.written_start : start]:  # The old value's tag would not fit the new one.
        start = entry.written_start
    below = not (entry.is_scalar or entry.is_flow or entry.is_alias)
    spread = takes_lines(value) and not parent.is_flow
    if not entry.key or not (below or spread or start == end):
        return Splice(start, end, f" {inline(value)}" if start == end else inline(value))
    colon = _COLON.match(text, entry.key.written_span[1])
    if not colon:
        return Splice(_extent(entry)[1], _extent(entry)[1], f": {inline(value)}")
    if parent.is_flow:
        return Splice(colon.end(), max(end, colon.end()), f" {inline(value)}")
    rest = colon.end() if below else end
    comment, end = text[rest : line_end(text, rest)], line_end(text, end)
    comment = comment if comment.lstrip().startswith("#") else ""
    new = f"{comment}\n{_block(value, _column(entry) + 2, text, end)}" if spread else f" {inline(value)}{comment}"
    return Splice(colon.end(), end, new)


def remove(entry: Entry) -> Splice:
    """Remove an item of a list, or a key with its value. A collection that would be left empty goes with it."""
    assert entry.parent
    change = closing_gap(entry.document.text, _cut(entry))
    return remove(entry.parent) if len(entry.parent.written_parts()) == 1 and entry.parent.parent else change


def remove_keeping_list(item: Entry) -> list[Splice]:
    """Remove an item, with the blank line that set it apart. The last one leaves `[]`."""
    listed, text = item.parent, item.document.text
    assert listed
    cut = _cut(item)
    alone = len(listed.written_parts()) == 1
    if listed.is_flow or (alone and not listed.key):
        return [set_value(listed, []) if alone else cut]
    cut = closing_gap(text, cut, at_end=True)
    opening = _OPENING.match(text, listed.key.written_span[1]) if alone and listed.key else None
    return [cut, Splice(opening.end(), opening.end(), " []")] if opening else [cut]


def _cut(entry: Entry) -> Splice:
    parent, text = entry.parent, entry.document.text
    assert parent
    _require_own(parent)
    start, end = _extent(entry)
    _require_no_used_anchor(entry, start, end)
    siblings = parent.written_parts()
    at = [sibling.at for sibling in siblings].index(entry.at)
    shares_line = entry.key and text[line_start(text, start) : start].strip()
    if (parent.is_flow or shares_line) and at + 1 < len(siblings):
        return Splice(start, _extent(siblings[at + 1])[0], "")
    if parent.is_flow:
        return Splice(_extent(siblings[at - 1])[1] if at else start, end, "")
    if at and any(inner.is_block_text for inner in siblings[at - 1].scalars()):
        # The text above would take in the comments that are indented under this entry.
        below = re.compile(rf"(?:[^\r\n]*+(?:\s*[\r\n]) {{{_column(entry) + 1},}}(?:#|(?=[\r\n]|\Z)))*").match(
            text, end
        )
        end = line_end(text, below.end()) if below and below[0] else end
    return deletion(text, start, end, "#")


def _add(collection: Entry, last: Entry | None, new: dict[str, Any] | list[Any]) -> Splice:
    _require_own(collection)
    text = collection.document.text
    if last is None:
        end = collection.span[1] - 1
        return Splice(end, end, inline(new)[1:-1])
    end = _extent(last)[1]
    if collection.is_flow:
        is_text_item = isinstance(new, list) and isinstance(new[0], str)
        return Splice(end, end, f", {(quoted if is_text_item else inline)(new)[1:-1]}")
    end = line_end(text, end)
    gap = "\n" if _is_spaced(collection) else ""
    return Splice(end, end, f"\n{gap}{_block(new, _column(last), text, end)}")


def _is_spaced(collection: Entry) -> bool:
    """Whether blank lines set a file's sections, or a list's items, apart."""
    text, items = collection.document.text, list(collection)
    if not items:
        return not collection.parent and bool(_BLANK_LINE.search(text))
    return len(items) > 1 and bool(_BLANK_LINE.search(text[items[-2].written_span[1] : _extent(items[-1])[0]]))


def _block(value: Any, indent: int, text: str, at: int) -> str:
    lines = dump(value, literal_blocks=not _UNFIT_FOR_LITERAL.match(text, at))
    return re.sub(r"(?m)^(?=.)", " " * indent, lines.removesuffix("\n"))


def _require_own(entry: Entry) -> None:
    if entry.is_shared:
        raise SharedEntry


def _require_no_used_anchor(entry: Entry, start: int, end: int) -> None:
    if entry.holds_shared and re.search(r"&[\w-]", entry.document.text[start:end]):
        raise SharedEntry


def _column(entry: Entry) -> int:
    start = _extent(entry)[0]
    return start - line_start(entry.document.text, start)


def _extent(entry: Entry) -> tuple[int, int]:
    """An entry with its key or its dash."""
    parent, text, end = entry.parent, entry.document.text, entry.written_span[1]
    assert parent
    if entry.key:
        colon = _COLON.match(text, entry.key.written_span[1])
        key_end = colon.end() if colon else entry.key.written_span[1]
        return entry.key.written_start, end if colon and end > key_end else key_end
    if parent.is_flow:
        return entry.written_start, end
    before = _UP_TO_DASH.match(text, list(parent)[entry.at - 1].written_span[1] if entry.at else parent.span[0])
    assert before
    return before.end(), end
