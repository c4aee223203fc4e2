"""Has a dbt command read some nodes from production, without that showing in the artifacts that it writes."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dbt_dex.base.errors import Unreachable
from dbt_dex.base.findings import some
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node, Place
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.supply.moving import move, name_at
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.supply.supply import Supply

_DEFERRING = ("build", "run", "test", "snapshot", "show", "retry")


class Deferral:
    def __init__(self, project: Project, places: Mapping[str, Place]) -> None:
        self._project, self.places = project, dict(places)
        for source in project.sources:
            if (seed := project.seed_loading(source)) and seed.id in places:
                self.places[source.id] = places[seed.id]
        self._homes = {key: project.nodes[key].place for key in self.places}
        project.moved_from |= {
            relation: project.nodes[key] for key in self.places if (relation := project.nodes[key].relation)
        }
        self.begin()
        project.only_read |= {relation for key in self.places if (relation := project.nodes[key].relation)}

    def begin(self) -> None:
        self._put(self.places)

    def end(self) -> None:
        self._put(self._homes)

    def _put(self, places: Mapping[str, Place]) -> None:
        for key, place in places.items():
            move(self._project, self._project.nodes[key], place)


def direct_inputs(project: Project, nodes: Sequence[Node]) -> list[Node]:
    """What the nodes read and do not make. An ephemeral model and a source that a seed loads stand for their inputs."""
    own = {node.id for node in nodes}

    def is_passed(node: Node) -> bool:
        return (
            node.id in own or node.materialized == "ephemeral" or (node.kind == "source" and bool(project.inputs(node)))
        )

    found = reachable(nodes, lambda node: project.inputs(node) if is_passed(node) else [])
    return [node for node in found if not is_passed(node)]


def tied_to(project: Project, nodes: Iterable[Node]) -> set[str]:
    """What a hook or a foreign key names could be changed by it, so it is never production's."""
    tied = {key for node in project.nodes.values() if node.kind == "operation" for key in node.parents}
    for node in (node for node in nodes if node.has_columns and node.kind != "source"):
        keys = set(re.findall(r"\w+", " ".join(each.get("to") or "" for each in node.constraints)))
        tied |= {parent.id for parent in project.parents(node) if parent.bare_name in keys}
        tied |= {parent.id for parent in project.named_by_hooks(node)}
    return tied


def defer_missing(project: Project, invocation: Invocation) -> Deferral | None:
    """Read from production what the selected nodes need and dev lacks. dbt's own flags for that come first."""
    chosen = any(map(project.flag, ("defer", "state", "defer_state"))) or "--no-defer" in invocation.args
    if chosen or invocation.command not in _DEFERRING or {"DBT_DEFER", "DBT_ENGINE_DEFER"} & os.environ.keys():
        return None
    inputs = [node for node in direct_inputs(project, invocation.selected) if node.has_columns and node.relation]
    production = Production.of(project) if inputs else None
    if not production:
        return None
    database, tied = project.database, tied_to(project, invocation.selected)
    inputs = [node for node in inputs if node.id not in tied and (node.kind != "source" or production.has_own_database)]
    try:
        present = database.catalog(inputs)
    except Unreachable:
        return None  # The checks that follow say why, and what to do.
    # A view that an earlier run made may read production's file.
    views = [node for node in inputs if node.id in present and node.materialized == "view"]
    if production.has_own_database and database.warehouse.local_files and not all(map(database.stored_columns, views)):
        production.reach()
        database.forget_columns()
    missing = ((node, production.place_of(node)) for node in inputs if node.id not in present)
    places = {node.id: place for node, place in missing if place and database.columns_of(name_at(project, node, place))}
    if places:
        names = some([f"`{project.nodes[key].name}`" for key in sorted(places)], 5)
        invocation.warnings.append(f"Not in dev, and so read from production, by {production.description}: {names}.")
        selected = (node for node in invocation.selected if node.materialized == "view")
        if tied_views := [f"`{n.name}`" for n in selected if any(p.id in places for p in direct_inputs(project, [n]))]:
            invocation.warnings[-1] += f" Until they are built again, views go on reading there: {some(tied_views, 5)}."
        invocation.data["deferred"] = sorted(places)
    return Deferral(project, places)


def defer_built(supply: Supply, *, knows_trunk: bool) -> dict[str, Any]:
    """For questions about what is built: production's relations serve, but for what the branch has changed.

    Outside git that cannot be told, so there dev serves for all that it has. Returns what is read from where.
    """
    project, production = supply.project, supply.production
    nodes = [node for node in project.nodes.values() if node.has_columns and node.relation]
    if not production:
        return {}
    in_dev, places = supply.stored(nodes)

    def serves(node: Node) -> bool:
        if node.kind == "source":
            return node.id not in in_dev and not project.seed_loading(node)
        return node.id not in (supply.ahead if knows_trunk else in_dev)

    # The catalog also lists what this role may not read.
    wanted = ((project.nodes[key], place) for key, place in places.items() if serves(project.nodes[key]))
    places = {node.id: at for node, at in wanted if project.database.columns_of(name_at(project, node, at))}
    own = [node.id for node in nodes if node.kind != "source" and node.id not in places]
    current = {key for key in own if key in in_dev and supply.is_current_in_dev(project.nodes[key])}
    Deferral(project, places)
    return {
        "production_by": production.description,
        "production": sorted(places),
        "dev": sorted(current),
        "dev_of_unknown_age": sorted(key for key in own if key in in_dev and key not in current),
        "code": sorted(key for key in own if key not in in_dev and places),
    }
