"""Assigns each node of a review a relation: in a throwaway schema, or production's, which is only read."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node, Place
from dbt_dex.ci.selection import upstream
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.deferral import tied_to
from dbt_dex.engine.supply.moving import move
from dbt_dex.engine.supply.production import Production, has_all
from dbt_dex.plans.needs import with_inputs
from dbt_dex.plans.node_changes import BUILT, STORED
from dbt_dex.runs.throwaways import prefix_for

_PULL_REQUEST = ("DBT_CLOUD_PR_ID", "CI_MERGE_REQUEST_IID", "BITBUCKET_PR_ID", "SYSTEM_PULLREQUEST_PULLREQUESTNUMBER")
_LONGEST_NAME = 63  # Postgres cuts names there.


def new_prefix() -> str:
    """A schema prefix with a random part, so that two runs of one pull request never share a schema."""
    named = [os.environ.get(name, "") for name in _PULL_REQUEST]
    named += re.findall(r"^refs/pull/(\d+)/", os.environ.get("GITHUB_REF", ""))
    return prefix_for(next((text for text in named if re.fullmatch(r"[0-9]{1,9}", text)), None))


class Placement:
    """For one state of the project. Both states get the same places, so that moving them is no difference."""

    def __init__(self, project: Project, production: Production, prefix: str) -> None:
        self.project, self._production, self._prefix = project, production, prefix
        self._original: dict[str, Place] = {}
        self._loaded: dict[str, list[Node]] = {}
        for source in project.sources:
            if seed := project.seed_loading(source):
                self._loaded.setdefault(seed.id, []).append(source)
        self.deferred: set[str] = set()
        """What a build was found to read from production."""
        self._in_production: set[str] = set()

    def arrange(self, reached: Collection[str], involved: Collection[str]) -> None:
        """Put what the change may reach in throwaway schemas, and what that is made from in production."""
        nodes = [self.project.nodes[key] for key in involved if key in self.project.nodes]
        written = tied_to(self.project, (node for node in nodes if node.id in reached))
        loaded = {source.id for sources in self._loaded.values() for source in sources}
        for node in nodes:
            if node.kind == "source":
                if node.id not in loaded:
                    self._find_source(node)
            elif node.id in reached or node.id in written:
                self.throw_away(node)
            else:
                self._defer(node)

    def complete(self, wanted: Sequence[Node], built: Collection[str] = ()) -> list[Node]:
        """Add the upstream nodes that production cannot supply to those wanted. Their tests are not run."""

        def is_supplied(node: Node, may_be_productions: bool) -> bool:
            if node.id not in built and may_be_productions and self._defer(node) and self._is_there(node):
                self.deferred.add(node.id)
                return True
            self.throw_away(node)
            return node.id in built

        return with_inputs(self.project, wanted, is_supplied)

    def places(self) -> dict[str, Place]:
        return {key: self.project.nodes[key].place for key in self._original}

    def restore(self, places: Mapping[str, Place]) -> None:
        for key, place in places.items():
            if self.project.nodes[key].place != place:
                self._move(self.project.nodes[key], place)

    @contextmanager
    def at(self, places: Mapping[str, Place]) -> Iterator[None]:
        nodes = self.project.nodes
        moved = {key: nodes[key].place for key in places}
        moved |= {source.id: source.place for key in places for source in self._loaded.get(key, ())}
        self.restore(places)
        try:
            yield
        finally:
            self.restore(moved)

    def throw_away(self, node: Node, prefix: str | None = None) -> None:
        if place := self.thrown(node, prefix):
            self._move(node, place)
            self._in_production.discard(node.id)

    def thrown(self, node: Node, prefix: str | None) -> Place | None:
        """Its place among the throwaway schemas that start so."""
        if node.kind not in (*BUILT, "test") or node.materialized == "ephemeral":
            return None
        was, profile = self._was(node), self.project.database.profile
        own = was.schema.lower() == str(profile["schema"]).lower()
        custom = "" if own else was.schema.lower().removeprefix(f"{str(profile['schema']).lower()}_")
        elsewhere = was.database if (was.database or "").lower() != (profile.get("database") or "").lower() else None
        suffix = "_".join(filter(None, (elsewhere if profile.get("database") else None, custom))).lower()
        schema = f"{prefix or self._prefix}_{suffix}" if suffix else prefix or self._prefix
        if len(schema) > _LONGEST_NAME or not re.fullmatch(r"[a-z0-9_]+", schema):
            schema = f"{prefix or self._prefix}_{sha256(suffix.encode()).hexdigest()[:10]}"
        return Place(profile.get("database") or was.database, schema, was.name)

    def _defer(self, node: Node) -> bool:
        if node.id in self._in_production:
            return True
        place = self._production.place_of(node) if node.relation and node.kind in STORED else None
        if place:
            self._move(node, place)
            self._in_production.add(node.id)
        else:
            self.throw_away(node)
        return bool(place)

    def _is_there(self, node: Node) -> bool:
        stored = self.project.database.stored_columns(node)
        return bool(stored) and has_all(stored or (), self.project.bind(node).columns)

    def _find_source(self, source: Node) -> None:
        """A source that lies in the target's own database may be in production's only."""
        there, here = self._production.place_of(source), source.place
        if there and there != here and not self.project.database.stored_columns(source):
            move(self.project, source, there)
            if not self.project.database.stored_columns(source):
                move(self.project, source, here)

    def _was(self, node: Node) -> Place:
        return self._original.setdefault(node.id, node.place)

    def _move(self, node: Node, place: Place) -> None:
        self._was(node)
        for each in (node, *self._loaded.get(node.id, ())):
            move(self.project, each, place)


def involved(states: Iterable[Project], reached: Collection[str]) -> set[str]:
    """The reached nodes and all that they, the run's hooks or their metrics are made from, in either state."""
    found: set[str] = set()
    for project in states:
        nodes = project.nodes.values()
        starts = [node for node in nodes if node.id in reached]
        if any(node.kind in ("semantic_model", "metric") for node in project.downstream(starts)):
            # A metric's query joins other semantic models and a time spine, which dbt does not list as its parents.
            starts += [node for node in nodes if node.kind == "semantic_model" or node.is_time_spine]
        starts += [node for node in nodes if node.kind == "operation"]
        found |= {node.id for node in upstream(project, starts)}
    return found


def onto_sources(project: Project, nodes: Iterable[Node]) -> Iterator[Finding]:
    """Finds nodes that would overwrite a source. That is harmless in a review, but not once merged."""
    sources = {source.relation: source for source in project.sources if source.relation}
    seeds = project.seed_tables()
    for node in nodes:
        source = sources.get(node.relation) if node.relation and node.kind in STORED else None
        if source and not project.policy.may_write(source) and (node.kind != "seed" or seeds.replaces_another(node)):
            message = f"The {node.label} would be built as {node.relation}, which is the {source.label}."
            fix = f"If the project loads it on purpose, add `{source.name}` to the var `dex_writable_sources`."
            yield Finding("source_write", "error", message, fix, **project.locate(node))
