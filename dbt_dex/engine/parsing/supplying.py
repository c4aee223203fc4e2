"""Gives parsed states their `Supply`. Production is taken to be built from the trunk, where the branch left it."""

from typing import Any

from dbt_dex.base.errors import Unreachable
from dbt_dex.engine.parsing import packages
from dbt_dex.engine.parsing.changes import called_by_hooks, edited_nodes, nodes_reading_changes
from dbt_dex.engine.parsing.overlay import Overlay
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.deferral import defer_built
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.supply.supply import Supply
from dbt_dex.files import git
from dbt_dex.files.base_packages import BasePackages


def supply(parser: Parser, base: Project, overlay: Overlay, *others: Project | None) -> Supply:
    """`overlay` made the `base` state. The last of the states is left as the one that dbt has loaded."""
    states = [base, *filter(None, others)]
    production = Production.of(base)
    fork = git.left_trunk_at(base.root) if production else None
    made = Supply(base, production, _unlike(parser, base, overlay, fork) if fork else ())
    for state in states:
        state.supply = made
    resume(parser, states[-1])
    return made


def resume(parser: Parser, project: Project) -> None:
    """After another state has been parsed."""
    parser.gate.invocation.project = project
    project.activate()


def undeployed(parser: Parser, base: Project, commit: str, *, or_newer: bool = False) -> set[str]:
    """The nodes of the state at a commit that the trunk made in another way, when the branch left it `or_newer`."""
    commits = {*(git.trunk(base.root) or ())[: 2 if or_newer else 1]} - {commit}
    overlay = {file.path: file.before for file in git.changes_from(base.root, commit)} if commits else {}
    return {key for other in sorted(commits) for key in _unlike(parser, base, overlay, other)}


def supply_as_built(parser: Parser, project: Project) -> dict[str, Any]:
    """Give the nodes the relations in which they are to be examined. Returns what is read from where."""
    if not Production.of(project):
        return {}
    made, project.supply = supply(parser, project, {}), None
    try:
        return defer_built(made, knows_trunk=bool(git.left_trunk_at(project.root)))
    except Unreachable:
        return {}  # The command says so in its own way.


def _unlike(parser: Parser, project: Project, overlay: Overlay, commit: str) -> set[str]:
    if BasePackages(project.root, commit).edited:
        return set(project.nodes)
    deployed = {file.path: file.before for file in git.changes_from(project.root, commit)}
    differing = {path for path in deployed if path not in overlay or overlay[path] != deployed[path]}
    differing |= overlay.keys() - deployed.keys()
    if not differing - {"profiles.yml"}:
        return set()
    unloadable = differing.intersection(packages.PACKAGE_FILES) or deployed.get("dbt_project.yml", "") is None
    if unloadable or not (trunk := parser.parse(deployed).project):
        return set(project.nodes)
    edited = edited_nodes(trunk, project) | nodes_reading_changes(trunk, project)
    edited |= called_by_hooks(trunk, project)
    edited |= {key for key, node in project.nodes.items() if node.kind == "seed" and node.path in differing}
    return {node.id for node in project.downstream(project.nodes[key] for key in edited)}
