"""Finds production's relations for unchanged nodes, from its manifest or from the profile's production target."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Column, Node, Place, Relation
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.targets import profiles as targets
from dbt_dex.engine.targets.configs import TargetConfigs
from dbt_dex.settings.policy import Policy
from dbt_dex.warehouses.description import Destination

_STATE_FIX = "Give --state the folder that holds the manifest.json of a production run."


class State:
    """The little that is needed of a manifest.json, which every dbt since 1.0 writes the same way."""

    def __init__(self, given: Path) -> None:
        self.file = given / "manifest.json" if given.is_dir() else given
        if not self.file.is_file():
            raise DexError(f"There is no {self.file}.", _STATE_FIX)
        try:
            manifest = json.loads(self.file.read_bytes())
            self.metadata: dict[str, Any] = dict(manifest["metadata"])
            self.places = {
                key: Place(
                    node["database"], node["schema"], node.get("alias") or node.get("identifier") or node["name"]
                )
                for key, node in {**manifest["nodes"], **manifest["sources"]}.items()
                if key.startswith(("model.", "seed.", "snapshot.", "source."))
            }
            self.checksums = {key: node["checksum"]["checksum"] for key, node in manifest["nodes"].items()}
            by_dbt_2 = int(str(self.metadata.get("dbt_version", "1")).partition(".")[0]) >= 2
            self._code = {key: node.get("raw_code") for key, node in manifest["nodes"].items()} if by_dbt_2 else None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DexError(f"{self.file} is not a dbt manifest.", _STATE_FIX) from error

    def has_code_of(self, project: ProjectGraph, node: Node) -> bool:
        """dbt 2's checksum of SQL leaves out spacing, also that inside a string, so there the code is compared."""
        if self._code is None:
            return self.checksums.get(node.id) == node.checksum
        if node.kind != "seed":
            return _plain(str(self._code.get(node.id)).encode()) == _plain(node.code.encode())
        with suppress(OSError):
            content = project.seed_file(node).read_bytes()
            # It evens out line ends, which its early previews did not.
            return self.checksums.get(node.id) in {
                sha256(each).hexdigest() for each in (content.strip(), _plain(content))
            }
        return False

    def require_match(self, project: ProjectGraph) -> None:
        kind, name = self.metadata.get("adapter_type"), self.metadata.get("project_name")
        if kind not in (None, project.database.type):
            raise DexError(f"{self.file} was made for {kind}, and this target is {project.database.type}.", _STATE_FIX)
        if name not in (None, project.name):
            raise DexError(f"{self.file} is of the project `{name}`, not `{project.name}`.", _STATE_FIX)


