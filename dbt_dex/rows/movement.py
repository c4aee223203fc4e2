"""Follows down the graph which columns and rows a change may move."""

import re
from collections.abc import Sequence

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.project import Project
from dbt_dex.rows.column_origins import Origins
from dbt_dex.sql.blocks import Outline
from dbt_dex.sql.tokens import Unreadable

_COLLATION = re.compile(r"(?i)\bcollate\b")
Columns = set[str] | None
"""Some columns in lower case; `None` stands for the rows, and so for every column."""


class Movement:
    def __init__(self, before: Project, after: Project, origins: Origins) -> None:
        self._before, self._after, self._origins = before, after, origins
        self.of: dict[str, Columns] = {}
        """What moved, and what a model below could still tell apart: noise, a type, a collation or an order."""
        self._unseen: set[str] = set()

    def reaches(self, node: Node) -> bool:
        """Whether a node reads anything that moved."""
        return self.inherited(node) != set()

    def inherited(self, node: Node) -> Columns:
        """What may move in a node because its inputs do."""
        parents = {parent.id: self.of[parent.id] for parent in self._after.inputs(node) if parent.id in self.of}
        if node.kind == "source" or not parents:
            return next(iter(parents.values()), set())
        if None in parents.values() or any(parent.id in parents for parent in self._after.named_by_hooks(node)):
            return None
        return self._origins.made_from_any(
            node, {(key, name) for key, names in parents.items() for name in names or ()}
        )

    def note(self, node: Node, columns: Columns) -> None:
        self.of |= {node.id: columns} if columns != set() else {}

    def shown_by(self, node: Node, found: Columns) -> Columns:
        """What a model below can tell apart, when a comparison has `found` this much."""
        was = self._before.nodes[node.id]
        old, new = ((state.bind(each).sql or "").lower() for state, each in ((self._before, was), (self._after, node)))
        # No type tells of a collation or an order, and both pass from model to model.
        unseen = old != new and (_COLLATION.search(old + new) or self._order(old) != self._order(new))
        if unseen or (node.kind == "seed" and found == set()) or self._unseen.intersection(node.parents):
            self._unseen.add(node.id)
        return None if found is None or node.id in self._unseen else found | self.retyped(node)

    def retyped(self, node: Node) -> set[str]:
        old, new = self._before.columns(self._before.nodes[node.id]), self._after.columns(node)
        return {column.name.lower() for column in Column.changes(old or (), new or ()).retyped}

    def _order(self, sql: str) -> Sequence[tuple[str, ...]]:
        try:
            outline = Outline(sql, self._after.database.warehouse.dialect)
        except Unreadable:
            return []
        return [words for block in outline.blocks if (words := outline.words(block.clauses["order"]))]
