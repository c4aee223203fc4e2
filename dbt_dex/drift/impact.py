"""Finds what is affected downstream of a drifted table or column, by column lineage and by binding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.tracing import Tracer, column_names
from dbt_dex.semantic.model import Dataset, Field, Layer, Metric
from dbt_dex.sql.traces import InputTable, Untraceable


@dataclass
class Reached:
    columns: dict[str, set[str]] = field(default_factory=dict)
    """By node id, in lower case."""
    rows: set[str] = field(default_factory=set)
    """The nodes in which anything may move."""
    readers: list[Node] = field(default_factory=list)
    """The nodes that name or pass on one of `columns`."""


class Reach:
    def __init__(self, project: Project, layers: Sequence[Layer], known: Mapping[str, Sequence[str]]) -> None:
        """`known` holds the columns of sources and seeds, by id: those that are gone as well as those that are new."""
        self._project, self._layers, self._known = project, layers, dict(known)
        self._tracer = Tracer(project, self._table)

    def of(self, node: Node, column: str | None) -> Reached:
        reached = Reached({node.id: {column.lower()}}) if column else Reached(rows={node.id})
        for child in self._project.downstream([node])[1:]:
            seed = self._project.seed_loading(child) if child.kind == "source" else None
            parents = {seed.id} if seed else set(child.parents)
            if child.has_columns and parents & reached.rows:
                reached.rows.add(child.id)
            if seed and seed.id in reached.columns:
                reached.columns[child.id] = reached.columns[seed.id]
            elif child.has_columns and parents & reached.columns.keys():
                self._follow(child, reached)
        return reached

    def metrics(self, reached: Reached) -> list[str]:
        found: set[str] = set()
        for layer in self._layers:
            nodes = {each.name: each.node or "" for each in layer.definitions if isinstance(each, Dataset)}
            moved = {
                each.id
                for each in layer.definitions
                if (isinstance(each, Dataset) and each.node in reached.rows)
                or (isinstance(each, Field) and _reads(each, reached.columns.get(nodes.get(each.dataset, ""))))
            }
            found.update(metrics_on(layer, moved))
        return sorted(found)

    def _follow(self, node: Node, reached: Reached) -> None:
        def moves(table: str, column: str) -> bool:
            return column.lower() in reached.columns.get(table, ())

        try:
            trace = self._tracer.traced(node).trace
        except Untraceable:
            reached.rows.add(node.id)
            reached.readers.append(node)
            return
        made = {out.name.lower() for out in trace.outputs if any(moves(*origin[:2]) for origin in out.origins)}
        if made:
            reached.columns[node.id] = made
        if any(moves(*origin[:2]) for origin in trace.result.row_origins):
            reached.rows.add(node.id)
        if made or any(use.field.table_column and moves(*use.field.table_column) for use in trace.uses):
            reached.readers.append(node)

    def _table(self, node: Node) -> InputTable:
        if node.id not in self._known:
            # Parents first, so that a long chain needs no deep recursion.
            pending = [node]
            while pending:
                unknown = [p for p in self._project.parents(pending[-1]) if p.has_columns and p.id not in self._known]
                if unknown:
                    pending += unknown
                elif (current := pending.pop()).id not in self._known:
                    self._known[current.id] = self._outputs(current)
        return InputTable(node.id, self._known[node.id] or None)

    def _outputs(self, node: Node) -> Sequence[str]:
        try:
            trace = self._tracer.traced(node).trace if node.kind == "model" else None
        except Untraceable:
            trace = None
        if trace and not trace.result.other:
            return [output.name for output in trace.outputs]
        return column_names(self._project, node) or ()


def metrics_on(layer: Layer, ids: set[str]) -> list[str]:
    return sorted(each.name for each in layer.dependents(ids) if isinstance(each, Metric)) if ids else []


def _reads(each: Field, moved: set[str] | None) -> bool:
    return bool(moved and (each.columns is None or moved.intersection(map(str.lower, each.columns))))
