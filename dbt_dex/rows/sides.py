"""The two sides of each model that a change reaches, each computed once where the warehouse can hold it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from dbt_dex.base.errors import QueryError
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.engine.warehouse.holding import Holder
from dbt_dex.rows.comparison import Comparison, Side
from dbt_dex.rows.versions import Version, comparison


class Sides:
    def __init__(
        self, before: Project, after: Project, reached: Collection[str], built: Mapping[str, str] | None = None
    ) -> None:
        """`built` has, by node id, the relations that hold the new rows already."""
        self._states, self._reached, self._built = (before, after), reached, built or {}
        self.old, self.new = (Version(state, reached, one_moment=True) for state in self._states)
        self._holder, self._ready = Holder(after.database), set[str]()
        self._comparisons: dict[str, Comparison | None] = {}
        after.session.at_exit.callback(self._holder.release)

    def priced(self, nodes: Sequence[Node]) -> list[str]:
        """About what comparing these will run. Nothing is scanned for this."""
        old, new = (Version(state, self._reached, one_moment=True) for state in self._states)
        found = []
        for node in nodes:
            with suppress(QueryError):
                if (sides := self._both(node, old, new)) and self._states[1].database.warehouse.holding({"t": ""}):
                    # A plan over inlined parents has no statistics, so each select is priced over the base's inputs.
                    found += [Version(self._states[0], ()).computing(self._states[0].nodes[node.id])] * 3
                elif sides:
                    found += comparison(new.project, node, *sides, ()).queries()
        return found

    def compare(self, node: Node, *, hold: bool = True) -> Comparison | None:
        """`None` unless both versions bind. It may scan, and so raise `QueryError`."""
        if node.id not in self._comparisons:
            self._comparisons[node.id] = None
            before, after = self._states
            if (was := before.nodes.get(node.id)) and before.bind(was).sql and after.bind(node).sql:
                self._hold_inputs(node)
                if hold:
                    self._hold(node)
                # A column that is random on one side only is a change like any other.
                by_chance = self.old.origins.reading_the_clock(was) & self.new.origins.reading_the_clock(node)
                if sides := self._both(node, self.old, self.new):
                    self._comparisons[node.id] = comparison(after, node, *sides, by_chance)
        return self._comparisons[node.id]

    def settle(self, node: Node) -> None:
        """The change leaves this node as it is, so it is read like one that was never reached."""
        for state in self._states:
            state.settled.add(node.id)

    def forget(self) -> None:
        dropped = self._holder.release()
        for state in self._states:
            state.held = {key: name for key, name in state.held.items() if name not in dropped}
            state.settled.clear()

    def _both(self, node: Node, old: Version, new: Version) -> tuple[Side, Side] | None:
        was = self._states[0].nodes.get(node.id)
        earlier, later = old.side(was) if was else None, new.side(node)
        return (earlier, later) if earlier and later else None

    def _hold_inputs(self, node: Node) -> None:
        """Those that come from code and that dbt would store. A view is left to the warehouse, which can filter it."""
        for state in self._states:

            def computed(each: Node, state: Project = state) -> list[Node]:
                parents = state.binder.stand_ins.inputs(each).values()
                return [parent for parent in parents if parent.id not in self._ready and self._is_computed(parent)]

            start = state.nodes[node.id]
            above = {each.id for each in reachable([start], computed)} - {node.id}
            for each in state.downstream(state.nodes[key] for key in above):
                if each.id in above and each.materialized not in ("view", "ephemeral"):
                    with suppress(QueryError):  # The model that reads it then fails too, and says why.
                        self._hold(each)
            self._ready |= above

    def _is_computed(self, node: Node) -> bool:
        after = self._states[1]
        if self._differs(node):
            return True
        return (
            node.id not in after.held
            and node.kind != "source"
            and not (after.supply and after.supply.relation_of(node))
        )

    def _differs(self, node: Node) -> bool:
        return node.id in self._reached and node.id not in self._states[1].settled and node.kind != "snapshot"

    def _hold(self, node: Node) -> None:
        self._ready.add(node.id)
        after, key = self._states[1], node.id
        present = [
            v for v in (self.old, self.new) if key in v.project.nodes and v.project.bind(v.project.nodes[key]).sql
        ]
        if key in self._built and node.materialized != "view":
            for state in [after] if self._differs(node) else self._states:
                state.held[key] = self._built[key]
        wanted = [v for v in present if key not in v.project.held]
        computing = wanted if self._differs(node) else wanted[:1]
        names = self._holder.hold([v.rows_of(v.project.nodes[key]) for v in computing]) if computing else None
        for at, version in enumerate(wanted if names else ()):
            version.project.held[key] = (names or [])[min(at, len(computing) - 1)]
