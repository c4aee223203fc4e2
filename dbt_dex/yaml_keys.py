"""Sets a key, or adds or removes a list item, in a YAML file by splicing its text, so that every other byte stays."""

import json
import re
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import yaml

from dbt_dex.edits import BOM, in_style_of
from dbt_dex.errors import DexError
from dbt_dex.inputs import load_yaml_mapping

Keys = Sequence[str | int]
"""A way into a document: keys, and positions in lists."""


class OneLine(dict[str, Any]):
    """A mapping that is written as `{a: 1, b: 2}`."""


def dump(value: Any) -> str:
    """New YAML, laid out as dbt's documentation does."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=10_000, allow_unicode=True)


def set_key(text: str, name: str, keys: Keys, value: Any) -> str:
    return _checked(text, name, keys, lambda plain: _set(plain, _compose(plain), keys, value), lambda _: value)


def append_item(text: str, name: str, key: str | Keys, item: Any) -> str:
    keys = [key] if isinstance(key, str) else key

    def splice(plain: str) -> str:
        items = _descendant(root := _compose(plain), keys)
        if not isinstance(items, yaml.SequenceNode) or not items.value:
            return _set(plain, root, keys, [item])
        return _append(plain, items, item if items.flow_style else [item])

    return _checked(text, name, keys, splice, lambda items: [*(items or ()), item])


def remove_item(text: str, name: str, keys: Keys, at: int) -> str:
    def splice(plain: str) -> str:
        items = _descendant(_compose(plain), keys)
        if not isinstance(items, yaml.SequenceNode):
            raise TypeError
        item, alone = items.value[at], len(items.value) == 1
        start, end = item.start_mark.index, _end(plain, item)
        if items.flow_style and at + 1 < len(items.value):
            return plain[:start] + plain[items.value[at + 1].start_mark.index :]
        if items.flow_style:
            return plain[: start if alone else _end(plain, items.value[at - 1])] + plain[end:]
        above = plain[: plain.rfind("\n", 0, plain.rindex("-", 0, start)) + 1]
        if alone:
            above = re.sub(rf"(?s)(.*{re.escape(str(keys[-1]))}['\"]? *:)", r"\1 []", above, count=1)
        below = plain[plain.index("\n", end) + 1 :]
        return (
            above.removesuffix("\n") + below if above.endswith("\n\n") and not below[:1].strip("\n") else above + below
        )

    return _checked(text, name, keys, splice, lambda items: items[:at] + items[at + 1 :])


def _checked(text: str, name: str, keys: Keys, splice: Callable[[str], str], change: Callable[[Any], Any]) -> str:
    """A splice counts only if the file then means exactly what was intended."""
    document = load_yaml_mapping(text, name)
    plain = text.removeprefix(BOM).replace("\r\n", "\n")
    try:
        expected = _changed(document, keys, change)
        result = splice(plain if plain.endswith("\n") or not plain else f"{plain}\n")
        if yaml.safe_load(result) == expected:
            return in_style_of(text, result) if text else result
    except (yaml.YAMLError, TypeError, ValueError, AttributeError):
        pass
    place = ".".join(map(str, keys))
    raise DexError(f"`{place}` in {name} is written in a way that cannot be edited safely.", "Edit it by hand.")


def _changed(value: Any, keys: Keys, change: Callable[[Any], Any]) -> Any:
    """Copies along the way, so that an edit which would also show through an anchor is noticed."""
    if not keys:
        return change(value)
    outer = copy(value) if value else {}
    outer[keys[0]] = _changed(outer[keys[0]] if isinstance(keys[0], int) else outer.get(keys[0]), keys[1:], change)
    return outer


class _Composer(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        """An alias stays where it is written; PyYAML would give the place of its anchor."""
        loader: Any = self
        if not loader.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        alias = loader.get_event()
        return yaml.ScalarNode("alias", "*", alias.start_mark, alias.end_mark)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = (
            '"'
            if re.search("^{{.*'.*}}$|[\x85\u2028\u2029]", text)
            else "|"
            if re.search(r"\n.*\S\n?\Z", text)
            else None
        )
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if "\n" in text and not style else style)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(OneLine, lambda dumper, row: dumper.represent_mapping("tag:yaml.org,2002:map", row, True))


def _compose(text: str) -> yaml.Node | None:
    root: yaml.Node | None = yaml.compose(text, _Composer)
    return root


def _descendant(node: yaml.Node | None, keys: Keys) -> yaml.Node | None:
    for key in keys:
        node = _child(node, key)
    return node


def _child(node: yaml.Node | None, key: str | int) -> yaml.Node | None:
    if isinstance(key, int):
        return node.value[key] if isinstance(node, yaml.SequenceNode) else None
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def _set(text: str, node: yaml.Node | None, keys: Keys, value: Any, parent: yaml.Node | None = None) -> str:
    if keys and (child := _child(node, keys[0])):
        return _set(text, child, keys[1:], value, node)
    for key in reversed(keys):
        value = {key: value}
    if keys and isinstance(node, yaml.MappingNode) and node.value:
        return _append(text, node, value)
    if node is None or (parent is None and not node.value and isinstance(node, yaml.ScalarNode)):
        return text + _block(value, 0)
    start, end = node.start_mark.index, _end(text, node)
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        start = text.rindex(":", 0, text.rfind("\n", 0, start) + 1) + 1
        return _set_value(text, start, end, value, parent, gap=True)
    return _set_value(text, start, end, value, parent, gap=start == end)


def _set_value(text: str, start: int, end: int, value: Any, parent: yaml.Node | None, *, gap: bool) -> str:
    if value and isinstance(value, dict | list) and isinstance(parent, yaml.MappingNode) and not parent.flow_style:
        line_end = text.index("\n", end)
        key_line = text[:start].rstrip(" ") + text[end : line_end + 1]
        return key_line + _block(value, parent.start_mark.column + 2) + text[line_end + 1 :]
    return f"{text[:start]}{' ' * gap}{_inline(value)}{text[end:]}"


def _append(text: str, node: yaml.CollectionNode, value: Any) -> str:
    last = node.value[-1]
    end = _end(text, last[1] if isinstance(node, yaml.MappingNode) else last)
    if node.flow_style:
        written = _inline(value)
        return f"{text[:end]}, {written[1:-1] if isinstance(node, yaml.MappingNode) else written}{text[end:]}"
    line_end = text.index("\n", end) + 1
    first = node.value[0][0] if isinstance(node, yaml.MappingNode) else None
    column = (
        first.start_mark.column
        if first
        else text.rindex("-", 0, node.value[0].start_mark.index) - _line_start(text, node)
    )
    spaced = column == 0 and "\n\n" in text if first else _spaced(text, node)
    gap = "\n" * spaced
    return f"{text[:line_end]}{gap}{_block(value, column)}{text[line_end:]}"


def _spaced(text: str, sequence: yaml.Node) -> bool:
    """Whether a blank line sets the last item apart."""
    items = sequence.value
    return len(items) > 1 and "\n\n" in text[_end(text, items[-2]) : items[-1].start_mark.index]


def _line_start(text: str, sequence: yaml.Node) -> int:
    return text.rfind("\n", 0, text.rindex("-", 0, sequence.value[0].start_mark.index)) + 1


def _end(text: str, node: yaml.Node) -> int:
    """Where a node's own text ends; PyYAML runs a block on to the next thing, comments included."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return max(len(text[: node.end_mark.index].rstrip()), int(node.start_mark.index))


def _inline(value: Any) -> str:
    """JSON is YAML, but for the characters that YAML takes for line ends or refuses."""
    written = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", written)


def _block(value: Any, indent: int) -> str:
    return re.sub(r"(?m)^(?=.)", " " * indent, dump(value))
