"""Splices that add to and take from a YAML document, in its own style. Comments and other entries keep their bytes."""

import json
import re
from typing import Any

import yaml

from dbt_dex.lineage.yaml_text import Entry
from dbt_dex.sql.splices import Splice, deletion, line_end, line_start


class SharedEntry(ValueError):
    """The edit would also change another place, through an anchor."""


def written(value: Any) -> str:
    """A value on one line, safe in block and in flow style."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{written(key)}: {written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w.]*", value) and yaml.safe_load(value) == value:
        return value
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def add_key(mapping: Entry, key: str, value: Any, *, after: str | None = None) -> Splice:
    """Add a key that a mapping lacks, after another of its keys or else after its last."""
    own = _own_pairs(mapping)
    anchor = next((pair for pair in own if pair.name == after), own[-1] if own else None)
    return _add(mapping, anchor, f"{written(key)}: {written(value)}")


def add_item(sequence: Entry, value: Any) -> Splice:
    items = list(sequence)
    return _add(sequence, items[-1] if items else None, f"{'' if sequence.is_flow else '- '}{written(value)}")


def set_value(scalar: Entry, value: Any) -> Splice:
    _require_own(scalar)
    start, end = scalar.span
    return Splice(start, end, f"{' ' * (start == end)}{written(value)}")


def remove(entry: Entry) -> Splice:
    """Remove an item of a list, or a key with its value. A collection that would be left empty goes with it."""
    parent, text = entry.parent, entry.document.text
    assert parent
    siblings = list(parent) or _own_pairs(parent)
    _require_own(parent)
    if any(inner.is_shared for inner in entry.scalars()) and re.search(r"&\w", text[slice(*_extent(entry))]):
        raise SharedEntry
    if len(siblings) == 1 and parent.parent:
        return remove(parent)
    start, end = _extent(entry)
    at = next(at for at, sibling in enumerate(siblings) if sibling.node is entry.node)
    shares_line = entry.key and text[line_start(text, start) : start].strip()
    if (parent.is_flow or shares_line) and at + 1 < len(siblings):
        return Splice(start, _extent(siblings[at + 1])[0], "")
    if parent.is_flow:
        return Splice(_extent(siblings[at - 1])[1] if at else start, end, "")
    return deletion(text, start, end, "#")


def _own_pairs(mapping: Entry) -> list[Entry]:
    return [pair for pair in mapping.pairs() if pair.parent is mapping]


def _require_own(entry: Entry) -> None:
    if entry.is_shared:
        raise SharedEntry


def _extent(entry: Entry) -> tuple[int, int]:
    """An entry with its key or its dash."""
    text = entry.document.text
    start, end = entry.span
    if entry.key:
        key_start, key_end = entry.key.span
        alias = re.compile(r"\s*:\s*\*[^\s,\]}]+").match(text, key_end)
        return key_start, alias.end() if alias else max(end, key_end + 1)
    assert entry.parent
    if not entry.parent.span[0] <= start < entry.parent.span[1]:
        raise SharedEntry  # It is an alias, whose own place PyYAML does not keep.
    return (start if entry.parent.is_flow else text.rfind("-", 0, start)), end


def _add(collection: Entry, last: Entry | None, new: str) -> Splice:
    _require_own(collection)
    text = collection.document.text
    if last is None:
        end = collection.span[1] - 1
        return Splice(end, end, new)
    start, end = _extent(last)
    if collection.is_flow:
        return Splice(end, end, f", {new}")
    end = line_end(text, end)
    return Splice(end, end, f"\n{' ' * (start - line_start(text, start))}{new}")
