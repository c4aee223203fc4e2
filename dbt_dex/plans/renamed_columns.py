"""Tells which columns a change renames: one goes, and another comes that is computed in the same way."""

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.tracing import Tracer, column_names
from dbt_dex.sql.traces import InputTable, Untraceable


class RenamedColumns:
    def __init__(self, before: Project, after: Project) -> None:
        self._before, self._after = before, after
        self._tracers = Tracer(before), Tracer(after, self._table)
        self._found: dict[tuple[str, str], dict[str, str]] = {}
        self._latest = {(n.package, n.bare_name): n for n in before.nodes.values() if n.kind == "model" and n.is_latest}

    def earlier(self, node: Node) -> Node | None:
        """What a node was before the change. A new version was the version that it succeeds."""
        succeeded = self._latest.get((node.package, node.bare_name)) if node.version is not None else None
        return self._before.nodes.get(node.id) or succeeded

    def of(self, node: Node) -> dict[str, str]:
        """For a node as it is afterwards: the new name by the old one, in lower case."""
        was = self.earlier(node)
        if not was or not node.has_columns:
            return {}
        if (was.id, node.id) not in self._found:
            self._found[was.id, node.id] = {}  # An incremental model reads itself.
            self._found[was.id, node.id] = self._paired(was, node)
        return self._found[was.id, node.id]

    def _paired(self, was: Node, node: Node) -> dict[str, str]:
        sides = ((self._before, was), (self._after, node))
        old, new = ([name.lower() for name in column_names(*side) or ()] for side in sides)
        gone, come = [name for name in old if name not in new], [name for name in new if name not in old]
        if not (gone and come):
            return {}
        if node.kind in ("seed", "source"):  # Nothing computes their columns, so only the position tells.
            return {a: b for a, b in zip(old, new, strict=False) if a in gone and b in come and len(old) == len(new)}
        try:
            had, has = (
                {name.lower(): output.shape for name, output in tracer.outputs(tracer.traced(each)).items()}
                for tracer, each in zip(self._tracers, (was, node), strict=True)
            )
        except Untraceable:
            return {}
        paired: dict[str, str] = {}
        for name in gone:
            twins = (each for each in come if has.get(each) == had.get(name) and each not in paired.values())
            paired |= {name: twin} if (twin := next(twins, None)) else {}
        return paired

    def _table(self, node: Node) -> InputTable:
        """A parent's columns count under their old names, so that a rename is followed down the graph."""
        names, old = column_names(self._after, node), {new: old for old, new in self.of(node).items()}
        known_as = [old.get(name.lower(), name) for name in names] if names and old else None
        return InputTable((self.earlier(node) or node).id, names, known_as)
