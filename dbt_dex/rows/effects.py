"""What a change does to the rows: which models are compared, and what is known of each afterwards."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.metrics import metric_inputs
from dbt_dex.lineage.resolution import only_names_differ
from dbt_dex.rows.attribution import Attribution, Edits, reason_in
from dbt_dex.rows.comparison import Difference
from dbt_dex.rows.evidence import gaps_in
from dbt_dex.rows.movement import Columns, Movement
from dbt_dex.rows.repeated_keys import newly_repeated
from dbt_dex.rows.scanning import Scanning
from dbt_dex.rows.sides import Sides
from dbt_dex.rows.sizes import Size, sizes_of
from dbt_dex.rows.unmatched_filters import miss_finding, misses
from dbt_dex.rows.wording import findings_for
from dbt_dex.sql.blocks import Outline
from dbt_dex.sql.row_changes import RowChange, row_changes
from dbt_dex.sql.tokens import Unreadable


@dataclass(frozen=True)
class MeasuredRows:
    differences: dict[str, Difference] = field(default_factory=dict)
    sizes: dict[str, dict[str, Size]] = field(default_factory=dict)
    attributions: dict[str, Attribution] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    """For each node that may give other data and was not shown to give the same, the reason."""
    same_code: set[str] = field(default_factory=set)
    """The changed nodes that compile to the same SQL, but for the names of its own tables."""
    moved: dict[str, Columns] = field(default_factory=dict)
    metrics_moved: list[str] | None = None
    """`None` when no rows were compared."""
    findings: list[Finding] = field(default_factory=list)

    def add_to(self, data: dict[str, Any]) -> None:
        for key, difference in self.differences.items():
            sizes = {name: asdict(size) for name, size in self.sizes.get(key, {}).items()}
            data.setdefault("value_diff", {})[key] = {**asdict(difference), "sizes": sizes}
        for key, attribution in self.attributions.items():
            data.setdefault("row_attribution", {})[key] = attribution.described()
        if self.metrics_moved is not None:
            data["metrics_moved"] = self.metrics_moved


@dataclass
class _Model:
    node: Node
    suspect: bool = False
    """Whether it may give other data from the same data."""
    edits: list[RowChange] = field(default_factory=list)
    outline: Outline | None = None
    edited: bool = False


class RowEffects:
    def __init__(self, before: Project, after: Project, changed: Sequence[Node], built: Mapping[str, str]) -> None:
        self._before, self._project, self._reached = before, after, after.downstream(changed)
        self._changed, self._reached_nodes = {node.id for node in changed}, set(self._reached)
        self.sides = Sides(before, after, {node.id for node in self._reached}, built)
        self.old, self.new = self.sides.old, self.sides.new
        self._rows, self._movement = MeasuredRows(), Movement(before, after, self.new.origins)
        self._to_report: dict[str, list[Node]] = {}

    def measure(self, reading_otherwise: Sequence[Node], only: Collection[str] | None = None) -> MeasuredRows:
        """Those are the unchanged nodes that may give other data from the same values."""
        models = {node.id: _Model(node, suspect=True) for node in reading_otherwise}
        models |= {n.id: self._read(n) for n in self._reached if n.id in self._changed and n.kind in ("model", "seed")}
        own = [model for model in models.values() if model.suspect]
        scanning, rows = Scanning(self._project, "--verify"), self._rows
        if own and scanning.authorize(lambda: self._queries(own, only)):
            with scanning.limited():
                rows = replace(rows, findings=list(self._measure(models, only)), metrics_moved=self._metrics())
        else:
            for model in (model for model in own if model.node.id in self._before.nodes):
                rows.unknown[model.node.id] = str(scanning.why_not)
                self._attribute(model, None)
        return replace(rows, findings=[scanning.objection]) if scanning.objection else rows

    def _read(self, node: Node) -> _Model:
        was, dialect = self._before.nodes.get(node.id), self._project.database.warehouse.dialect
        old, new = self._before.bind(was).sql if was else None, self._project.bind(node).sql
        if node.kind == "seed" or not new:
            return _Model(node, suspect=bool(was and new), edited=True)
        try:
            earlier, outline = Outline(old or "", dialect), Outline(new, dialect)
        except Unreadable:
            return _Model(node, suspect=old != new, edited=True)
        same = earlier.words((0, len(earlier.sql))) == outline.words((0, len(new)))
        if (
            was
            and old
            and self._same_inputs(was, node)
            and (same or only_names_differ(self._before, self._project, node))
        ):
            self._rows.same_code.add(node.id)
            return _Model(node, edited=True)
        return _Model(node, True, row_changes(earlier, outline) if old and not same else [], outline, not same)

    def _same_inputs(self, was: Node, node: Node) -> bool:
        old, new = (
            [state.columns(parent) for parent in state.parents(each) if parent.has_columns]
            for state, each in ((self._before, was), (self._project, node))
        )
        return old == new

    def _queries(self, own: Sequence[_Model], only: Collection[str] | None) -> list[str]:
        below = self._project.downstream(model.node for model in own)
        return self.sides.priced([node for node in below if node.kind == "model" and (only is None or node.id in only)])

    def _measure(self, models: dict[str, _Model], only: Collection[str] | None) -> Iterator[Finding]:
        rows, movement = self._rows, self._movement
        for node in (node for node in self._reached if node.has_columns):
            model, was = models.get(node.id) or _Model(node), self._before.nodes.get(node.id)
            if node.kind == "source":
                movement.note(node, movement.inherited(node))
                if (seed := self._project.seed_loading(node)) and seed.id in rows.moved:
                    rows.moved[node.id] = rows.moved[seed.id]
            elif not (model.suspect or movement.reaches(node)):
                if was and not self._may_be_reshaped(node):
                    self.sides.settle(node)
            elif node.kind == "snapshot":
                rows.unknown[node.id] = "a snapshot's rows are its history, which its code cannot give"
            elif not was:
                yield from self._literals(model)
                movement.note(node, None)
            elif only is not None and node.id not in only:
                self._give_up(model, "--select leaves it out", quiet=True)
            elif snapshot := next(filter(self._is_other_snapshot, self._project.parents(node)), None):
                self._give_up(model, f"it reads the snapshot `{snapshot.name}`, which gets other columns")
            else:
                yield from self._compare(model)
        for reason, nodes in self._to_report.items():
            subject = "What happens to the rows of " + some([f"`{node.name}`" for node in nodes], 1)
            yield Finding.unchecked("rows", subject, f"{reason}.", **self._project.locate(nodes[0]))

    def _may_be_reshaped(self, node: Node) -> bool:
        """Only a node below one that is can be, and nothing else need be bound."""
        unsettled = (each for each in self._project.inputs(node) if each.id not in self._project.settled)
        if node.id not in self._changed and not any(each in self._reached_nodes for each in unsettled):
            return False
        return self._before.columns(self._before.nodes[node.id]) != self._project.columns(node)

    def _is_other_snapshot(self, node: Node) -> bool:
        reached = node.kind == "snapshot" and node in self._reached_nodes and node.id in self._before.nodes
        return reached and self._may_be_reshaped(node)

    def _compare(self, model: _Model) -> Iterator[Finding]:
        node, rows = model.node, self._rows
        try:
            compared = self.sides.compare(node)
            found = compared.run() if compared else None
        except QueryError as error:
            self._give_up(model, reason_in(error))
            return
        if not (compared and found):
            self._give_up(
                model, "it is Python" if node.is_python else "one of its two versions does not bind", quiet=True
            )
            return
        rows.differences[node.id] = found
        yield from self._literals(model)
        attribution, doubt = self._attribute(model, found), self._doubt(model, found)
        if doubt:
            rows.unknown[node.id] = doubt
            self._to_report.setdefault(doubt, []).append(node)
        self._movement.note(node, self._movement.shown_by(node, None if found.rows_moved else found.touched))
        if found.moved:
            rows.moved[node.id] = None if found.rows_moved else set(map(str.lower, found.columns))
            with suppress(QueryError):  # That it changes is known, also if not by how much.
                rows.sizes[node.id] = sizes_of(node, compared, found, [self.old.origins, self.new.origins])
            yield from findings_for(self._project, node, found, rows.sizes.get(node.id, {}), attribution)
        try:
            yield from newly_repeated(self._project, node, compared, found)
        except QueryError as error:
            subject = f"The key of the {node.label}"
            yield Finding.unchecked("keys", subject, f"{reason_in(error)}.", **self._project.locate(node))

    def _doubt(self, model: _Model, found: Difference) -> str | None:
        """Why a comparison that found no change does not show that there is none."""
        node = model.node
        if found.moved or not model.suspect:
            return None
        if node.materialized == "incremental" and not model.edited:
            return "it reads its parents in another way, and only a full refresh was compared"
        try:
            return next(gaps_in(found, node, self.old, self.new), None)
        except QueryError as error:
            return reason_in(error)

    def _give_up(self, model: _Model, reason: str, *, quiet: bool = False) -> None:
        """It is `quiet` where validation says the same."""
        self._rows.unknown[model.node.id] = reason
        self._movement.note(model.node, None)
        self._attribute(model, None)
        if not quiet:
            self._to_report.setdefault(reason, []).append(model.node)

    def _attribute(self, model: _Model, found: Difference | None) -> Attribution | None:
        key = model.node.id
        if model.edited and model.suspect:
            edits = Edits(self.old, self.new, model.node, model.edits)
            self._rows.attributions[key] = edits.attribute(found, self._rows.unknown.get(key))
        return self._rows.attributions.get(key)

    def _literals(self, model: _Model) -> Iterator[Finding]:
        outline, node = model.outline, model.node
        if not outline:
            return
        terms = [edit.filter for edit in model.edits if edit.filter]
        if node.id not in self._before.nodes:
            terms = [(block, term) for block in outline.blocks for term in block.filters["where"]]
        for block, term in terms:
            found = misses(self.new.origins, node, outline, block, term, lambda sql: self.new.reading(sql, node))
            yield from (miss_finding(self._project, node, outline.sql, miss) for miss in found)

    def _metrics(self) -> list[str]:
        moving: set[str] = set()
        new = {node.id: None for node in self._reached if node.has_columns and node.id not in self._before.nodes}
        moved = {**self._rows.moved, **new}
        for metric in (node for node in self._reached if node.kind == "metric"):
            for parent, column in metric_inputs(self._project, metric):
                columns = moved.get(parent.id, set())
                if parent.id in moving or columns is None or column.lower() in columns:
                    moving.add(metric.id)
        return sorted(moving)
