"""All that a target builds in and reads from: schemas, source tables and files."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, TypeVar

from dbt_common.exceptions import DbtBaseException

from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Node, Relation
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.targets.configs import OF_STORAGE, Settings, TargetConfigs
from dbt_dex.engine.targets.profiles import UNKNOWN_SCHEMA, OtherTarget, this_target
from dbt_dex.sql.effects import read_effects
from dbt_dex.sql.files import files_read
from dbt_dex.warehouses.description import Destination

Item = TypeVar("Item")
_BUILT = ("model", "seed", "snapshot", "function", "test")
_WRITES_A_FILE = re.compile(r"(?i)\b(copy|export|unload|location|directory|outfile)\b|`")
_DEV_WORDS = ("dev", "development", "sandbox", "scratch", "ci")
_PATHS_OF_A_SOURCE = ("location", "delta_table_path", "iceberg_path")


class Footprint:
    def __init__(self, project: ProjectGraph, target: OtherTarget) -> None:
        self._project, self.target = project, target.but_for_its_schema or target
        self._warehouse = project.database.warehouse
        self._is_own = target.name == project.target
        self._variables_read: set[str] = set()

    @cached_property
    def schemas(self) -> set[Destination]:
        home = self.target.destination.namespace.database if self.target.destination else None

        def own_part(place: Destination) -> str:
            return str(place.namespace.schema if place.namespace.database == home else place.namespace)

        places = self._theirs(Footprint._schemas, own_part)
        return {place for place in places if UNKNOWN_SCHEMA not in (place.namespace.schema or "")}

    @cached_property
    def files(self) -> set[str]:
        """What its nodes and their hooks write, and the files of its database."""
        paths = self._theirs(Footprint._files, str)
        with suppress(DbtBaseException):
            paths |= set(map(str, self._warehouse.files(self.target.profile)))
        return paths

    @cached_property
    def source_tables(self) -> list[tuple[Destination, Node]]:
        tables = []
        for source, given in self._sources:
            home = self.target.destination.namespace.database if self.target.destination else None
            database = given["database"] if given["own_database"] else home or given["database"]
            place = self.located(Relation.of(database, given["schema"], given["identifier"]))
            tables += [(place, source)] if place and "external_location" not in given else []
        return tables

    @cached_property
    def source_files(self) -> list[tuple[str, Node]]:
        return [(path, source) for source, given in self._sources for path in self._paths_of(source, given)]

    @cached_property
    def viewed_files(self) -> list[tuple[str, Destination]]:
        """What the views on its server read now, whichever code made them."""
        server = self.target.destination.server if self.target.destination else None
        views = self._warehouse.stored_views(self._project.database, server) if server else {}
        dialect = self._warehouse.dialect
        return [
            (path, Destination(server, view))
            for view, sql in views.items()
            for path in files_read(sql, dialect)
            if server
        ]

    def located(self, place: Relation) -> Destination | None:
        """With its server, and under its database's own name. `None` in a database that lasts for one run."""
        if alias := self._aliases.get(place.database or ""):
            place = Relation(alias.namespace.database, place.schema, place.name)
            return Destination(alias.server, place) if alias.server else None
        return Destination(self.target.destination.server, place) if self.target.destination else None

    def _theirs(
        self, find: Callable[[Footprint], Iterator[tuple[Item, bool]]], name: Callable[[Item], str]
    ) -> set[Item]:
        """Production may have other variables. A place that depends on one is left to dev, if it is named as dev's."""
        found = set(find(self))
        doubtful = {item for item, certain in found if not certain and self._named_as_ours(name(item))}
        ours = doubtful & {item for item, _ in find(self._own)} if doubtful else set()
        return {item for item, certain in found if certain or item not in ours}

    def _named_as_ours(self, name: str) -> bool:
        """Whether a name contains a dev word, this target's name or schema, or an env var's value."""
        project, config = self._project, self._project.dbt_config
        read = {*self._variables_read, *project.manifest.env_vars, *config.project_env_vars}
        given = {word for variable in read for word in _words(os.environ.get(variable, ""))}
        words = _words(name)
        return bool(words & {*_DEV_WORDS, *given}) or any(
            _words(own) <= words for own in (project.target, config.credentials.schema) if own
        )

    def _schemas(self) -> Iterator[tuple[Destination, bool]]:
        if self.target.destination:
            yield self.target.destination, True
        configs = TargetConfigs(self._project, self.target)
        for placed, always in {(configs.place(node), each["enabled"].certain) for node, each in self._built(configs)}:
            if placed and (place := self.located(Relation.of(placed.database, placed.schema))):
                yield place, placed.certain and always
        self._variables_read |= configs.jinja.variables_read

    def _files(self) -> Iterator[tuple[str, bool]]:
        configs = TargetConfigs(self._project, self.target)
        may_write = cache(lambda code: _WRITES_A_FILE.search(self._project.macro_calls.with_own_macros(code)))

        def written(node: Node, code: str, place: dict[str, Any], certain: bool) -> Iterator[tuple[str, bool]]:
            sent = configs.jinja.statements(node, code, place)
            writes = (write for sql in sent.value for write in read_effects(sql, self._warehouse.dialect).writes)
            return ((write.path, certain and sent.certain) for write in writes if write.level == "file")

        for node in self._project.nodes.values():
            if node.kind == "operation" and may_write(node.code):
                yield from written(node, node.code, {}, True)
        for node, settings in self._built(configs):
            storage = {key: settings[key].value for key in ("materialized", *OF_STORAGE)}
            hooks = [] if node.kind in ("test", "function") else list(filter(may_write, configs.hooks(node)))
            if not (hooks or self._warehouse.storage_path(storage, [""], {})) or not (placed := configs.place(node)):
                continue
            alias = configs.alias(node)
            place = {"database": placed.database, "schema": placed.schema, "alias": alias.value}
            certain = placed.certain and all(each.certain for each in (alias, *settings.values()))
            for hook in hooks:
                yield from written(node, hook, place, certain)
            with suppress(DbtBaseException):
                if path := self._warehouse.storage_path(storage, list(place.values()), self.target.profile):
                    rendered = configs.jinja.statements(node, path, place)
                    yield from ((each, certain and rendered.certain) for each in rendered.value)
        self._variables_read |= configs.jinja.variables_read

    def _built(self, configs: TargetConfigs) -> Iterator[tuple[Node, Settings]]:
        """The nodes that the target may build, including those that are disabled on this one."""
        for node in self._nodes:
            if node.kind in _BUILT and (node.kind != "test" or node.relation or configs.sets("store_failures")):
                settings = configs.settings(node)
                enabled, stored = settings["enabled"], settings["materialized"].value != "ephemeral"
                if node.kind == "test":
                    stored = bool(node.relation or settings["store_failures"].value)
                if stored and (node.dbt.config.enabled if self._is_own else enabled.value or not enabled.certain):
                    yield node, settings

    @cached_property
    def _sources(self) -> list[tuple[Node, dict[str, Any]]]:
        configs, sources = TargetConfigs(self._project, self.target), []
        for node in (node for node in self._nodes if node.kind == "source"):
            resource = node.dbt
            given = {**resource.source_meta, **resource.meta, **resource.config.extra}
            given |= {key: getattr(resource, key) for key in ("database", "schema", "identifier")}
            given |= {"enabled": resource.config.enabled, "location": getattr(resource.external, "location", None)}
            # This target's own values are at hand, and `--vars` and `ci` may have changed them.
            given |= {"own_database": True} if self._is_own else configs.source(node)
            sources += [(node, given)] if given["enabled"] else []
        return sources

    def _paths_of(self, source: Node, given: dict[str, Any]) -> list[str]:
        paths = [str(given[key]) for key in _PATHS_OF_A_SOURCE if given.get(key)]
        if "external_location" in given:
            # The adapter fills in the location. With `plugin` it would load the source as well.
            draft = copy.copy(source.dbt)
            draft.meta = {key: value for key, value in given.items() if key != "plugin"}
            draft.config = type(draft.config)()
            with suppress(LookupError, ValueError, TypeError):
                relation = self._project.database.adapter.Relation.create_from(self._project.dbt_config, draft)
                paths += files_read(str(relation), self._warehouse.dialect)
        return paths

    @cached_property
    def _nodes(self) -> list[Node]:
        return [*self._project.nodes.values(), *self._project.disabled]

    @cached_property
    def _aliases(self) -> dict[str, Destination]:
        with suppress(DbtBaseException):
            return self._warehouse.database_aliases(self.target.profile)
        return {}

    @cached_property
    def _own(self) -> Footprint:
        return Footprint(self._project, this_target(self._project))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))


def relation_under(project: ProjectGraph, target: OtherTarget, node: Node) -> str:
    database, there = project.database, target.destination
    own = node.relation and node.kind != "source"
    configs = TargetConfigs(project, target)
    place = configs.place(node) if there and own else None
    if not (there and node.relation and place):
        reason = target.unknown or ("its naming macros fail here" if own else "it has no relation of its own there")
        raise DexError(f"Where the target `{target.name}` builds `{node.name}` is not known: {reason}.")
    name, here = place.database, this_target(project).destination
    if not (here and project.same_server(here.server, there.server, Relation.of(name, None))):
        name = database.warehouse.reach(database, there)
        if not name:
            raise DexError(
                f"The target `{target.name}` is on another server.", "Rows are compared inside one warehouse."
            )
    moved = copy.copy(node.dbt)
    moved.database, moved.schema = name if node.relation.database else moved.database, place.schema
    moved.alias = configs.alias(node).value
    return str(database.adapter.Relation.create_from(project.dbt_config, moved))
