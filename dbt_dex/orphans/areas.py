"""The schemas to look in, and whose each is."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Place, Relation
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.production import Production, State
from dbt_dex.engine.targets.places import Home, homes, stranger
from dbt_dex.engine.targets.profiles import UNKNOWN_SCHEMA, OtherTarget, this_target
from dbt_dex.warehouses.description import Destination


@dataclass
class Area:
    database: str | None
    """As this target's connection names it."""
    schema: str
    """In lower case."""
    spellings: set[str] = field(default_factory=set)
    homes: list[Home] = field(default_factory=list)
    """Of each node that some target has, or may have, here."""
    deployed: set[str] = field(default_factory=set)
    """The names that production's manifest has here."""
    production: bool = False
    own_database: str | None = None
    """What production itself calls the database, where that differs."""
    caution: str | None = None
    """Why what no node builds here may well be someone else's."""

    @property
    def namespace(self) -> Relation:
        return Relation.of(self.database, self.schema)


class Areas:
    def __init__(self, project: Project, state: State | None) -> None:
        self._project, self._warehouse, self._state = project, project.database.warehouse, state
        self._own, self._here = this_target(project), project.footprint()
        self._production = Production(project, state)
        self._found: dict[Relation, Area] = {}
        self._reached: dict[Destination, str | None] = {}
        self.notes: list[str] = []
        self.servers = {self._own.destination.server} if self._own.destination else set()
        self.sources = {source.relation for source in project.sources if source.relation}
        self.sources |= {node.relation for node in project.disabled if node.kind == "source" and node.relation}
        self.roaming: list[Home] = []
        """The nodes that may be in any schema."""
        self.on_production = bool(project.policy.why_production(project.target) or project.production_twin())
        self._add(list(homes(project)), self._own, production=self.on_production)
        self._add_others()
        for area in self._found.values():
            area.production |= project.policy.protects(area.namespace)
        self._add_cautions()

    def __iter__(self) -> Iterator[Area]:
        return iter(self._found.values())

    def _add_others(self) -> None:
        project = self._project
        targets = [target.but_for_its_schema or target for target in project.production_targets()]
        for target in targets:
            self._add(list(homes(project, target)), target, production=True)
            footprint = project.footprint(target)
            self.sources |= {place.namespace for place, _ in footprint.source_tables}
            for area in self:
                area.production |= any(self._is(area, place) for place in footprint.schemas)
        if self._state:
            self._add_state(self._state, next((target for target in targets if target.destination), self._own))
        elif not self.on_production and not any(each.destination for each in project.production_targets()):
            fix = "Add its target to the profile, or pass --state."
            self.notes.append(f"Where production builds is not known, so not all of its schemas are listed. {fix}")
        for other in project.other_targets():
            if other.destination and not project.policy.why_production(other.name):
                theirs = project.footprint(other).schemas
                shared = [area for area in self if any(self._is(area, place) for place in theirs)]
                for home in homes(project, other) if shared else ():
                    for area in (area for area in shared if area.schema == home.place.schema.lower()):
                        area.homes.append(home)

    def _add(self, found: list[Home], target: OtherTarget, *, production: bool) -> None:
        self.roaming += [home for home in found if home.any_schema]
        there = target.destination
        default = str(target.profile.get("schema") or "") if there else ""
        places = {home.place._replace(name="") for home in found if home.built}
        if there and default and default.lower() != self._warehouse.default_schema:
            database = self._own.profile.get("database") if target is self._own else there.namespace.database
            places.add(Place(database, default, ""))
        areas = {}
        for place in sorted(places, key=str):
            if UNKNOWN_SCHEMA not in place.schema and (area := self._area(place, target)):
                areas[Relation.of(place.database, place.schema)] = area
                area.production |= production
        for home in found:
            if area := areas.get(Relation.of(home.place.database, home.place.schema)):
                area.homes.append(home)

    def _add_state(self, state: State, target: OtherTarget) -> None:
        # The manifest lacks what is disabled, and the tests.
        guessed = homes(self._project, stranger(self._project))
        self.roaming += [replace(home, built=False) for home in guessed if not home.built or home.node.kind == "test"]
        for key, place in state.places.items():
            if key.startswith("source."):
                self.sources.add(Relation.of(*place))
            elif area := self._area(place, target):
                area.production = True
                area.deployed.add(place.name.lower())
                if node := self._project.nodes.get(key):
                    area.homes.append(Home(node, place, built=True))
        for area in self:
            area.production |= area.namespace in self._production.namespaces

    def _area(self, place: Place, target: OtherTarget) -> Area | None:
        if not (reached := self._reach(place.database, target)):
            return None
        (database,) = reached
        area = self._found.setdefault(Relation.of(database, place.schema), Area(database, place.schema.lower()))
        quoted = self._project.database.traits.quotes_schemas
        area.spellings.add(place.schema if quoted else self._warehouse.folded(place.schema.lower()))
        if Relation.of(database, None) != Relation.of(place.database, None):
            area.own_database = place.database
        return area

    def _reach(self, name: str | None, target: OtherTarget) -> tuple[str | None] | None:
        """A target's database by its name from here."""
        database, wanted = self._project.database, Relation.of(name, None)
        home, aliases = database.profile.get("database"), self._warehouse.database_aliases(database.profile)
        ours, there = self._own.destination, target.destination
        if target is self._own or (ours and there and self._project.same_server(ours.server, there.server, wanted)):
            if not name or wanted == Relation.of(home, None):
                return (home,)
            if wanted.database in aliases or not (self._warehouse.one_database or self._warehouse.local_files):
                return (name,)
        elif there and wanted.database == there.namespace.database and (attached := self._attach(there)):
            return (attached,)
        note = f"Production's schemas in `{name}` are not listed: this target's connection does not reach them."
        self.notes += [note] if note not in self.notes else []
        return None

    def _attach(self, there: Destination) -> str | None:
        if there not in self._reached:
            database = self._project.database
            aliases = self._warehouse.database_aliases(database.profile)
            name = next((name for name, place in aliases.items() if place.server == there.server), None)
            try:
                self._reached[there] = name or self._warehouse.reach(database, there)
            except DexError:
                self._reached[there] = None
            self.servers |= {there.server} if self._reached[there] else set()
        return self._reached[there]

    def _is(self, area: Area, place: Destination) -> bool:
        ours = self._here.located(area.namespace)
        return bool(ours and self._project.is_shared(ours, place))

    def _add_cautions(self) -> None:
        project, local = self._project, self._warehouse.files(self._own.profile)
        everyones = {place.namespace for place in project.footprint(stranger(project)).schemas}
        with_sources = {source.namespace for source in self.sources}
        home = Relation.of(self._own.profile.get("database"), None).database
        for area in self:
            private = bool(local) and area.namespace.database == home
            kinds = {each.node.kind for each in area.homes if each.built or each.node.kind != "test"}
            if with_sources & {area.namespace, Relation.of(area.own_database, area.schema)}:
                area.caution = "its schema holds sources"
            elif kinds == {"snapshot"}:
                area.caution = "its schema is for snapshots, whose history cannot be built again"
            elif kinds == {"test"}:
                area.caution = "its schema is for stored test failures"
            elif not private and area.schema == self._warehouse.default_schema:
                area.caution = "its schema is everyone's default"
            elif not (private or area.production) and self._is_fixed(area, everyones):
                area.caution = "its schema is the same under other targets, so it may be someone else's"

    def _is_fixed(self, area: Area, everyones: set[Relation]) -> bool:
        located = self._here.located(area.namespace)
        return bool(located and located.namespace in everyones)
