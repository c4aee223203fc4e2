"""Reads plain scalars by YAML 1.2, as dbt 2 does: there `no`, `010`, `12:30` and a date are strings."""

import re
from typing import Any

import yaml

from dbt_dex.files.inputs import YAML_LOADER

_TAG = "tag:yaml.org,2002:"
_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "merge": "<<",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
}


class _Loader(YAML_LOADER):  # type: ignore[misc, valid-type]
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _name, _pattern in _PATTERNS.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)


def load_as_dbt_2(text: str | bytes) -> Any:
    """For a text that is known to be valid YAML."""
    return yaml.load(text, _Loader)
