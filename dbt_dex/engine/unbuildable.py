"""Keeps dbt 1 from building what only dbt 2 understands."""

from collections.abc import Collection

from dbt_dex.base.findings import Finding, some
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project


def held_up(project: Project, wanted: Collection[str]) -> list[Node]:
    """Those of these that are set aside or wait for one that is, with the nodes that cause it."""

    def waiting_for(node: Node) -> list[Node]:
        # The SQL of an ephemeral model is compiled into its readers, and that of any model into its unit tests.
        compiled_in = node.materialized == "ephemeral"
        children = project.children(node)
        return [each for each in children if node.id in wanted or compiled_in or each.kind == "unit_test"]

    found: dict[str, Node] = {}
    for cause in map(project.nodes.__getitem__, sorted(project.aside_nodes)):
        if blocked := [node for node in reachable([cause], waiting_for) if node.id in wanted]:
            found |= {node.id: node for node in (cause, *blocked)}
    return list(found.values())


def buildable(project: Project, ids: Collection[str]) -> tuple[set[str], list[Finding]]:
    """Those that are not held up, and a finding for the others."""
    wanted = set(ids)
    if not (left_out := [node for node in held_up(project, wanted) if node.id in wanted]):
        return wanted, []
    names = some([f"`{node.name}`" for node in left_out], 3)
    reason = "a review builds with dbt 1, which cannot build what is set aside, nor what waits for that."
    finding = Finding.unchecked("build", f"The build of {names}", reason, **project.locate(left_out[0]))
    return wanted - {node.id for node in left_out}, [finding]
