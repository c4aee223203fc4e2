"""Where a target may keep each node, also those that it does not build now."""

from collections.abc import Iterator
from dataclasses import dataclass

from dbt_dex.base.nodes import Node, Place, Relation
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.targets.configs import TargetConfigs
from dbt_dex.engine.targets.profiles import UNKNOWN_SCHEMA, OtherTarget, this_target
from dbt_dex.warehouses.description import Destination

_KINDS = ("model", "seed", "snapshot", "test")


@dataclass(frozen=True)
class Home:
    node: Node
    place: Place
    built: bool
    """Whether a plain build makes it."""
    any_schema: bool = False
    """Whether the schema is not known here, or other vars may give another."""
    other_names: bool = False
    """Whether other vars may give another name."""


def homes(project: ProjectGraph, target: OtherTarget | None = None) -> Iterator[Home]:
    """Under another target, or under this one: there both with and without `--vars`."""
    configs = TargetConfigs(project, target or this_target(project))
    for node in (node for node in (*project.nodes.values(), *project.disabled) if node.kind in _KINDS):
        settings = configs.settings(node)
        kind, enabled = settings["materialized"], settings["enabled"]
        stored = bool(node.relation) if node.kind == "test" else kind.value != "ephemeral"
        if not target and node.relation:
            yield Home(node, node.place, project.nodes.get(node.id) is node)
        if stored or node.kind == "test" or not kind.certain:
            placed, alias = configs.place(node), configs.alias(node)
            place = Place(placed.database, placed.schema, alias.value) if placed else node.place
            known = bool(placed and placed.certain) and UNKNOWN_SCHEMA not in place.schema
            built = bool(target and placed and stored and enabled.value)
            yield Home(node, place, built, not known, not alias.certain)


def stranger(project: ProjectGraph) -> OtherTarget:
    """A production target in this one's database, with another schema. What it shares, every target shares."""
    home = this_target(project).destination
    there = home and Destination(home.server, Relation(home.namespace.database, UNKNOWN_SCHEMA))
    # Naming macros nearly always test for this name.
    return OtherTarget("prod", there)
