"""Edits a dbt properties file (`schema.yml`), finding its models, columns and tests by name."""

import re
from collections.abc import Sequence
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.sql.splices import splice
from dbt_dex.yaml.document import Document, Entry
from dbt_dex.yaml.dump import with_short_lists
from dbt_dex.yaml.key_edits import Keys, append_item, entry_at, remove_item, set_key
from dbt_dex.yaml.splices import remove

_TEST_KEYS = ("tests", "data_tests")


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

    def remove_tests(self, model: Keys, names: re.Pattern[str]) -> None:
        """Remove the tests of a model and of its columns whose `name` matches. May raise `SharedEntry`."""
        while True:
            holders = [self.find(model), *self.find(model)["columns"]]
            tests = (test for holder in holders for key in _TEST_KEYS for test in holder[key])
            matching = (test for test in tests if any(names.fullmatch(body["name"].value) for body in test.pairs()))
            if not (found := next(matching, None)):
                return
            self.text = splice(self.text, [remove(found)])

    def append(self, holder: Keys, key: str, item: Any) -> None:
        self.text = append_item(self.text, self.path, [*holder, key], with_short_lists(item))

    def set(self, holder: Keys, keys: Sequence[str], value: Any) -> None:
        existing = self.find([*holder, *keys])
        if not existing or existing.loaded() != value:
            after = "name" if keys[0] == "description" else None
            self.text = set_key(self.text, self.path, [*holder, *keys], with_short_lists(value), after=after)


def merge_items(text: str, path: str, keys: Keys, old: list[Any], new: list[Any]) -> str:
    """Merge `new` into the list `old` at `keys`, matching items by name. Nothing else in the list is lost."""
    for item in new:
        at = next((at for at, other in enumerate(old) if _identity(other) == _identity(item)), None)
        if at is None:
            text = append_item(text, path, keys, item)
        elif isinstance(item, dict) and isinstance(old[at], dict):
            text = _merge_mapping(text, path, [*keys, at], old[at], item)
        elif isinstance(item, dict):
            text = append_item(remove_item(text, path, keys, at), path, keys, item)
            old = [*old[:at], *old[at + 1 :]]
    return text


def _merge_mapping(text: str, path: str, keys: Keys, old: dict[str, Any], new: dict[str, Any]) -> str:
    for key, value in new.items():
        if key in _TEST_KEYS:
            key = next((used for used in _TEST_KEYS if used in old), key)
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            text = _merge_mapping(text, path, [*keys, key], old[key], value)
        elif key in ("columns", *_TEST_KEYS) and "name" in new and old.get(key):
            text = merge_items(text, path, [*keys, key], old[key], value)
        elif old.get(key) != value:
            text = set_key(text, path, [*keys, key], value)
    return text


def _identity(item: Any) -> Any:
    """What makes two list items the same: a column's name, or a test's."""
    if not isinstance(item, dict):
        return item
    return str(item["name"]).lower() if "name" in item else next(iter(item), None)
