"""Makes one edit after another to a properties file, in the file's own style."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import yaml

from dbt_dex.lineage.yaml_text import Document, Entry
from dbt_dex.nodes import Node
from dbt_dex.refactor.yaml_edits import SharedEntry, add_item, add_key, written
from dbt_dex.sql.splices import Splice, line_end, line_start, splice

Finder = Callable[[Entry], Entry]
"""Finds an entry from the root. Every edit moves the entries, so none is kept."""


class YamlWriter:
    def __init__(self, text: str) -> None:
        empty = not Document(text).root.pairs()
        self.text = text + ("\n" * bool(text and not text.endswith("\n")) + "version: 2\n") * empty

    def entry_of(self, node: Node) -> Finder:
        if node.kind == "source":
            return self.item(self.item(lambda root: root, "sources", node.dbt.source_name), "tables", node.dbt.name)
        return self.item(lambda root: root, f"{node.kind}s", node.dbt.name)

    def add_test(self, holder: Finder, test: dict[str, Any], once: Sequence[str] | None = None) -> bool:
        """False when the holder has a test of that kind already. With `once`, only those kinds count."""
        key = "tests" if self.find(holder)["tests"] else "data_tests"
        listed = {item.value or item.pairs()[0].name for item in self.find(holder)[key]}
        if listed.intersection(test, test if once is None else once):
            return False
        self.append(holder, key, test)
        return True

    def find(self, finder: Finder) -> Entry:
        return finder(Document(self.text).root)

    def apply(self, *splices: Splice) -> None:
        self.text = splice(self.text, splices)

    def item(self, holder: Finder, key: str, name: str) -> Finder:
        """The entry of that name in a list, made if it is not there."""

        def finder(root: Entry) -> Entry:
            listed = holder(root)[key]
            return next((item for item in listed if item["name"].value.lower() == name.lower()), listed["absent"])

        if not self.find(finder):
            self.append(holder, key, {"name": name})
        return finder

    def append(self, holder: Finder, key: str, item: Any) -> None:
        listed = self.find(holder)[key]
        if list(listed) or listed.is_flow:
            self.apply(self._as_block(add_item(listed, item), listed, [item]))
        else:
            self.set(holder, [key], [item])

    def set(self, holder: Finder, keys: Sequence[str], value: Any) -> None:
        mapping, keys = self.find(holder), list(keys)
        while len(keys) > 1 and isinstance(mapping[keys[0]].node, yaml.MappingNode):
            mapping = mapping[keys.pop(0)]
        for key in reversed(keys[1:]):
            value = {key: value}
        existing = mapping[keys[0]]
        if not existing or not existing.key or existing.parent is not mapping:
            after = "name" if keys[0] == "description" else None
            self.apply(self._as_block(add_key(mapping, keys[0], value, after=after), mapping, {keys[0]: value}))
        elif existing.is_shared or mapping.is_shared:
            raise SharedEntry
        elif existing.node and yaml.constructor.SafeConstructor().construct_document(existing.node) != value:
            start, end = existing.key.span[0], max(existing.span[1], existing.key.span[1] + 1)
            if mapping.is_flow or not isinstance(value, dict | list):
                self.apply(Splice(start, end, f"{keys[0]}: {written(value)}"))
            else:
                self.apply(
                    Splice(
                        start,
                        line_end(self.text, end),
                        _block({keys[0]: value}, start - line_start(self.text, start)).lstrip(),
                    )
                )

    def _as_block(self, one_line: Splice, collection: Entry, value: Any) -> Splice:
        """Spread what would be one long line, unless its surroundings are in flow style."""
        if collection.is_flow:
            return one_line
        indent = len(one_line.text) - len(one_line.text.lstrip()) - 1
        return one_line._replace(text=f"\n{_block(value, indent)}")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, not any(isinstance(item, dict) for item in data))


_Dumper.add_representer(list, _Dumper.represent_list)


def _block(value: Any, indent: int) -> str:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=100_000, allow_unicode=True)
    return re.sub(r"(?m)^(?=.)", " " * indent, text.rstrip("\n"))
