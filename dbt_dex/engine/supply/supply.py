"""Chooses where to read a node that a change does not reach: production, a current dev table, or its code."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Column, Node, Place, Relation
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.dev_builds import DevBuilds, Reads
from dbt_dex.engine.supply.moving import name_at
from dbt_dex.engine.supply.production import Production, has_all

ORIGINS = ("production", "dev", "code", "dev_of_unknown_age")


class Supply:
    """One serves both states of a change, so that they read the same rows."""

    def __init__(self, project: Project, production: Production | None, ahead: Collection[str] = ()) -> None:
        """`ahead` are the nodes whose code, or whose ancestors' code, production does not have yet."""
        self.project, self.production, self.ahead = project, production, ahead
        self._database = project.database
        self._places: dict[str, Place | None] = {}
        self._current: dict[str, bool] = {}
        self._origins: dict[str, str] = {}

    @cached_property
    def dev(self) -> DevBuilds:
        return DevBuilds(self.project)

    def relation_of(self, node: Node) -> str | None:
        """The relation to read for its rows; `None` to compute them."""
        if node.id not in self.project.nodes:
            return None
        node, relation = self.project.nodes[node.id], None
        if place := self.in_production(node):
            origin, relation = "production", name_at(self.project, node, place)
        elif node.kind == "source" or not node.relation:
            return None
        elif self.is_current_in_dev(node):
            origin, relation = "dev", node.relation_name
        elif self._has_no_code(node) and self._database.stored_columns(node):
            origin, relation = "dev_of_unknown_age", node.relation_name
        else:
            origin = "code"
        self._origins[node.id] = origin
        return relation

    def moved_source(self, source: Node) -> str | None:
        """A source that lies in the target's own database may be in production's only."""
        ours = self.project.nodes.get(source.id)
        return self.relation_of(source) if ours and ours.relation == source.relation else None

    def in_production(self, node: Node) -> Place | None:
        """Where production holds it, built from this code."""
        if node.id not in self._places:
            self._places[node.id] = self._find(node) if self.production and node.relation else None
        return self._places[node.id]

    def stored(self, nodes: Sequence[Node]) -> tuple[set[str], dict[str, Place]]:
        """Which of them dev has, and where production has which. Nothing is bound, and no code compared."""
        places = {node: place for node in nodes if self.production and (place := self.production.place_of(node))}
        theirs = {node: name_at(self.project, node, place) for node, place in places.items()}
        relations = {node.relation_name: node.relation for node in nodes if node.relation}
        found = self._database.existing(
            relations | {theirs[node]: Relation.of(*place) for node, place in places.items()}
        )
        in_dev = {node.id for node in nodes if node.relation_name in found}
        return in_dev, {node.id: place for node, place in places.items() if theirs[node] in found}

    def is_current_in_dev(self, node: Node) -> bool:
        if node.id not in self._current:
            self._current[node.id] = self.dev.has_code_of(node) and self._reads_the_same(node)
        return self._current[node.id]

    def reads(self, node: Node, in_dev: Collection[str] = ()) -> Reads:
        """The relations that a node's rows come from, through views. Those `in_dev` are never production's."""

        def is_productions(each: Node) -> bool:
            return each.id not in in_dev and bool(self.in_production(each))

        def behind(step: tuple[Node, bool]) -> list[tuple[Node, bool]]:
            each, there = step
            inputs = self.project.inputs(each) if each is node or _is_computed(each) else []
            return [(parent, there or is_productions(parent)) for parent in inputs]

        found = {}
        for each, there in reachable([(node, False)], behind)[1:]:
            if each.materialized != "ephemeral" and not self._is_loaded(each):
                place = self.production.place_of(each) if there and self.production else None
                found[name_at(self.project, each, place) if place else each.relation_name] = each
        return found

    def described(self, but: Collection[str] = ()) -> dict[str, Any]:
        """What has been read, and from where."""
        read = sorted(key for key in self._origins if key not in but)
        by_origin = {name: [key for key in read if self._origins[key] == name] for name in ORIGINS}
        return {"production_by": self.production and self.production.description, **by_origin}

    def _find(self, node: Node) -> Place | None:
        assert self.production
        # A snapshot's rows are its history, whatever its code is now.
        if node.kind not in ("model", "seed", "snapshot", "source") or (
            node.id in self.ahead and node.kind != "snapshot"
        ):
            return None
        if node.kind == "source" and (
            not self.production.has_own_database or self._is_loaded(node) or self._database.stored_columns(node)
        ):
            return None
        place = self.production.place_of(node)
        stored = self._database.columns_of(name_at(self.project, node, place)) if place else None
        wanted: Sequence[Column] | None = self.project.bind(node).columns if stored and node.kind != "source" else None
        return place if stored and has_all(stored, wanted) else None

    def _reads_the_same(self, node: Node) -> bool:
        reads = self.reads(node)
        in_dev = (each for name, each in reads.items() if each.kind != "source" and name == each.relation_name)
        return all(map(self.is_current_in_dev, in_dev)) and self.dev.is_as_left(node, reads)

    def _has_no_code(self, node: Node) -> bool:
        if node.kind == "seed":
            return self.project.binder.seeds.is_large(node)
        return node.kind == "snapshot" or not self.project.bind(node).sql

    def _is_loaded(self, node: Node) -> bool:
        return node.kind == "source" and bool(self.project.seed_loading(node))


def _is_computed(node: Node) -> bool:
    """Whether reading it reads its inputs. A source has one only if a seed loads it."""
    return node.kind == "source" or node.materialized in ("view", "ephemeral")
