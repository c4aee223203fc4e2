"""Parses YAML into nodes with text positions, so that an edit can change one span and keep the formatting."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from dbt_dex.base.edits import BOM
from dbt_dex.files.inputs import YAML_LOADER, PastLimit, require_bounded_yaml
from dbt_dex.sql.splices import line_end


class Document:
    def __init__(self, text: str) -> None:
        """A text that is not valid YAML, or is past the limits, has no entries."""
        self.text, self.shift = text, int(text.startswith(BOM))
        try:
            require_bounded_yaml(text, "it")
            self.root = Entry(self, yaml.compose(text[self.shift :], YAML_LOADER))
        except (yaml.YAMLError, PastLimit):
            self.root = Entry(self, None)

    def scalars_at(self, offset: int) -> list[Entry]:
        """The key or value that is written at an offset, once for each place that anchors and aliases give it."""
        found, pending = [], [self.root]
        while pending:
            entry = pending.pop()
            if entry.is_scalar and entry.span[0] <= offset < entry.span[1]:
                found.append(entry)
            elif not entry.is_scalar:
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

    @cached_property
    def aliases(self) -> dict[tuple[int, int], tuple[int, int]]:
        """The span of each alias, by its parent's id and its index there. PyYAML gives only the anchor's position."""
        found: dict[tuple[int, int], tuple[int, int]] = {}
        holders: list[tuple[yaml.Node | None, Iterator[tuple[int, yaml.Node]]]] = []
        for event in yaml.parse(self.text[self.shift :], YAML_LOADER) if self.shared else ():
            if isinstance(event, yaml.CollectionEndEvent):
                holders.pop()
            elif isinstance(event, yaml.NodeEvent):
                at, node = next(holders[-1][1]) if holders else (0, self.root.node)
                if isinstance(event, yaml.CollectionStartEvent):
                    holders.append((node, enumerate(_children(node))))
                elif isinstance(event, yaml.AliasEvent):
                    found[id(holders[-1][0]), at] = self.offsets(event)
        return found

    def offsets(self, marked: Any) -> tuple[int, int]:
        return marked.start_mark.index + self.shift, marked.end_mark.index + self.shift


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
    at: int = 0
    """Its position in its parent, where a mapping's keys count too."""

    def __bool__(self) -> bool:
        return self.node is not None

    def __getitem__(self, name: str) -> Entry:
        return next((entry for entry in self.pairs() if entry.name == name), Entry(self.document, None))

    def __iter__(self) -> Iterator[Entry]:
        """The items of a list."""
        items = self.node.value if isinstance(self.node, yaml.SequenceNode) else ()
        return (Entry(self.document, item, None, self, at) for at, item in enumerate(items))

    def pairs(self) -> list[Entry]:
        """The values of a mapping, each with its `key`. Its own come before those that it merges."""
        own, merged = [], []
        for entry in self.written_parts() if isinstance(self.node, yaml.MappingNode) else ():
            if entry.key and entry.key.node and entry.key.node.tag.endswith(":merge"):
                merged += [pair for source in (list(entry) or [entry]) for pair in source.pairs()]
            else:
                own.append(entry)
        return own + [entry for entry in merged if all(entry.name != other.name for other in own)]

    def written_parts(self) -> list[Entry]:
        """A list's items or a mapping's values as written: a merge key (`<<`) is listed, and not followed."""
        if not isinstance(self.node, yaml.MappingNode):
            return list(self)
        return [
            Entry(self.document, value, Entry(self.document, key, None, self, 2 * at), self, 2 * at + 1)
            for at, (key, value) in enumerate(self.node.value)
        ]

    def loaded(self) -> Any:
        return yaml.constructor.SafeConstructor().construct_document(self.node) if self.node else None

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
    def line(self) -> int:
        return self.node.start_mark.line + 1 if self.node and self.node.start_mark else 1

    @property
    def is_shared(self) -> bool:
        return id(self.node) in self.document.shared

    @property
    def holds_shared(self) -> bool:
        return self.is_shared or any(
            part.holds_shared or (part.key and part.key.is_shared) for part in self.written_parts()
        )

    @property
    def is_block_text(self) -> bool:
        return getattr(self.node, "style", None) in ("|", ">")

    @property
    def is_alias(self) -> bool:
        return self._alias is not None

    @property
    def _alias(self) -> tuple[int, int] | None:
        return self.document.aliases.get((id(self.parent.node), self.at)) if self.parent else None

    @property
    def span(self) -> tuple[int, int]:
        """Its text, without a scalar's anchor or tag, and without the comments after a block."""
        text, (start, end) = self.document.text, self.document.offsets(self.node)
        if self.is_scalar:
            if prefix := _PROPERTIES.match(text, start, end):
                start = prefix.end()
        elif not self.is_flow:
            # PyYAML runs a block on to the next entry.
            children = _children(self.node)
            end = Entry(self.document, children[-1], None, self, len(children) - 1).written_span[1]
        return start, start + len(text[start:end].rstrip(" \t\r\n"))

    @property
    def written_span(self) -> tuple[int, int]:
        """Its `span`, or that of the alias which stands for it here."""
        return self._alias or self.span

    @property
    def written_start(self) -> int:
        """Where it begins here, anchor and tag included."""
        return (self._alias or self.document.offsets(self.node))[0]

    def offset_of(self, start: int, end: int) -> int | None:
        """Where a part of a scalar's value is written, whatever the quoting and folding; `None` if it is escaped."""
        first, last = self.span
        text, part = self.document.text, self.value[start:end]
        if self.is_block_text:
            first = line_end(text, first)
        pattern = re.compile(rf"(?:(?<!\w)|(?<=\\[nt])){re.escape(part)}(?!\w)")
        in_value = [found.start() for found in pattern.finditer(self.value)]
        in_text = [found.start() for found in pattern.finditer(text, first, last)]
        return in_text[in_value.index(start)] if start in in_value and len(in_text) == len(in_value) else None


_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)+")