def _plain(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").strip()


def has_all(stored: Sequence[Column], wanted: Sequence[Column] | None) -> bool:
    """Whether a relation has every column that its code gives it."""
    return {column.name.lower() for column in stored} >= {column.name.lower() for column in wanted or ()}


class Production:
    def __init__(self, project: ProjectGraph, state: State | None) -> None:
        """`project` is the base, whose naming rules production was built by."""
        self._project, self._state, database = project, state, project.database
        if state:
            state.require_match(project)
        self._home = database.warehouse.destination(database.profile)
        # Under `dex_dev_targets` every other target counts as production, so the one that is named so comes first.
        found = sorted(targets.production_targets(project), key=lambda target: not Policy().why_production(target.name))
        self._target = next((target for target in found if target.destination), None)
        self._attached: Destination | None = None
        self.lacks: set[str] = set()
        """The nodes that it may have made from other code than the base's, their own or an ancestor's."""

    @classmethod
    def of(cls, project: ProjectGraph) -> Self | None:
        """`None` where there is none to read, or this is production itself."""
        scope = project.session.scope
        if not scope.defer or project.policy.why_production(project.target):
            return None
        state = scope.production_state()
        found = cls(project, State(state) if state else None)
        there = found._target and found._target.destination
        is_built = there and (not project.database.warehouse.local_files or Path(there.server).is_file())
        return found if state or is_built else None

    @classmethod
    def none(cls, project: ProjectGraph) -> Self:
        """One that has nothing to give."""
        made = cls(project, None)
        made._target = None
        return made

    @cached_property
    def has_own_database(self) -> bool:
        there, home = self._target and self._target.destination, self._home
        other = there and home and (there.server, there.namespace.database) != (home.server, home.namespace.database)
        return bool(self._state or other)

    def reach(self) -> None:
        """Attach its file now, where it has one of its own."""
        if self._target and self._target.destination and self.has_own_database:
            _ = self._name_from_here

    @property
    def description(self) -> str | None:
        if self._state:
            return f"the state in {self._state.file.parent.name or '.'}"
        return f"the target `{self._target.name}`" if self._target else None

    def place_of(self, node: Node) -> Place | None:
        """Where production should have a node. Whether it does is for the warehouse to say."""
        node = node if node.kind == "source" else self._project.nodes.get(node.id, node)
        if node.kind == "source":
            place = self._source_place(node)
        elif node.kind != "snapshot" and (node.id in self.lacks or self.has_other_code(node)):
            return None  # A snapshot's history is of use, whatever code made it.
        elif self._state:
            place = self._state.places.get(node.id)
        elif self._target and (found := self._placer(node)):
            place = found
        else:
            return None
        return place and self.as_reached(place)

    def homes(self, branch: ProjectGraph) -> Callable[[Node], Place | None]:
        """Where production's next run puts a node of that state, by production's own names. Ask before any is moved."""
        base, placer = self._project, self._placer if branch is self._project else self._placer_of(branch)

        def home(node: Node) -> Place | None:
            known = self._state.places.get(node.id) if self._state else None
            if known and (node.id not in base.nodes or self._placer(base.nodes[node.id]) == placer(node)):
                return known
            return placer(node)

        return home

    def has_other_code(self, node: Node) -> bool:
        return bool(self._state and not self._state.has_code_of(self._project, node))

    def moved_by(self, branch: ProjectGraph, nodes: Iterable[Node]) -> set[str]:
        """The nodes that the branch puts in another relation in production, though perhaps not on this target."""
        old, new = self._project.nodes, self._placer_of(branch)
        stored = (node for node in nodes if node.has_columns and node.kind != "source" and node.relation)
        return {node.id for node in stored if node.id in old and self._placer(old[node.id]) != new(node)}

    @cached_property
    def namespaces(self) -> set[Relation]:
        """The schemas that the manifest says production builds in. The guard itself knows those of the profile."""
        places = self._state.places.items() if self._state else ()
        return {Relation.of(place.database, place.schema) for key, place in places if not key.startswith("source.")}

    def attach(self, project: ProjectGraph) -> None:
        """Attach to a new connection the databases that were attached to the first."""
        if self._attached:
            project.database.warehouse.reach(project.database, self._attached)

    def _source_place(self, source: Node) -> Place | None:
        """A source that names no database is in the target's, and so in production's under production."""
        ours = Relation.of(self._project.database.profile.get("database"), None).database
        if not source.relation or source.relation.database != ours:
            return None
        if self._state and (known := self._state.places.get(source.id)):
            return source.place._replace(database=known.database)
        there = self._target and self._target.destination
        return source.place._replace(database=there.namespace.database) if there else None

    @cached_property
    def _placer(self) -> Callable[[Node], Place | None]:
        return self._placer_of(self._project)

    def _placer_of(self, project: ProjectGraph) -> Callable[[Node], Place | None]:
        # Naming macros nearly always test for this name.
        configs = TargetConfigs(project, self._target or targets.OtherTarget("prod", self._home))

        def place(node: Node) -> Place | None:
            found = configs.place(node)
            return Place(found.database, found.schema, configs.alias(node).value) if found else None

        return place

    def as_reached(self, place: Place) -> Place | None:
        there = self._target.destination if self._target else None
        database = Relation.of(place.database, None)
        if not there or database.database != there.namespace.database:
            return place
        if self._home and self._project.same_server(self._home.server, there.server, database):
            return place
        if self._name_from_here:
            return place._replace(database=self._name_from_here)
        # A manifest may describe a copy of production on this server.
        return place if self._state else None

    @cached_property
    def _name_from_here(self) -> str | None:
        assert self._target and self._target.destination
        database, there = self._project.database, self._target.destination
        aliases = database.warehouse.database_aliases(database.profile)
        if known := next((name for name, place in aliases.items() if place.server == there.server), None):
            return known
        try:
            name = database.warehouse.reach(database, there)
        except DexError:
            return None
        self._attached = there if name else None
        return name
