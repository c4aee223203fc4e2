"""Finds the line on which a properties file describes a node, or a name in that node's entry."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from dbt_dex.base.nodes import Node
from dbt_dex.sql.positions import lines_naming
from dbt_dex.yaml.document import Document, Entry

_SECTIONS = {"analysis": "analyses", "saved_query": "saved_queries", "test": "data_tests"}
_parsed = lru_cache(8)(Document)


def yaml_line(text: str, node: Node, *names: str) -> int | None:
    """Each name is looked for inside the one before it. The line is that of the last one found."""
    root = _parsed(text).root
    entries = entries_of(root, node)
    line = entries[0].line if entries else None
    for name in names:
        if found := next(filter(None, (_find(entry, name) for entry in entries or [root])), None):
            entries, line = [found[0]], found[1]
    return line


def entries_of(root: Entry, node: Node) -> list[Entry]:
    """A version's own entry comes before that of its model."""
    if node.kind == "source":
        listed = [table for source in _named(root["sources"], node.source_name) for table in source["tables"]]
    else:
        listed = list(root[_SECTIONS.get(node.kind, f"{node.kind}s")])
    # A metric or a semantic model may be written inside another definition.
    if node.kind == "metric":
        listed += [metric for model in root["models"] for metric in model["metrics"]]
        listed += [measure for model in root["semantic_models"] for measure in model["measures"]]
    elif node.kind == "semantic_model":
        listed += [model for model in root["models"] if model["semantic_model"]]
        if renamed := _named((model["semantic_model"] for model in root["models"]), node.bare_name):
            return [renamed[0].parent or renamed[0]]
    entries = _named(listed, node.bare_name)[:1]
    return [each for entry in entries for each in entry["versions"] if each["v"].value == str(node.version)] + entries


def _named(items: Iterable[Entry], name: str) -> list[Entry]:
    return [item for item in items if item["name"].value.lower() == name.lower()]


def _find(entry: Entry, name: str) -> tuple[Entry, int] | None:
    """A column of that name; else a key or a named item; else a value that mentions it."""
    inside = list(_descendants(entry))
    for each in [*_named(entry["columns"], name), *inside]:
        if name.lower() in (each.name.lower(), each["name"].value.lower()):
            return each, _line_of_alias(each) or (each.key or each).line
    for each in sorted(inside, key=lambda each: each.name != "expr"):
        if each.is_scalar and (lines := lines_naming(each.document.text[slice(*each.span)], name)):
            return each, _line_of_alias(each) or each.document.text.count("\n", 0, each.span[0]) + lines[0]
    return None


def _line_of_alias(entry: Entry) -> int | None:
    """What an alias stands for is written in another entry, which is not the one to fix."""
    own = entry.document.text.count("\n", 0, entry.written_start) + 1 if entry.is_alias else None
    return (_line_of_alias(entry.parent) if entry.parent else None) or own


def _descendants(entry: Entry) -> Iterator[Entry]:
    """In the file's order, but with columns last, and without descriptions or other versions."""
    for child in sorted([*entry, *entry.pairs()], key=lambda child: child.name == "columns"):
        if child.name not in ("description", "versions"):
            yield child
            yield from _descendants(child)
