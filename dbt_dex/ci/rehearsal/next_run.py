"""Runs a branch, and its base, on copies of production's tables, as the next scheduled job would."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.ci.blame import excused
from dbt_dex.ci.rehearsal.gaps import Gap, Tables, incremental_gap, snapshot_gap
from dbt_dex.ci.rehearsal.tables import Compared, compared
from dbt_dex.ci.selection import upstream
from dbt_dex.ci.stage import Stage, World
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.deferral import direct_inputs
from dbt_dex.engine.supply.moving import name_at
from dbt_dex.engine.throwaway import copy_table, create_view
from dbt_dex.rows.attribution import reason_in
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.increments import Increments, keeps_rows


@dataclass
class Outcome:
    world: World
    full: dict[str, str] = field(default_factory=dict)
    """For each stored node, a table with its full refresh from this world's inputs."""
    gaps: dict[str, Gap] = field(default_factory=dict)
    failures: list[Finding] = field(default_factory=list)
    """Those that the base does not have too."""


class NextRun:
    def __init__(
        self,
        stage: Stage,
        refreshed: World,
        base: World,
        base_nodes: Sequence[Node],
        stored: Mapping[Node, str],
        prefix: str,
    ) -> None:
        """`refreshed` is the branch, built in full. `stored` has production's table for each node to rehearse."""
        self.stage, self.refreshed, self.stored, self.project = stage, refreshed, dict(stored), refreshed.project
        self.origins, self._prefix, self._serial = Origins(self.project), prefix, count()
        self.below = [
            n for n in self.project.downstream(stored) if n.id in refreshed.succeeded and n.kind != "unit_test"
        ]
        """Those, and what is built or tested below them, parents first."""
        self._base_nodes = {node.id for node in base_nodes}
        self.base = base.moving(self._base_nodes, f"{prefix}_was")
        self._base_full: dict[str, str] = {}
        self.notes: list[Finding] = []
        self.uncopied: set[str] = set()
        self.recording: set[Node] = set()
        """The snapshots that only other rows of a seed reach. To keep those as versions is what they are for."""
        self._viewed = {node: self._read_by_views(node) for node in stored}

    def run(self) -> Outcome:
        self.build_base([node for node in self.below if node.kind != "test"])
        self._base_full = self._refresh_each(self.base)
        world = self.new_world("next")
        self.stage.run(world, [node.id for node in self.below], first=partial(self.copy_into, world))
        return self.judged(world)

    def new_world(self, name: str) -> World:
        return self.refreshed.moving((node.id for node in self.below), f"{self._prefix}_{name}")

    def build_base(self, nodes: Collection[Node]) -> None:
        base, done = self.base, self.base.succeeded | self.base.failures.keys()
        theirs = [base.project.nodes[node.id] for node in nodes if node.id in self._base_nodes]
        if ids := {node.id for node in upstream(base.project, theirs)} & self._base_nodes - done:
            self.stage.run(base, ids, first=partial(self.copy_into, base, only=ids))

    def copy_into(self, world: World, writer: Project, only: Collection[str] | None = None) -> None:
        for node, source in self.stored.items():
            if node.id in self.uncopied or (only is not None and node.id not in only):
                continue
            try:
                copy_table(writer, source, world.place(node))
                if only is None and (read := self._viewed[node]):
                    create_view(
                        writer,
                        world.place(node)._replace(name=f"dex_reader_{next(self._serial)}"),
                        f"select {read} from {world.table(node)}",
                    )
            except QueryError as error:
                self.uncopied.add(node.id)
                self.unchecked(node, f"production's table could not be copied: {reason_in(error)}")

    def judged(self, world: World) -> Outcome:
        outcome = Outcome(world, self._refresh_each(world), failures=self._new_failures(world))
        for node in (node for node in self.stored if node.id in world.succeeded - self.uncopied):
            if (full := outcome.full.get(node.id)) and (gap := self.gap(node, world.table(node), full)):
                outcome.gaps[node.id] = gap
        return outcome

    def gap(self, node: Node, table: str, full: str) -> Gap | None:
        production = self.stored[node]
        ran = self.base.table(node) if node.id in self.base.succeeded else production
        tables = Tables(full, table, production, ran, self._base_full.get(node.id, ran))
        try:
            if node.kind == "snapshot":
                gap = snapshot_gap(self.stage, self.origins, node, self.base.project.nodes.get(node.id, node), tables)
                return replace(gap, wrong=0, stale=0) if node in self.recording else gap
            return incremental_gap(self.stage, self.origins, node, tables)
        except QueryError as error:
            self.unchecked(node, reason_in(error))
            return None

    def base_full(self, node: Node) -> str | None:
        return self._base_full.get(node.id)

    def run_again(self, world: World, among: Collection[str]) -> Iterator[tuple[Node, Compared | Finding]]:
        """How a further run changes each of those tables, or why it fails. The first run's table is kept."""
        project = world.project
        self.stage.reconnect()
        ran = (node for node in self.stored if node.id in among and node.id in world.succeeded)
        nodes = [project.nodes[node.id] for node in ran if not Increments(self.origins, node).captures_each_run]
        copies = {node: world.place(node)._replace(name=f"dex_first_{next(self._serial)}") for node in nodes}

        def keep(writer: Project) -> None:
            for node, place in copies.items():
                copy_table(writer, world.table(node), place)

        between = {each.id for each in upstream(project, nodes)} & {each.id for each in project.downstream(nodes)}
        again = replace(world, succeeded=set(), failures={})
        if nodes:
            self.stage.run(again, between & world.succeeded, first=keep)
        for node, place in copies.items():
            if node.id in again.succeeded:
                tables = name_at(project, node, place), world.table(node)
                if (change := compared(self.stage, Origins(project), node, *tables)).found.moved:
                    yield node, change
            elif failure := again.failures.get(node.id):
                yield node, failure

    def unchecked(self, node: Node, reason: str) -> None:
        subject = f"Production's next run of the {node.label}"
        note = Finding.unchecked("rehearsal", subject, f"{reason}.", **self.project.locate(node))
        self.notes += [] if note in self.notes else [note]

    def _read_by_views(self, node: Node) -> str:
        """Where views hold on to their columns, production cannot drop or retype those. A copy has no views."""
        base, database = self.base.project, self.project.database
        if not (database.warehouse.readers_query and node.id in base.nodes):
            return ""
        views, origins = (
            [each for each in base.children(base.nodes[node.id]) if each.materialized == "view"],
            Origins(base),
        )
        names = (column.name for column in database.columns_of(self.stored[node]) or ())
        read = (
            name for name in names if any(origins.made_from_any(v, {(node.id, name.lower())}) != set() for v in views)
        )
        return ", ".join(map(database.quote, read))

    def _new_failures(self, world: World) -> list[Finding]:
        self.build_base([self.project.nodes[key] for key in world.failures])

        def plain(findings: Collection[Finding], schema: str) -> list[Finding]:
            return [replace(each, message=each.message.replace(schema, self._prefix)) for each in findings]

        found = excused(
            plain(world.failures.values(), world.schema), plain(self.base.failures.values(), self.base.schema)
        )
        self.notes += [each for each in found if each.severity != "error" and each not in self.notes]
        for node in (n for n in self.stored if any(f.node == n.id and f.severity != "error" for f in found)):
            self.unchecked(node, "on the copy it fails as the base's does")
        return [each for each in found if each.severity == "error"]

    def _refresh_each(self, world: World) -> dict[str, str]:
        """From the world's own inputs, so that a fault above is not taken for one of each model below."""
        project, tables = world.project, dict[str, str]()
        pending = [project.nodes[node.id] for node in self.stored if node.id in world.succeeded]
        above = {each.id for node in self.stored for each in self.project.downstream(self.project.children(node))}
        for node in pending[:]:
            if not keeps_rows(node) or (project is self.project and node.id not in above):
                tables[node.id] = (self.refreshed if keeps_rows(node) else world).table(node)
                pending.remove(node)
        while pending:
            ids = {node.id for node in pending if not set(direct_inputs(project, [node])) & set(pending)}
            fresh = world.moving(ids, f"{self._prefix}_full{next(self._serial)}")
            self.stage.run(fresh, ids)
            tables |= {key: fresh.table(project.nodes[key]) for key in fresh.succeeded & ids}
            pending = [node for node in pending if node.id not in ids]
        return tables
