"""A set of file edits, with the project on both sides of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dbt_dex.base.edits import FileChange
from dbt_dex.base.nodes import Column, ColumnChanges, Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.impact import Impact, impact_of
from dbt_dex.lineage.lost_columns import LostColumn, readers_of_lost_columns
from dbt_dex.lineage.resolution import reading_otherwise
from dbt_dex.rows.effects import MeasuredRows, RowEffects


@dataclass
class Change:
    files: Sequence[FileChange]
    before: Project | None
    """`None` when dbt could not parse the project as it was."""
    after: Project
    edited: set[str]
    """The ids of the nodes whose own code or config differs."""
    changed: list[Node]
    """Those, and the nodes that use an edited macro or var."""
    refused: bool = False
    """Whether validation found an error. Then nothing is worth a scan."""
    keeps_values: bool = False
    """Whether a proof has shown that every value stays, so that no rows need comparing."""
    only: set[str] | None = None
    """The nodes whose rows are compared, if not all."""
    built: dict[str, str] = field(default_factory=dict)
    """By node id, the relations that hold the new rows already."""
    columns: dict[str, ColumnChanges] = field(default_factory=dict)
    """By node id, once it is validated. A new relation gains all its columns."""
    _effects: RowEffects | None = field(default=None, init=False, repr=False)

    @classmethod
    def none_to(cls, project: Project, nodes: list[Node], edited: set[str]) -> "Change":
        """An empty change to these nodes, for finding the faults that they already have."""
        change = cls([], None, project, edited, nodes)
        change.affected = nodes
        return change

    def earlier(self, node: Node) -> Node | None:
        return self.before.nodes.get(node.id) if self.before else None

    def columns_before(self, node: Node) -> tuple[Column, ...] | None:
        earlier = self.earlier(node)
        return self.before.columns(earlier) if self.before and earlier else None

    def loss_of(self, column: str, nodes: Sequence[Node]) -> Node | None:
        """The first of these nodes from which the change removes a column."""
        for node in (node for node in nodes if node.has_columns):
            sides = (self.columns_before(node), self.after.columns(node))
            had, has = (column.lower() in {found.name.lower() for found in side or ()} for side in sides)
            if had and not has:
                return node
        return None

    @cached_property
    def lost_columns(self) -> list[LostColumn]:
        """By lineage, for when the warehouse is out of reach or lacks a source."""
        return list(readers_of_lost_columns(self.before, self.after, self.changed)) if self.before else []

    @cached_property
    def removed(self) -> list[Node]:
        return [node for key, node in self.before.nodes.items() if key not in self.after.nodes] if self.before else []

    @cached_property
    def impact(self) -> Impact:
        """By column lineage, the columns, rows and metrics that may move."""
        return (
            impact_of(self.before, self.after, [*self.changed, *self._reading_otherwise]) if self.before else Impact()
        )

    @cached_property
    def _reading_otherwise(self) -> list[Node]:
        return list(reading_otherwise(self.before, self.after, self.changed)) if self.before else []

    @cached_property
    def rows(self) -> MeasuredRows:
        """What happens to the rows, measured for whoever asks first. Ask only once `refused` is known."""
        self.rows = MeasuredRows()  # A measurement that raises is not tried again.
        if not self.before or self.refused or self.keeps_values or "rows" in self.after.session.config.disabled_plugins:
            return self.rows
        self._effects = RowEffects(self.before, self.after, self.changed, self.built)
        return self._effects.measure(self._reading_otherwise, self.only)

    def forget_held_rows(self) -> None:
        """Before the session that holds them ends."""
        if self._effects:
            self._effects.sides.forget()

    @cached_property
    def affected(self) -> list[Node]:
        """The changed nodes and all that could break with them, parents first.

        The walk stops where names and types stay the same, and below a node that the change breaks. A node that reads
        rows while it compiles is always among them.
        """
        changed = {node.id for node in self.changed}
        affected: dict[str, Node] = {}
        reshaped, broken = set[str](), set[str]()
        for node in self.after.downstream(self.changed):
            parents = {parent.id for parent in self.after.inputs(node)}
            if parents & broken:
                broken.add(node.id)
                continue
            # A unit test runs its model's SQL, so any change to that reaches it.
            reached = parents & (affected.keys() if node.kind == "unit_test" else reshaped)
            if node.id in changed or reached or (node.has_columns and self.after.macro_calls.may_query(node.code)):
                affected[node.id] = node
                if node.kind == "semantic_model" or (node.has_columns and self._reshapes(node)):
                    reshaped.add(node.id)
                if node.has_columns and self._breaks(node):
                    broken.add(node.id)
        return list(affected.values())

    def _reshapes(self, node: Node) -> bool:
        earlier = self.earlier(node)
        if not earlier or earlier.materialized != node.materialized or earlier.relation_name != node.relation_name:
            return True
        columns = self.after.bind(node).columns
        if node.kind == "source" and columns is None:
            return True
        return columns is not None and columns != self.columns_before(node)

    def _breaks(self, node: Node) -> bool:
        earlier = self.earlier(node)
        if not self.after.bind(node).problem:
            return False
        return node.id in self.edited or not (self.before and earlier and self.before.bind(earlier).problem)
