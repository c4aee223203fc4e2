"""With no warehouse to ask: the nodes that read a column which a change removes, as far as the code alone shows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.metrics import metric_inputs
from dbt_dex.lineage.tracing import Tracer, snapshot_columns
from dbt_dex.sql.positions import source_line
from dbt_dex.sql.traces import InputTable, Untraceable

_READERS = ("model", "snapshot", "test")


class LostColumn(NamedTuple):
    reader: Node
    owner: Node
    column: str
    line: int | None


class _Code:
    """One state of the project."""

    def __init__(self, project: Project) -> None:
        self.project, self.tracer = project, Tracer(project, self._table)
        self._columns: dict[str, tuple[list[str], bool]] = {}

    def columns(self, node: Node) -> tuple[list[str], bool]:
        """The names that it is known to have, and whether those are all."""
        if node.id not in self._columns:
            self._columns[node.id] = [*node.declared_columns] if node.kind == "source" else [], False
            if node.kind == "seed":
                self._columns[node.id] = self.project.binder.seeds.header(node), True
            elif node.kind != "source" and self.project.binder.steps.surroundings.is_stored_as_selected(node):
                with suppress(Untraceable):
                    result = self.tracer.traced(node).trace.result
                    # The warehouse has its own name for an expression with none.
                    names = [*(field.name for field in result.fields), *snapshot_columns(node)]
                    self._columns[node.id] = names, not result.other and all(names)
        return self._columns[node.id]

    def unresolved(self, node: Node) -> set[str]:
        found = set()
        for variant in self.tracer.variants(node):
            with suppress(Untraceable):
                found |= {name for name, _ in self.tracer.traced(node, variant).trace.unresolved}
        return found

    def _table(self, node: Node) -> InputTable:
        names, is_whole = self.columns(node)
        return InputTable(node.id, names if is_whole else None)


def readers_of_lost_columns(before: Project, after: Project, changed: Sequence[Node]) -> Iterator[LostColumn]:
    old, new = _Code(before), _Code(after)
    lost: dict[str, set[str]] = {}
    changed_ids = {node.id for node in changed}
    for node in after.downstream(changed):
        losing = [parent for parent in after.parents(node) if lost.get(parent.id)]
        if node.kind == "metric":
            read = dict.fromkeys((owner, name) for owner, name in metric_inputs(after, node))
            yield from (LostColumn(node, of, name, None) for of, name in read if name.lower() in lost.get(of.id, ()))
        elif node.kind in _READERS and losing:
            text = after.read(node.path) if node.path.endswith(".sql") and node.package == after.name else ""
            for name in sorted(new.unresolved(node)):
                if owner := next((parent for parent in losing if name.lower() in lost[parent.id]), None):
                    yield LostColumn(node, owner, name, source_line(text, None, None, name))
        if node.has_columns and (losing or node.id in changed_ids) and (was := before.nodes.get(node.id)):
            names, is_whole = new.columns(node)
            lost[node.id] = _known(old, was) - set(map(str.lower, names)) if is_whole else set()


def _known(code: _Code, node: Node) -> set[str]:
    """Behind a star over a table that cannot be listed, YAML may still name some."""
    names, is_whole = code.columns(node)
    above = [] if is_whole else [node, *code.project.parents(node)]
    return {name.lower() for name in (*names, *(name for each in above for name in each.declared_columns))}
