"""Serializes new values as YAML. Existing content is never serialized again."""

import json
import re
from datetime import date
from typing import Any

import yaml


class OneLine(dict[str, Any]):
    """A mapping that is written as `{a: 1, b: 2}`."""


class _OneLineList(list[Any]):
    pass


def with_short_lists(value: Any) -> Any:
    """The same value, whose lists of plain values will be written as `[a, b]`."""
    if isinstance(value, dict):
        return {key: with_short_lists(inner) for key, inner in value.items()}
    if not isinstance(value, list):
        return value
    return list(map(with_short_lists, value)) if any(isinstance(item, dict) for item in value) else _OneLineList(value)


def takes_lines(value: Any) -> bool:
    """Whether the value is written as a block below its key."""
    return bool(value) and isinstance(value, dict | list) and not isinstance(value, OneLine | _OneLineList)


def dump(value: Any, *, literal_blocks: bool = True) -> str:
    """Laid out as dbt's documentation does. Without `literal_blocks`, a text of several lines is quoted."""
    dumper = _Dumper if literal_blocks else _QuotingDumper
    return yaml.dump(value, Dumper=dumper, sort_keys=False, width=100_000, allow_unicode=True)


def inline(value: Any) -> str:
    """A value on one line, safe in block and in flow style."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w.]*", value) and yaml.safe_load(value) == value:
        return value
    if isinstance(value, float | date):  # YAML reads JSON's `1e+20` as text.
        return yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]
    return quoted(value)


def quoted(value: Any) -> str:
    """The value as JSON, escaping the characters that YAML rejects or reads as line breaks."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)


class _Dumper(yaml.SafeDumper):
    literal_blocks = True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if re.search("^{{.*'.*}}$|[\x85\u2028\u2029]", text) else None
        if "\n" in text and not style:
            style = "|" if self.literal_blocks and re.search(r"\n.*\S\n?\Z", text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


class _QuotingDumper(_Dumper):
    literal_blocks = False


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(OneLine, lambda dumper, row: dumper.represent_mapping("tag:yaml.org,2002:map", row, True))
_Dumper.add_representer(_OneLineList, lambda dumper, row: dumper.represent_sequence("tag:yaml.org,2002:seq", row, True))
