"""Gives parsed states their `Supply`. Production is taken to be built from the trunk, where the branch left it."""

from typing import Any

from dbt_dex.base.errors import Unreachable
from dbt_dex.engine.parsing import packages
from dbt_dex.engine.parsing.changes import edited_nodes, nodes_reading_changes
from dbt_dex.engine.parsing.overlay import Overlay
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.deferral import defer_built
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.supply.supply import Supply
from dbt_dex.files import git


def supply(parser: Parser, base: Project, overlay: Overlay, *others: Project | None) -> Supply:
    """`overlay` made the `base` state. The last of the states is left as the one that dbt has loaded."""
    states = [base, *filter(None, others)]
    production = Production.of(base)
    made = Supply(base, production, _ahead(parser, base, overlay) if production else ())
    for state in states:
        state.supply = made
    parser.gate.invocation.project = states[-1]
    states[-1].activate()
    return made


def supply_as_built(parser: Parser, project: Project) -> dict[str, Any]:
    """Give the nodes the relations in which they are to be examined. Returns what is read from where."""
    if not Production.of(project):
        return {}
    made, project.supply = supply(parser, project, {}), None
    try:
        return defer_built(made, knows_trunk=bool(git.left_trunk_at(project.root)))
    except Unreachable:
        return {}  # The command says so in its own way.


def _ahead(parser: Parser, project: Project, overlay: Overlay) -> set[str]:
    if not (commit := git.left_trunk_at(project.root)):
        return set()
    deployed = {file.path: file.before for file in git.changes_from(project.root, commit)}
    differing = {path for path in deployed if path not in overlay or overlay[path] != deployed[path]}
    differing |= overlay.keys() - deployed.keys()
    if not differing - {"profiles.yml"}:
        return set()
    unloadable = differing.intersection(packages.PACKAGE_FILES) or deployed.get("dbt_project.yml", "") is None
    if unloadable or not (trunk := parser.parse(deployed).project):
        return set(project.nodes)
    edited = edited_nodes(trunk, project) | nodes_reading_changes(trunk, project)
    edited |= {key for key, node in project.nodes.items() if node.kind == "seed" and node.path in differing}
    return {node.id for node in project.downstream(project.nodes[key] for key in edited)}
