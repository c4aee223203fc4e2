"""Takes turns between dbt's builds and our own read-only connection, on one budget."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node, Place
from dbt_dex.base.swapping import swapped
from dbt_dex.ci.building import Builder, Built
from dbt_dex.ci.placement import Placement
from dbt_dex.engine.cost.purse import Purse
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.moving import name_at
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.throwaway import reconnect, step_aside
from dbt_dex.engine.warehouse.database import DbtDatabase


class Stopped(Exception):
    """A guard or the budget ends the work."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = findings


@dataclass
class World:
    """One state of the project, with a relation for each node."""

    placement: Placement
    places: Mapping[str, Place]
    schema: str
    succeeded: set[str] = field(default_factory=set)
    failures: dict[str, Finding] = field(default_factory=dict)
    """Of its latest run of each node."""

    @property
    def project(self) -> Project:
        return self.placement.project

    def moving(self, ids: Iterable[str], schema: str) -> "World":
        """The same, but for these nodes, which get new tables."""
        thrown = {key: self.placement.thrown(self.project.nodes[key], schema) for key in ids}
        return World(self.placement, {**self.places, **{key: at for key, at in thrown.items() if at}}, schema)

    def place(self, node: Node) -> Place:
        return self.places.get(node.id) or self.project.nodes[node.id].place

    def table(self, node: Node) -> str:
        return name_at(self.project, self.project.nodes[node.id], self.place(node))


class Stage:
    def __init__(self, reader: Project, production: Production, builder: Builder, purse: Purse) -> None:
        self._reader, self._production, self._builder, self._purse = reader, production, builder, purse
        self._is_aside = False

    def step_aside(self) -> None:
        if not self._is_aside:
            self._purse.add(self._reader.gate.settle())
            step_aside(self._reader)
        self._is_aside = True

    def reconnect(self) -> DbtDatabase:
        if self._is_aside:
            reconnect(self._reader)
            self._production.attach(self._reader)
        self._is_aside = False
        return self._reader.database

    def reading(self, *tables: str) -> DbtDatabase:
        """Agree on the cost of scanning these."""
        database = self.reconnect()
        if database.warehouse.metered and (objection := self._reader.authorize([f"select * from {t}" for t in tables])):
            raise Stopped([objection])
        return database

    def run(
        self,
        world: World,
        ids: Collection[str],
        flags: Sequence[str] = (),
        first: Callable[[Project], None] | None = None,
    ) -> Built:
        """A build without our checks of rows. `first` is given its connection, before any node runs."""
        self.step_aside()
        session, faults = self._reader.session, list[QueryError]()

        def begin(writer: Project) -> None:
            try:
                if first:
                    first(writer)
            except QueryError as error:  # Inside the run it would pass for a plugin's.
                faults.append(error)

        with world.placement.at(world.places):
            measure, session.scope = session.scope.measure, replace(session.scope, measure=False)
            try:
                with swapped(self._builder, "first", begin):
                    built = self._builder.build(world.project, ids, world.schema, flags)
            finally:
                session.scope = replace(session.scope, measure=measure)
        if built.stopped:
            raise Stopped([f for f in built.findings if f.severity == "error" or f.code == "cost_unconfirmed"])
        if faults:
            raise faults[0]
        world.succeeded = (world.succeeded - set(ids)) | built.succeeded
        world.failures = {key: found for key, found in world.failures.items() if key not in ids}
        world.failures |= {
            f.node: f for f in reversed(built.findings) if f.severity == "error" and f.node in ids and f.node
        }
        return built
