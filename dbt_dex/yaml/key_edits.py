"""Sets, appends and removes YAML values by key path. It reparses each result to check that nothing else changed."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from dbt_dex.base.edits import BOM
from dbt_dex.base.errors import DexError
from dbt_dex.files.inputs import load_yaml_mapping
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document, Entry
from dbt_dex.yaml.dump import dump

Keys = Sequence[str | int]
"""A path into a document: mapping keys and list indexes."""


class UnsafeEdit(DexError):
    def __init__(self, name: str, keys: Keys, *, shared: bool) -> None:
        why = "is shared through a YAML anchor, so it" if shared else "is written in a way that"
        self.reason = f"`{'.'.join(map(str, keys))}` in {name} {why} cannot be edited safely"
        self.fix = "Write that entry out in full first." if shared else "Edit it by hand."
        super().__init__(f"{self.reason}.", self.fix)


def entry_at(root: Entry, keys: Keys) -> Entry:
    for key in keys:
        root = root[key] if isinstance(key, str) else next(iter(list(root)[key:]), Entry(root.document, None))
    return root


def set_key(text: str, name: str, keys: Keys, value: Any, *, after: str | None = None) -> str:
    """Missing parent mappings are created. A new key goes `after` that one, or last."""
    return _checked(text, name, keys, lambda root: [_set(root, keys, value, after)], lambda _: value)


def append_item(text: str, name: str, key: str | Keys, item: Any) -> str:
    keys = [key] if isinstance(key, str) else key

    def make(root: Entry) -> list[Splice]:
        listed = entry_at(root, keys)
        return [yaml_edits.add_item(listed, item) if list(listed) else _set(root, keys, [item])]

    return _checked(text, name, keys, make, lambda items: [*(items or ()), item])


def remove_item(text: str, name: str, keys: Keys, at: int) -> str:
    def make(root: Entry) -> list[Splice]:
        return yaml_edits.remove_keeping_list(list(entry_at(root, keys))[at])

    return _checked(text, name, keys, make, lambda items: items[:at] + items[at + 1 :])


def _set(entry: Entry, keys: Keys, value: Any, after: str | None = None) -> Splice:
    # A key that is only merged in is overridden by one of the mapping's own.
    if keys and (child := entry_at(entry, keys[:1])) and (child.parent is entry or len(keys) > 1):
        return _set(child, keys[1:], value, after)
    for key in reversed(keys[1:]):
        value = {key: value}
    if keys and (entry.written_parts() or (entry.is_flow and not entry.parent)):
        return yaml_edits.add_key(entry, str(keys[0]), value, after=after)
    value = {keys[0]: value} if keys else value
    if entry.parent:
        return yaml_edits.set_value(entry, value)
    text = entry.document.text
    line_end = "" if text.removeprefix(BOM)[-1:] in ("", "\r", "\n") else "\n"
    return Splice(len(text), len(text), line_end + dump(value))


def _checked(
    text: str, name: str, keys: Keys, make: Callable[[Entry], list[Splice]], change: Callable[[Any], Any]
) -> str:
    # A `|` text at the very end of a file gains a line end when anything is added below it.
    meanings = [load_yaml_mapping(each, name) for each in ([text] if text.endswith("\n") else [text, f"{text}\n"])]
    try:
        result = splice(text, make(Document(text).root))
        if load_yaml_mapping(result, name) in (_changed(each, keys, change) for each in meanings):
            return result
    except (yaml_edits.SharedEntry, DexError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise UnsafeEdit(name, keys, shared=isinstance(error, yaml_edits.SharedEntry)) from error
    raise UnsafeEdit(name, keys, shared=False)


def _changed(value: Any, keys: Keys, change: Callable[[Any], Any]) -> Any:
    """Copies each container on the path, so that an edit which would also show through an anchor is noticed."""
    if not keys:
        return change(value)
    outer = copy(value) if value else {}
    outer[keys[0]] = _changed(outer[keys[0]] if isinstance(keys[0], int) else outer.get(keys[0]), keys[1:], change)
    return outer
