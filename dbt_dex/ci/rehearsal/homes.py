"""Production's own names for the nodes of a change, and the steps for those that move or go."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

from dbt_dex.base.deploy import Step
from dbt_dex.base.findings import Finding
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node, Place
from dbt_dex.ci.selection import Selection
from dbt_dex.engine.supply.moving import name_at
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.throwaway import kind_at
from dbt_dex.plans.node_changes import STORED
from dbt_dex.rows.increments import keeps_rows


class Homes:
    """Made before any node is moved."""

    def __init__(self, selection: Selection, production: Production) -> None:
        self._selection, self._production, self._project = selection, production, selection.after
        self.is_known = bool(production.description)
        before, after = selection.before, selection.after
        keeping = [node for node in after.downstream(selection.changed) if keeps_rows(node)]
        moved = [after.nodes[key] for key in selection.moved if after.nodes[key].kind in STORED]
        read = reachable(keeping, lambda each: after.parents(each) if each in keeping or not each.relation else [])
        home, named = (
            production.homes(after),
            {*moved, *read, *(node for node in selection.changed if node.kind in STORED)} if self.is_known else (),
        )
        self._new = {
            node.id: at
            for node in named
            if node.relation
            and (at := production.place_of(node) or node.place if node.kind == "source" else home(node))
        }
        self._old: dict[Node, Place] = {}
        """Of the base's nodes that the branch leaves behind."""
        self._earlier: dict[Node, Place] = {}
        """The table that a node has kept its rows in so far, if it gets another or is rebuilt from now on."""
        if before and self.is_known:
            home, gone = production.homes(before), [*selection.removed, *(before.nodes[node.id] for node in moved)]
            left = ((node, home(node)) for node in gone if node.kind in STORED and node.relation)
            self._old = {node: at for node, at in left if at and at not in self._new.values()}
            self._earlier = {now: at for now, was in self._predecessors() if keeps_rows(was) and (at := home(was))}

    def _predecessors(self) -> Iterator[tuple[Node, Node]]:
        before, after = self._selection.before, self._project
        assert before
        for node in (node for node in self._selection.changed if node.kind in STORED):
            if was := before.nodes.get(node.id):
                yield from [(node, was)] if was in self._old or not keeps_rows(node) else []
            elif node.kind == "snapshot" and node.id not in self._selection.successors:
                gone = (each for each in self._old if each.kind == "snapshot" and each.id not in after.nodes)
                yield from [(node, was) for was in gone if was.parents == node.parents][:1]

    def left_behind(self) -> dict[Node, str]:
        """The tables of the incremental models that start anew."""
        places = ((node, self._reached(at)) for node, at in self._earlier.items() if node.kind == "model")
        names = {node: name_at(self._project, node, at) for node, at in places if at}
        return {node: name for node, name in names.items() if self._project.database.columns_of(name)}

    def name(self, node: Node) -> str:
        return name_at(self._project, node, self._new.get(node.id) or node.place)

    def tables(self, nodes: Sequence[Node]) -> tuple[dict[Node, str], list[Node]]:
        """The tables that their next runs start from, as this connection reaches them; and those it cannot read."""
        earlier = {node.id: at for node, at in self._earlier.items() if node.kind == "snapshot"}
        places = ((node, self._reached(earlier.get(node.id) or self._new.get(node.id))) for node in nodes)
        found = {
            node: name_at(self._project, node, at)
            for node, at in places
            if at and kind_at(self._project, at) == "table"
        }
        unreadable = [node for node, name in found.items() if not self._project.database.columns_of(name)]
        return {node: name for node, name in found.items() if node not in unreadable}, unreadable

    def restarted(self, nodes: Sequence[Node]) -> Iterator[Finding]:
        for node, _ in self._moved_snapshots(nodes):
            message = f"The {node.label} gets another table, so production would start it anew, without its history."
            yield Finding("snapshot_rewritten", "error", message, data={"moved": True}, **self._project.locate(node))

    def moves(self, nodes: Sequence[Node]) -> Iterator[Step]:
        for node, old in self._moved_snapshots(nodes):
            new, why = self._new[node.id], f"Take the history of `{node.name}` to its new table."
            if new[:2] != old[:2]:
                schema = self.name(node).rpartition(".")[0]
                yield Step("copy", f"create schema if not exists {schema}", "Make its new schema.", [node.id])
            command = f"create table {self.name(node)} as select * from {name_at(self._project, node, old)}"
            yield Step("copy", command, why, [node.id])

    def savings(self, losing: Collection[Node]) -> Iterator[Step]:
        """For the models whose tables are about to lose history. One that moves leaves its table behind."""
        for node in (node for node in losing if node.id not in self._selection.moved):
            at = self._new[node.id]
            copy = name_at(self._project, node, at._replace(name=f"{at.name}_before_{datetime.now(UTC):%Y%m%d}"))
            why = f"Keep the rows that `{node.name}` is about to lose."
            yield Step("copy", f"create table {copy} as select * from {self.name(node)}", why, [node.id])

    def drops(self, losing: Collection[Node]) -> Iterator[Step]:
        """Readers first. History cannot be made again, so a table that holds some is never listed."""
        before, kept = self._selection.before, {node.id for node in losing}
        for node in reversed(before.downstream(self._old)) if before else ():
            at = self._reached(self._old.get(node)) if node.kind != "snapshot" and node.id not in kept else None
            if before and at and (kind := kind_at(self._project, at)):
                why = f"Once nothing reads it, drop what `{node.name}` leaves behind."
                yield Step(
                    "drop", f"drop {kind.replace('_', ' ')} {name_at(before, node, self._old[node])}", why, [node.id]
                )

    def _moved_snapshots(self, nodes: Sequence[Node]) -> Iterator[tuple[Node, Place]]:
        earlier = {node.id: at for node, at in self._earlier.items() if node.kind == "snapshot"}
        moved = [node for node in nodes if node.id in earlier and node.id in self._new]
        return ((node, earlier[node.id]) for node in self.tables(moved)[0])

    def _reached(self, place: Place | None) -> Place | None:
        return place and self._production.as_reached(place)
