"""Whether stored JSON has the form that its reader expects. pydantic would take longer to import than `apply` to run.

A shape is a type, `None`, a literal string, a tuple of alternatives, `[shape]` for a list, `{str: shape}` for a
mapping, `{"key": shape}` for a record, or a function that says yes or no. A key that is missing counts as `None`.
"""

from datetime import datetime
from math import isfinite
from typing import Any

TEXT_OR_NONE = (str, None)
FINDING = {
    "code": str,
    "severity": ("error", "warning", "info"),
    "message": str,
    **dict.fromkeys(("fix", "path", "node", "column"), TEXT_OR_NONE),
    "line": (int, None),
    "data": dict,
}


def fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, type):
        return type(value) is shape
    if isinstance(shape, tuple):
        return any(fits(value, option) for option in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return False
        if str in shape:
            return all(fits(item, shape[str]) for item in value.values())
        return all(fits(value.get(key), inner) for key, inner in shape.items())
    return bool(shape(value) if callable(shape) else value == shape)


def amount(value: Any) -> bool:
    return type(value) in (int, float) and isfinite(value) and value >= 0


def moment(value: Any) -> bool:
    try:
        return datetime.fromisoformat(value).tzinfo is not None
    except (TypeError, ValueError):
        return False
