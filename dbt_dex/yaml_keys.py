"""Sets a key or adds a list item in a settings file by splicing its text, so that every other byte stays."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import yaml

from dbt_dex.edits import BOM, in_style_of
from dbt_dex.errors import DexError
from dbt_dex.inputs import load_yaml_mapping


def set_key(text: str, name: str, keys: Sequence[str], value: Any) -> str:
    def expect(document: dict[str, Any]) -> None:
        for key in keys[:-1]:
            document[key] = dict(document.get(key) or {})
            document = document[key]
        document[keys[-1]] = value

    return _checked(text, name, keys, lambda plain: _set(plain, yaml.compose(plain), keys, value), expect)


def append_item(text: str, name: str, key: str, item: dict[str, Any]) -> str:
    def splice(plain: str) -> str:
        root = yaml.compose(plain)
        items = _child(root, key)
        if not isinstance(items, yaml.SequenceNode) or not items.value:
            return _set(plain, root, [key], [item])
        return _append(plain, items, item if items.flow_style else [item])

    return _checked(
        text, name, [key], splice, lambda document: document.update({key: [*(document.get(key) or ()), item]})
    )


def _checked(
    text: str, name: str, keys: Sequence[str], splice: Callable[[str], str], expect: Callable[[Any], None]
) -> str:
    """A splice counts only if the file then means exactly what was intended."""
    expected = load_yaml_mapping(text, name)
    plain = text.removeprefix(BOM).replace("\r\n", "\n")
    try:
        expect(expected)
        result = splice(plain if plain.endswith("\n") or not plain else f"{plain}\n")
        if yaml.safe_load(result) == expected:
            return in_style_of(text, result) if text else result
    except (yaml.YAMLError, TypeError, ValueError):
        pass
    raise DexError(
        f"`{'.'.join(keys)}` in {name} is written in a way that cannot be edited safely.", "Edit it by hand."
    )


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def _set(text: str, node: yaml.Node | None, keys: Sequence[str], value: Any, parent: yaml.Node | None = None) -> str:
    if keys and (child := _child(node, keys[0])):
        return _set(text, child, keys[1:], value, node)
    for key in reversed(keys):
        value = {key: value}
    if keys and isinstance(node, yaml.MappingNode) and node.value:
        return _append(text, node, value)
    if node is None or (parent is None and not node.value and isinstance(node, yaml.ScalarNode)):
        return text + _block(value, 0)
    start, end = node.start_mark.index, _end(text, node)
    if isinstance(value, dict | list) and isinstance(parent, yaml.MappingNode) and not parent.flow_style:
        line_end = text.index("\n", end)
        key_line = text[:start].rstrip(" ") + text[end : line_end + 1]
        return key_line + _block(value, parent.start_mark.column + 2) + text[line_end + 1 :]
    return f"{text[:start]}{' ' * (start == end)}{json.dumps(value, ensure_ascii=False)}{text[end:]}"


def _append(text: str, node: yaml.CollectionNode, value: Any) -> str:
    last = node.value[-1]
    end = _end(text, last[1] if isinstance(node, yaml.MappingNode) else last)
    if node.flow_style:
        written = json.dumps(value, ensure_ascii=False)
        return f"{text[:end]}, {written[1:-1] if isinstance(node, yaml.MappingNode) else written}{text[end:]}"
    line_end = text.index("\n", end) + 1
    first = node.value[0][0] if isinstance(node, yaml.MappingNode) else None
    column = (
        first.start_mark.column
        if first
        else text.rindex("-", 0, node.value[0].start_mark.index) - _line_start(text, node)
    )
    gap = "\n" if column == 0 and first and "\n\n" in text else ""
    return f"{text[:line_end]}{gap}{_block(value, column)}{text[line_end:]}"


def _line_start(text: str, sequence: yaml.Node) -> int:
    return text.rfind("\n", 0, text.rindex("-", 0, sequence.value[0].start_mark.index)) + 1


def _end(text: str, node: yaml.Node) -> int:
    """Where a node's own text ends; PyYAML runs a block on to the next thing, comments included."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return max(len(text[: node.end_mark.index].rstrip()), int(node.start_mark.index))


def _block(value: Any, indent: int) -> str:
    return re.sub(r"(?m)^(?=.)", " " * indent, yaml.safe_dump(value, sort_keys=False, width=1000, allow_unicode=True))
