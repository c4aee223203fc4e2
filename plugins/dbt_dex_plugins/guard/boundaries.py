"""The places that a project's dev builds must leave alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from dbt_dex import Destination, Finding, Node, QueryError, Relation, Target
from dbt_dex_plugins.guard.paths import touches

if TYPE_CHECKING:
    from dbt_dex import Project

_DEPLOY = "Deploy with plain dbt: dbt-dex never builds on production, and no flag changes that."
_STORAGE = ("materialized", "location", "format", "options", "location_root", "include_full_name_in_path", "properties")


class Boundaries:
    def __init__(self, project: Project) -> None:
        self.project, self.policy = project, project.policy
        self.seeds = project.seed_tables()
        self._here = project.footprint()
        self._production = [project.footprint(target) for target in project.production_targets()]

    def refuse_target(self) -> Finding | None:
        reason = self.policy.why_production(self.project.target)
        if not reason and (twin := self.project.production_twin()) and (home := self._here.target.destination):
            reason = f"it builds in {home.namespace}, as the target `{twin.name}` does"
        if not reason:
            return None
        message = f"The target `{self.project.target}` is production: {reason}."
        return Finding("production_target", "error", message, f"Choose a dev target with --target. {_DEPLOY}")

    def refuse_node(self, node: Node) -> Finding | None:
        if node.kind == "source" or not node.relation:
            return None
        write = Target("replace", "relation", node.relation)
        finding = self.refuse_write(f"The {node.label} would be built as", write, node)
        if not finding and (path := self._storage_of(node)):
            finding = self.refuse_file(f"The {node.label} would be written to", path)
        return finding and replace(finding, **self.project.locate(node))

    def refuse_write(self, subject: str, write: Target, node: Node | None) -> Finding | None:
        place = self._located(write)
        name, sources = place.namespace, self._sources_in(place)
        loaded = self._loaded_by(node) if node and node.relation and _is_of(write.relation, node.relation) else None
        if node and loaded and (objection := self._objection_to(node)):
            return _source_write(f"{subject} {name}, which is the {loaded.label}, and {objection}.", loaded)
        in_passing = name.name is None and write.spares_contents
        if not write.shown and self._protected(name):
            message = f"{subject} {name}, which `dex_protected_schemas` protects."
            fix = f"Give dev builds a schema of their own. {_DEPLOY}"
            return Finding("protected_schema", "error", message, _fix(write) or fix)
        # Where every target's seeds load the same sources, that schema is shared on purpose.
        shared = bool(loaded) or (in_passing and any(self._seed_in(name, source) for source in sources))
        if not write.shown and (owner := self._owner(place, shared=shared)):
            message = f"{subject} {name}, where the production target `{owner}` builds."
            fix = "Make the schema depend on the target, in the node's config or in `generate_schema_name`."
            return Finding("protected_schema", "error", message, _fix(write) or fix)
        for source in () if loaded or in_passing else sources:
            whole = write.via.relation if write.via and write.via.level == "schema" else name
            seed = None if whole.name else self._seed_in(whole, source)
            if not (self.policy.may_write(source) or (seed and not self._objection_to(seed))):
                message = f"{subject} {name}, which {'is' if name.name else 'holds'} the {source.label}."
                return _source_write(message, source, _fix(write))
        return None

    def refuse_file(self, subject: str, path: str) -> Finding | None:
        if any(touches(path, pattern) for pattern in self.policy.protected_paths):
            message = f"{subject} {path}, which `dex_protected_paths` protects."
            return Finding("protected_path", "error", message, f"Give dev builds a folder of their own. {_DEPLOY}")
        read = [source for pattern, source in self._source_files if touches(path, pattern)]
        for source in read:
            if not self.policy.may_write(source):
                return _source_write(f"{subject} {path}, where the {source.label} is read from.", source)
        for owner, pattern in self._production_files if self.project.session.writes_files and not read else ():
            if touches(path, pattern):
                message = f"{subject} {path}, where the production target `{owner}` keeps its data."
                fix = "Make the path depend on the target, as with `target.name` in it"
                fix += (
                    ", or give this target its own `external_root`."
                    if self.project.database.warehouse.local_files
                    else "."
                )
                return Finding("protected_path", "error", message, fix)
        return None

    def _loaded_by(self, node: Node) -> Node | None:
        sources = self._sources_in(self._located_node(node)) if node.kind == "seed" else ()
        return next((source for source in sources if source.relation == node.relation), None)

    def _seed_in(self, schema: Relation, source: Node) -> Node | None:
        seed = self.project.seed_loading(source)
        return seed if seed and seed.relation and seed.relation.overlaps(schema) else None

    def _objection_to(self, seed: Node) -> str | None:
        try:
            return "holds rows that are not this seed's" if self.seeds.replaces_another(seed) else None
        except QueryError:
            return "could not be read to see whose rows it holds"

    def _owner(self, place: Destination, *, shared: bool = False) -> str | None:
        """A table whose schema is unknown is not taken for production's: every scratch table would be."""
        name = place.namespace
        for footprint in self._production if name.schema or not name.name else ():
            owned = filter(None, [footprint.target.destination]) if shared else footprint.schemas
            if any(self.project.is_shared(place, schema) for schema in owned):
                return footprint.target.name
        return None

    def _protected(self, place: Relation) -> bool:
        if place.schema or place.name:
            return bool(place.schema) and self.policy.protects(place)
        schemas = (pattern.rpartition(".")[2] for pattern in self.policy.protected_schemas)
        return any(self.policy.protects(Relation(place.database, schema)) for schema in schemas)

    def _sources_in(self, place: Destination) -> list[Node]:
        name, named = place.namespace.name, self._sources_named
        known = named.get(name, []) if name else chain.from_iterable(named.values())
        return [source for table, source in known if self.project.is_shared(place, table)]

    def _located(self, write: Target) -> Destination:
        """A statement may have attached the database, which the profile then knows nothing of."""
        place, home = write.relation, self._here.target.destination
        if alias := self.project.gate.names.aliases.get(place.database or ""):
            return Destination(alias.server, replace(place, database=alias.namespace.database))
        return Destination(write.server or (home.server if home else ""), place)

    def _located_node(self, node: Node) -> Destination:
        assert node.relation
        return self._located(Target("", "relation", node.relation))

    def _storage_of(self, node: Node) -> str | None:
        """A path with Jinja in it is rendered as the node runs, and is judged then."""
        database, settings = self.project.database, {key: node.config.get(key) for key in _STORAGE}
        path = database.warehouse.storage_path(settings, node.place, database.profile)
        return path if path and "{" not in path else None

    @cached_property
    def _sources_named(self) -> dict[str | None, list[tuple[Destination, Node]]]:
        own = [(self._located_node(source), source) for source in self.project.sources if source.relation]
        named: dict[str | None, list[tuple[Destination, Node]]] = {}
        for table, source in (*own, *(each for footprint in self._production for each in footprint.source_tables)):
            named.setdefault(table.namespace.name, []).append((table, source))
        return named

    @cached_property
    def _source_files(self) -> list[tuple[str, Node]]:
        footprints = (self._here, *self._production)
        viewed = (each for footprint in footprints for each in footprint.viewed_files)
        declared = [each for footprint in footprints for each in footprint.source_files]
        return declared + [(path, source) for path, view in viewed for source in self._sources_in(view)]

    @cached_property
    def _production_files(self) -> list[tuple[str, str]]:
        return list(self._files_of_production())

    def _files_of_production(self) -> Iterator[tuple[str, str]]:
        for footprint in self._production:
            yield from ((footprint.target.name, path) for path in footprint.files)
            yield from ((owner, path) for path, view in footprint.viewed_files if (owner := self._owner(view)))


def _is_of(written: Relation, own: Relation) -> bool:
    """The relation itself, or one that dbt makes beside it as it replaces it."""
    return written.namespace == own.namespace and (written.name or "").partition("__dbt_")[0] == own.name


def _fix(write: Target) -> str | None:
    if not write.via:
        return None
    if write.via.verb == "call":
        return "Call it only in production, as under `{% if target.name == 'prod' %}`."
    if write.via.removes:
        return f"It depends on {write.via.relation}. Have its owner point it elsewhere, or leave this node out."
    return f"Write to a table of this target's own. If {write.via.relation} is a view or a clone, build it as a table."


def _source_write(message: str, source: Node, fix: str | None = None) -> Finding:
    allow = f"If the project loads it on purpose, add `{source.name}` to the var `dex_writable_sources`."
    return Finding("source_write", "error", message, fix or allow)
