"""Makes one edit after another to a properties file, whose entries are found by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.yaml.document import Document, Entry
from dbt_dex.yaml.dump import with_short_lists
from dbt_dex.yaml.key_edits import Keys, append_item, entry_at, set_key


class YamlWriter:
    def __init__(self, text: str, path: str) -> None:
        self.path = path
        self.text = text if Document(text).root.pairs() else set_key(text, path, ["version"], 2)

    def find(self, keys: Keys) -> Entry:
        return entry_at(Document(self.text).root, keys)

    def entry_of(self, node: Node) -> Keys:
        if node.kind == "source":
            return self.item(self.item([], "sources", node.source_name), "tables", node.bare_name)
        return self.item([], f"{node.kind}s", node.bare_name)

    def item(self, holder: Keys, key: str, name: str) -> Keys:
        """The entry of that name in a list, made if it is not there."""
        names = [item["name"].value.lower() for item in self.find([*holder, key])]
        if name.lower() not in names:
            self.append(holder, key, {"name": name})
        return [*holder, key, [*names, name.lower()].index(name.lower())]

    def add_test(self, holder: Keys, test: dict[str, Any], once: Sequence[str] | None = None) -> bool:
        """False when the holder has a test of that kind already. With `once`, only those kinds count."""
        entry = self.find(holder)
        key = "tests" if entry["tests"] else "data_tests"
        listed = {item.value or item.pairs()[0].name for item in entry[key]}
        if listed.intersection(test, test if once is None else once):
            return False
        self.append(holder, key, test)
        return True

    def append(self, holder: Keys, key: str, item: Any) -> None:
        self.text = append_item(self.text, self.path, [*holder, key], with_short_lists(item))

    def set(self, holder: Keys, keys: Sequence[str], value: Any) -> None:
        existing = self.find([*holder, *keys])
        if not existing or existing.loaded() != value:
            after = "name" if keys[0] == "description" else None
            self.text = set_key(self.text, self.path, [*holder, *keys], with_short_lists(value), after=after)
