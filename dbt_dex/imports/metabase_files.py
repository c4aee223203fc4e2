"""Reads Metabase's transforms, as its API gives them and as its serialization writes them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from dbt_dex.base.errors import DexError
from dbt_dex.base.limits import MAX_DEPTH
from dbt_dex.imports.documents import load, shaped
from dbt_dex.sql.queries import string_literal

# Metabase seeds these four, in this order.
_BUILT_IN_TAGS = {"1": "hourly", "2": "daily", "3": "weekly", "4": "monthly"}
_VARIABLE = re.compile(r"\{\{\s*+([^{}\s](?:\s*+[^{}\s])*+)\s*+\}\}")
_OPTIONAL = re.compile(r"\[\[((?:(?!\[\[|\]\]).)*+)\]\]", re.DOTALL)


class Unsupported(Exception):
    """Why a transform cannot become a model, and what to do."""


class Target(BaseModel):
    name: str = Field(min_length=1)
    schema_name: str | None = Field(None, alias="schema")
    type: str = "table"


class Transform(BaseModel):
    name: str = Field(min_length=1)
    source: dict[str, Any]
    target: Target
    description: str | None = None
    id: int | None = None
    entity_id: str | None = None
    tag_ids: list[int | str] | None = None
    tags: list[Any] | None = None

    def native_sql(self, dialect: str | None) -> str:
        """Its SQL as Metabase runs it unattended: variables take their defaults, and clauses with none are left out."""
        if self.source.get("type") == "python":
            raise Unsupported("is written in Python", "Port it to a dbt Python model by hand.")
        query = self.source.get("query")
        query = query if isinstance(query, dict) else {}
        stages = _objects(query.get("stages") or [query])
        native = stages[0].get("native") if len(stages) == 1 else None
        holder = native if isinstance(native, dict) else {**stages[0], "query": native} if stages else {}
        if not isinstance(sql := holder.get("query"), str):
            if not (query.get("stages") or query.get("query")):
                raise Unsupported("holds no query", "Export it whole: mb transform get ID --full --json")
            raise Unsupported("is an MBQL query", "In Metabase, convert it to SQL, and export it again.")
        declared = holder.get("template-tags") or holder.get("template_tags") or {}
        named = declared if isinstance(declared, dict) else {str(tag.get("name")): tag for tag in _objects(declared)}
        tags = {name: tag if isinstance(tag, dict) else {} for name, tag in named.items()}

        def default(name: str) -> Any:
            value = tags[name].get("default")
            return value[0] if isinstance(value, list) and len(value) == 1 else value

        def optional(clause: re.Match[str]) -> str:
            if not (names := _VARIABLE.findall(clause[1])):
                return clause[0]
            return "" if any(name in tags and default(name) is None for name in names) else clause[1]

        def variable(found: re.Match[str]) -> str:
            if (name := found[1]) not in tags and not name.startswith(("#", "snippet:")):
                return found[0]
            kind = str(tags.get(name, {}).get("type") or ("card" if name.startswith("#") else "snippet"))
            if kind not in ("text", "number", "date", "boolean") or not isinstance(default(name), str | int | float):
                what = {"card": "saved question", "snippet": "snippet", "dimension": "field filter"}.get(
                    kind, "variable"
                )
                raise Unsupported(f"uses the {what} `{name}`, whose SQL or value is not in the file", "Write it out.")
            text = str(default(name))
            if kind in ("number", "boolean") and re.fullmatch(r"(?i)-?[\d.]+|true|false", text):
                return f"({text})" if text.startswith("-") else text.lower()
            return f"cast({string_literal(text, dialect)} as date)" if kind == "date" else string_literal(text, dialect)

        for _ in range(MAX_DEPTH if tags else 0):  # Clauses nest, and the innermost are settled first.
            before, sql = sql, _OPTIONAL.sub(optional, sql)
            if sql == before:
                break
        return _VARIABLE.sub(variable, sql)


def _objects(listed: Any) -> list[dict[str, Any]]:
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


@dataclass
class Export:
    transforms: list[Transform] = field(default_factory=list)
    tag_names: dict[str, str] = field(default_factory=dict)
    assumed: dict[str, str] = field(default_factory=dict)
    """The tag ids that no file names, with the names that they were given."""

    def tags_of(self, transform: Transform) -> list[str]:
        names = [self._named(tag) for tag in transform.tag_ids or () if not transform.tags]
        for tag in transform.tags or ():
            if isinstance(tag, dict):
                names.append(str(tag.get("name") or self._named(tag.get("tag_id", tag.get("id")))))
            else:
                names.append(self.tag_names.get(tag, tag) if isinstance(tag, str) else self._named(tag))
        return list(dict.fromkeys(names))

    def _named(self, tag: object) -> str:
        key = str(tag)
        if key not in self.tag_names:
            self.assumed[key] = _BUILT_IN_TAGS.get(key, f"metabase_tag_{key}")
        return self.tag_names.get(key) or self.assumed[key]


def read(path: Path, tags: Path | None) -> Export:
    inside = (file for file in path.rglob("*") if file.suffix.lower() in (".json", ".yml", ".yaml"))
    files = sorted(inside) if path.is_dir() else [path]
    export = Export()
    for file in (*files, *filter(None, [tags])):
        document = load(file)
        if isinstance(document, dict) and "source" not in document:
            document = next((document[key] for key in ("data", "transforms") if key in document), document)
        items = document if isinstance(document, list) else [document]
        for number, item in enumerate(items, 1):
            kind = _kind(item)
            if file is tags or kind == "TransformTag":
                if not (isinstance(item, dict) and item.get("name")):
                    raise DexError(f"{file} is not a list of tags.", "Make it with: mb transform-tag list --json")
                export.tag_names |= {str(item[key]): str(item["name"]) for key in ("id", "entity_id") if key in item}
            elif kind == "Transform" or (kind is None and not path.is_dir()):
                place = f"{file}, transform {number}" if len(items) > 1 else str(file)
                if isinstance(item, dict) and "source_type" in item and "source" not in item:
                    raise DexError(
                        f"{place} is a summary with no SQL.", "Export it with: mb transform get ID --full --json"
                    )
                export.transforms.append(shaped(Transform, item, place))
    if not export.transforms:
        raise DexError(f"There is no transform in {path}.", "Export one with: mb transform get ID --full --json")
    return export


def _kind(item: Any) -> str | None:
    if not isinstance(item, dict):
        return None
    if isinstance(meta := item.get("serdes/meta"), list) and meta and isinstance(meta[-1], dict):
        return meta[-1].get("model")
    return "Transform" if item.keys() & {"source", "target"} else None
