"""The least that must be built for a change: what it edits, and what reads something that it moves."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.deferral import direct_inputs, tied_to
from dbt_dex.lineage.impact import differences
from dbt_dex.lineage.resolution import has_gaps, reading_otherwise
from dbt_dex.lineage.tracing import AS_IT_IS
from dbt_dex.plans.doubts import beyond_its_select, gives_its_select
from dbt_dex.plans.node_changes import BUILT, TESTS, NodeChanges
from dbt_dex.rows.movement import Columns, Movement
from dbt_dex.rows.scanning import Scanning
from dbt_dex.rows.sides import Sides
from dbt_dex.sql.cosmetic_changes import same_but_for_select_lists
from dbt_dex.sql.traces import Untraceable


@dataclass
class Needs:
    build: dict[str, str] = field(default_factory=dict)
    """Models, seeds, snapshots and functions by id, each with the reason. An ephemeral one stands for its tests."""
    spared: dict[str, str] = field(default_factory=dict)
    """The others that the change reaches."""
    compared: dict[str, Columns] = field(default_factory=dict)
    """What a comparison showed to move."""


class NeedFinder:
    def __init__(
        self,
        changes: NodeChanges,
        scanning: Scanning,
        known: Callable[[Node], Sequence[Columns]],
        *,
        over_time: bool = False,
    ) -> None:
        """`known` gives what an earlier comparison showed of a node, if that still holds.

        `over_time`, what reads a model with other incremental runs is needed too.
        """
        self._over_time = over_time
        self._changes, self._scanning, self._known, self.needs = changes, scanning, known, Needs()
        self._before, self._after = changes.before or changes.after, changes.after
        self._reached = self._after.downstream(changes.changed)
        self._sides = Sides(self._before, self._after, {node.id for node in self._reached})
        self._movement = Movement(self._before, self._after, self._sides.new.origins)
        self._edited = {node.id for node in changes.significant}

    def find(self) -> Needs:
        needs, changes = self.needs, self._changes
        otherwise = (
            reading_otherwise(self._before, self._after, changes.significant, by_rows=False) if changes.before else ()
        )
        reading = {node.id for node in otherwise}
        with self._scanning.limited():
            for node in self._reached:
                if node.kind == "source":
                    self._movement.note(node, self._movement.inherited(node))
                elif node.kind in BUILT:
                    self._judge(node, node.id in reading or self._queries_what_moves(node))
        self._sides.forget()
        # dbt runs a unit test only on the way to its model.
        for test in (node for node in changes.significant if node.kind == "unit_test"):
            needs.build.setdefault(test.parents[0], "one of its unit tests is edited")
        needs.spared = {key: reason for key, reason in needs.spared.items() if key not in needs.build}
        return needs

    def _queries_what_moves(self, node: Node) -> bool:
        was, moving = self._before.nodes.get(node.id), self._parents(node, self._movement.of)
        asks = was and moving and self._after.macro_calls.may_query(node.code)
        return bool(was and asks and self._before.bind(was).sql != self._after.bind(node).sql)

    def _judge(self, node: Node, reads_otherwise: bool) -> None:
        needs, movement = self.needs, self._movement
        if not self._changes.before or node.id not in self._before.nodes:
            needs.build[node.id] = "it is new"
            movement.note(node, None)
            return
        inherited = movement.inherited(node)
        if node.id in self._edited or reads_otherwise:
            needs.build[node.id] = "it is edited" if node.id in self._edited else "it reads its parents in another way"
            self._follow_edit(node, inherited)
        elif inherited != set():
            needs.build[node.id] = f"it reads what changes in {self._parents(node, movement.of)}"
            plain = node.kind == "model" and gives_its_select(self._after, node)
            movement.note(node, inherited | movement.retyped(node) if plain and inherited else None)
        elif self._parents(node, needs.build) and self._reshaped(node):
            needs.build[node.id] = f"it takes other columns from {self._parents(node, needs.build)}"
        else:
            needs.spared[node.id] = self._why_spared(node)
            self._sides.settle(node)

    def _follow_edit(self, node: Node, inherited: Columns) -> None:
        movement = self._movement
        other_runs = self._over_time and node.materialized == "incremental" and self._changes.other_increments(node)
        if other_runs or node.kind not in ("model", "seed") or beyond_its_select(self._changes, node):
            movement.note(node, None)
            return
        own = self._by_lineage(node)
        movement.note(node, None if own is None or inherited is None else own | inherited | movement.retyped(node))
        if node.id in movement.of and self._may_spare_one(node):
            for columns in self._known(node) or self._compare(node):
                movement.of.pop(node.id, None)
                movement.note(node, columns)
                self.needs.compared[node.id] = columns

    def _may_spare_one(self, node: Node) -> bool:
        if any(self.needs.compared.get(key, set()) is None for key in node.parents):
            return False  # Its parent was shown to have other rows.
        readers = (each for each in self._after.children(node) if each.has_columns and each.id not in self._edited)
        return any(map(self._movement.reaches, readers))

    def _compare(self, node: Node) -> list[Columns]:
        """Empty if it cannot be done. Then all that may have moved is built."""
        with suppress(QueryError):
            agreed = self._scanning.authorize(lambda: self._sides.priced([node]))
            if agreed and (both := self._sides.compare(node, hold=False)):
                suspects = self._traced(node)[0] | (self._movement.inherited(node) or set())
                return [self._movement.shown_by(node, both.moved_at_most(suspects))]
        return []

    def _by_lineage(self, node: Node) -> Columns:
        """Lineage is trusted only with an edit to select lists."""
        old, new = self._before.bind(self._before.nodes[node.id]).sql, self._after.bind(node).sql
        if not (old and new and same_but_for_select_lists(old, new, self._after.database.warehouse.dialect)):
            return None
        columns, in_doubt = self._traced(node)
        return None if in_doubt else columns

    def _traced(self, node: Node) -> tuple[set[str], bool]:
        """The columns that are computed in another way, and whether that may not be all."""
        tracers = self._changes.tracers
        with suppress(Untraceable):
            if node.kind == "model":
                columns, rows = differences(tracers, self._before.nodes[node.id], node, [AS_IT_IS])
                return columns, rows or has_gaps(tracers[1], node)
        return set(), True

    def _reshaped(self, node: Node) -> bool:
        return node.has_columns and self._before.columns(self._before.nodes[node.id]) != self._after.columns(node)

    def _why_spared(self, node: Node) -> str:
        needs = self.needs
        if same := self._parents(node, {key for key, columns in needs.compared.items() if columns == set()}):
            return f"{same} was shown to give the same rows"
        if built := self._parents(node, needs.build):
            return f"it reads nothing that changes in {built}"
        edited = node.id in self._changes.edited | self._changes.through_names
        return "its edit changes nothing that dbt builds" if edited else "none of its parents changes"

    def _parents(self, node: Node, among: Collection[str]) -> str:
        return some([f"`{parent.name}`" for parent in self._after.parents(node) if parent.id in among], 3)


def with_tests(changes: NodeChanges, built: Collection[str]) -> list[Node]:
    """The nodes, their tests, and the tests that are edited."""
    project = changes.after
    nodes = [project.nodes[key] for key in built]
    loaded = (child for node in nodes for child in project.children(node) if child.kind == "source")
    tests = (child for node in (*nodes, *loaded) for child in project.children(node))
    own = (test for test in tests if test.kind == "test" or (test.kind == "unit_test" and test.parents[0] in built))
    edited = (node for node in changes.significant if node.kind in TESTS)
    of_sources = (c for n in changes.significant if n.kind == "source" for c in project.children(n) if c.kind == "test")
    return list({node.id: node for node in (*nodes, *own, *edited, *of_sources)}.values())


def with_inputs(project: Project, wanted: Sequence[Node], is_supplied: Callable[[Node, bool], bool]) -> list[Node]:
    """Add what must be built first. `is_supplied` is asked about each input, and told if production may give it."""
    chosen, seen = list(wanted), {node.id for node in wanted}
    hooks = [node for node in project.nodes.values() if node.kind == "operation"]
    pending = [*wanted, *hooks]
    while pending:
        tied = tied_to(project, chosen)
        inputs = [node for node in direct_inputs(project, pending) if node.id not in seen and node.kind in BUILT]
        seen |= {node.id for node in inputs}
        pending = [node for node in inputs if not is_supplied(node, node.id not in tied)]
        chosen += pending
    return chosen
