"""Follows a column back through selects that keep every row, across CTEs and models."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from dbt_dex.base.nodes import Column, Node
from dbt_dex.sql.blocks import Block, Outline

_MOST_STEPS = 40
_NAME = r"""(?:[a-z_]\w*|"[^"]+"|`[^`]+`)"""


@dataclass(frozen=True)
class Step:
    node: Node
    outline: Outline
    block: Block
    column: str
    """As this block's select list reads it."""
    filtered_by: frozenset[str] = frozenset()
    """The words of every `where` on the way here."""


class Models(Protocol):
    def parent_named(self, node: Node, name: tuple[str, ...]) -> Node | None: ...
    def columns(self, node: Node) -> Sequence[Column] | None: ...
    def outline(self, node: Node) -> Outline | None: ...


def trail(models: Models, step: Step, steps_left: int = _MOST_STEPS) -> Iterator[Step]:
    """This step, and each earlier step that its column may have come through."""
    yield step
    block = step.block
    table, _, name = step.column.rpartition(".")
    filtered_by = step.filtered_by | {word for term in block.filters["where"] for word in step.outline.words(term)}
    for found in (block.source, *(join.input for join in block.joins)) if steps_left else ():
        if not found or _bare(table) not in ("", _bare(found.alias)):
            continue
        node, outline, query = step.node, step.outline, step.outline.behind(found)
        if not query and (parent := models.parent_named(node, found.name)):
            has_it = any(column.name.lower() == _bare(name) for column in models.columns(parent) or ())
            if has_it and (theirs := models.outline(parent)):
                node, outline, query = parent, theirs, theirs.final
        inner = query.blocks[0] if query and len(query.blocks) == 1 else None
        if inner and inner is not block and (column := _passed_on(outline, inner, name)):
            yield from trail(models, Step(node, outline, inner, column, filtered_by), steps_left - 1)


def _passed_on(outline: Outline, block: Block, name: str) -> str | None:
    # A window function here is usually there to pick one row of several.
    numbered = "over" in outline.words(block.clauses["select"]) or block.filters["qualify"]
    if numbered or outline.text(block.clauses["group"]) or outline.text(block.distinct):
        return None
    items = [outline.words(item) for item in block.items]
    item = next((words for words in items if words and _bare(words[-1]) == _bare(name)), None)
    if not item:
        return name if any("*" in (words[:1] + words[2:3]) for words in items) else None
    plain = re.fullmatch(rf"((?:{_NAME} \. )?{_NAME})(?: as {_NAME})?", " ".join(item))
    return plain[1].replace(" . ", ".") if plain else None


def _bare(name: str) -> str:
    return name.strip('"`').lower()
