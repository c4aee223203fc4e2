"""A YAML file's nodes with their places in its text, so that an edit can splice and never has to dump."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import yaml

from dbt_dex.edits import BOM

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Document:
    def __init__(self, text: str) -> None:
        """A text that is not valid YAML has no entries."""
        self.text, self.shift = text, int(text.startswith(BOM))
        try:
            self.root = Entry(self, yaml.compose(text[self.shift :], _LOADER))
        except yaml.YAMLError:
            self.root = Entry(self, None)

    def scalars_at(self, offset: int) -> list[Entry]:
        """The key or value that is written at an offset, once for each place that anchors and aliases give it."""
        found, pending = [], [self.root]
        while pending:
            entry = pending.pop()
            if entry.is_scalar and entry.span[0] <= offset < entry.span[1]:
                found.append(entry)
            elif not entry.is_scalar and not entry.is_inside_itself:
                pending += [*entry, *(part for pair in entry.pairs() for part in (pair, pair.key) if part)]
        return found

    @cached_property
    def shared(self) -> set[int]:
        """The nodes that an alias or a merge key puts in more than one place."""
        seen, shared, pending = set[int](), set[int](), [self.root.node] if "*" in self.text else []
        while pending:
            node = pending.pop()
            if id(node) not in shared:
                (shared if id(node) in seen else seen).add(id(node))
                pending += _children(node)
        return shared


def _children(node: yaml.Node | None) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


@dataclass(frozen=True)
class Entry:
    """A node, or the lack of one: looking up what is not there gives an empty entry."""

    document: Document
    node: yaml.Node | None
    key: Entry | None = None
    parent: Entry | None = None

    def __bool__(self) -> bool:
        return self.node is not None

    def __getitem__(self, name: str) -> Entry:
        return next((entry for entry in self.pairs() if entry.name == name), Entry(self.document, None))

    def __iter__(self) -> Iterator[Entry]:
        """The items of a list."""
        items = self.node.value if isinstance(self.node, yaml.SequenceNode) else ()
        return (Entry(self.document, item, None, self) for item in items)

    def pairs(self) -> list[Entry]:
        """The values of a mapping, each with its `key`. Its own come before those that it merges."""
        own, merged = [], []
        for key, value in self.node.value if isinstance(self.node, yaml.MappingNode) else ():
            entry = Entry(self.document, value, Entry(self.document, key, None, self), self)
            if key.tag.endswith(":merge"):
                merged += [pair for source in (list(entry) or [entry]) for pair in source.pairs()]
            else:
                own.append(entry)
        return own + [entry for entry in merged if all(entry.name != other.name for other in own)]

    def scalars(self) -> Iterator[Entry]:
        """Every value at or below this entry, once."""
        seen, pending = set[int](), [self]
        while pending:
            entry = pending.pop()
            if id(entry.node) not in seen:
                seen.add(id(entry.node))
                if entry.is_scalar:
                    yield entry
                else:
                    pending += reversed([*entry, *entry.pairs()])

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.node, "flow_style", False))

    @property
    def name(self) -> str:
        return self.key.value if self.key else ""

    @property
    def value(self) -> str:
        return str(self.node.value) if isinstance(self.node, yaml.ScalarNode) else ""

    @property
    def is_inside_itself(self) -> bool:
        outer = self.parent
        while outer and outer.node is not self.node:
            outer = outer.parent
        return bool(outer)

    @property
    def is_shared(self) -> bool:
        return id(self.node) in self.document.shared

    @property
    def span(self) -> tuple[int, int]:
        """Its text, without a scalar's anchor or tag, and without the comments after a block."""
        assert self.node and self.node.start_mark and self.node.end_mark
        text, shift = self.document.text, self.document.shift
        start, end = self.node.start_mark.index + shift, self.node.end_mark.index + shift
        if self.is_scalar:
            if prefix := _PROPERTIES.match(text, start, end):
                start = prefix.end()
        elif not self.is_flow:
            # A block runs on to the next entry, and an alias at its end has the marks of its anchor.
            last = Entry(self.document, _children(self.node)[-1], None, self)
            content = start if last.is_inside_itself else max(last.span[1], start)
            aliases = [found.end() for found in _ALIAS.finditer(text, content, end) if found[0][0] != "#"]
            end = max([content, *aliases])
        return start, start + len(text[start:end].rstrip())

    def offset_of(self, start: int, end: int) -> int | None:
        """Where a part of a scalar's value is written, whatever the quoting and folding; `None` if it is escaped."""
        first, last = self.span
        text, part = self.document.text, self.value[start:end]
        if text[first : first + 1] in ("|", ">"):
            first = text.find("\n", first) + 1
        pattern = re.compile(rf"(?:(?<!\w)|(?<=\\[nt])){re.escape(part)}(?!\w)")
        in_value = [found.start() for found in pattern.finditer(self.value)]
        in_text = [found.start() for found in pattern.finditer(text, first, last)]
        return in_text[in_value.index(start)] if start in in_value and len(in_text) == len(in_value) else None


_ALIAS = re.compile(r"#.*|\*\S+")
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)+")
