"""Which nodes a review builds."""

from collections.abc import Collection, Iterable

from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.plans.node_changes import BUILT, TESTS, NodeChanges


class Selection(NodeChanges):
    """Made before any node is moved, while each still has the relation that its files give it."""

    def reach(self, nodes: Iterable[Node]) -> list[Node]:
        """All that may have to run if these nodes change: they, their descendants, and their tests."""
        reached = {node.id: node for node in self.after.downstream(nodes) if node.kind in (*BUILT, *TESTS)}
        # dbt runs a unit test only on the way to its model.
        tested = [self.after.parents(node)[0] for node in reached.values() if node.kind == "unit_test"]
        return list(({node.id: node for node in tested} | reached).values())


def upstream(project: Project, nodes: Iterable[Node], within: Collection[str] | None = None) -> list[Node]:
    """The nodes and all that they are made from."""
    return reachable(nodes, lambda node: [n for n in project.inputs(node) if within is None or n.id in within])
