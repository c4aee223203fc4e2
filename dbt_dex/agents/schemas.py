"""JSON schemas of the edits payload, written to take few tokens and to need no `$ref`, which some clients drop."""

from collections.abc import Mapping, Sequence
from typing import Any

from dbt_dex.plans.declaration_schema import Declaration

_TEXT = {"type": "string"}


def record(properties: Mapping[str, Any], required: Sequence[str] = ()) -> dict[str, Any]:
    needed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": dict(properties), **needed, "additionalProperties": False}


EDITS = {
    "type": "array",
    "description": "Each has a path and one of: content (the whole file); old (found once) and new; op delete.",
    "items": record(
        {"path": _TEXT, "content": _TEXT, "old": _TEXT, "new": _TEXT, "op": {"enum": ["upsert", "delete"]}}, ["path"]
    ),
}


def declarations() -> dict[str, Any]:
    full = Declaration.model_json_schema()

    def slim(shape: Any) -> Any:
        if not isinstance(shape, dict):
            return shape
        if "$ref" in shape:
            return slim(full["$defs"][shape["$ref"].rpartition("/")[2]])
        if "anyOf" in shape:
            options = [option for option in shape["anyOf"] if option.get("type") != "null"]
            return slim(options[0]) if len(options) == 1 else {"anyOf": shape["anyOf"]}
        kept = {key: slim(value) for key, value in shape.items() if key not in ("title", "default", "$defs")}
        if "properties" in shape:
            kept["properties"] = {name: slim(inner) for name, inner in shape["properties"].items()}
        return kept

    description = "What models mean, such as their grain. It is written to their YAML and checked against their rows."
    return {"type": "array", "description": description, "items": slim(full)}
