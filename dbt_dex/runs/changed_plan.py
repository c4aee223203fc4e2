"""What `build --changed` builds, what it reads from production, and what it finds in dev already."""

from typing import Any

from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node, Place
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.deferral import direct_inputs
from dbt_dex.engine.supply.dev_builds import Reads, Stamps
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.supply.supply import Supply
from dbt_dex.plans.needs import NeedFinder, with_inputs, with_tests
from dbt_dex.plans.node_changes import BUILT, NodeChanges
from dbt_dex.plans.pipeline import change_of
from dbt_dex.rows.movement import Columns
from dbt_dex.rows.scanning import Scanning


class ChangedPlan:
    def __init__(self, changes: NodeChanges, production: Production | None, base: str, *, may_scan: bool) -> None:
        """Unless it `may_scan`, a metered warehouse compares rows only if that was asked for."""
        self.project, self._base = changes.after, base
        project, before = changes.after, changes.before or changes.after
        self._production, self._before = production, before
        before.supply = project.supply = Supply(before, self._production)
        change_of(changes)
        scanning = Scanning(project, "--verify", asked=may_scan and project.database.warehouse.metered)
        finder = NeedFinder(changes, scanning, self._compared_earlier)
        # What the branch needs is not production's to give, and the finder decides that parents first.
        self._supply = Supply(project, self._production, finder.needs.build)
        self._needs = needs = finder.find()
        self._reusable = {node.parents[0]: False for node in changes.significant if node.kind == "unit_test"}
        self._in_dev = {key for key in needs.build if self._is_reusable(project.nodes[key])}
        self.places: dict[str, Place] = {}
        """Of the inputs that are read from production."""
        wanted = with_tests(changes, [key for key in needs.build if key not in self._in_dev])
        self.nodes = with_inputs(project, wanted, self._is_supplied)
        self.nodes += self._other_tests()
        for source in (node for node in direct_inputs(project, self.nodes) if node.kind == "source"):
            self.places |= {source.id: place} if (place := self._supply.in_production(source)) else {}
        self._built = [node for node in self.nodes if node.kind in BUILT and node.materialized != "ephemeral"]
        self._reads: dict[str, Reads] = {}
        skipped = [project.nodes[key] for key in sorted({*needs.spared, *self.places} - self._in_dev)]
        skipped = [node for node in skipped if node.relation and node.kind != "source" and node not in self._built]
        snapshots = [node for node in self._built if node.kind == "snapshot"]
        stored, self._in_production = self._supply.stored(skipped + snapshots)
        self.with_history = [node for node in snapshots if node.id in stored]
        self.left_over = [node for node in skipped if node.id in stored]
        """What dev holds of the nodes that are not read from there."""

    def described(self) -> dict[str, Any]:
        why = self._needs.build
        return {
            "production": self._production and self._production.description,
            "plan": [{"node": node.id, "reason": why.get(node.id) or self._why_an_input(node)} for node in self._built],
            "tests": sum(node.kind not in BUILT for node in self.nodes),
            "reused": self._reused(),
        }

    def attach(self, project: Project) -> None:
        if self._production:
            self._production.attach(project)

    def stamp_inputs(self) -> None:
        """Before the build: what changes while it runs then counts as changed."""
        dev, built = self._supply.dev, {node.id for node in self._built}
        recorded = (node for node in self._built if node.config.get("full_refresh") is not False and dev.code_of(node))
        self._reads = {node.id: self._supply.reads(node, built | self._in_dev) for node in recorded}
        dev.stamps.take(
            {name for reads in self._reads.values() for name, each in reads.items() if each.id not in built}
        )

    def record(self, passed: set[str]) -> None:
        """Note what was built and passed its tests, so that the next time it need not be."""
        dev, project = self._supply.dev, self.project
        failing = {
            key for test in self.nodes if test.kind not in BUILT and test.id not in passed for key in test.parents
        }
        good = [node for node in self._built if node.id in passed - failing and node.id in self._reads]
        stamps, names = Stamps(project.database), {node.relation_name for node in self._built}
        stamps.taken = {name: stamp for name, stamp in dev.stamps.taken.items() if name not in names}
        stamps.take({name for node in good for name in (node.relation_name, *self._reads[node.id])})
        entries: dict[str, dict[str, Any] | None] = dict.fromkeys(node.id for node in self._built)
        for node in good:
            if taken := stamps.of({node.relation_name: node, **self._reads[node.id]}):
                moves = self._needs.compared.get(node.id)
                shown = (
                    {"base": self._base, "moves": None if moves is None else sorted(moves)}
                    if node.id in self._needs.compared
                    else {}
                )
                entries[node.id] = {"code": dev.code_of(node), "stamps": taken, **shown}
        dev.save(entries)

    def _compared_earlier(self, node: Node) -> list[Columns]:
        entry = self._supply.dev.entries.get(node.id, {})
        if entry.get("base") != self._base or not self._supply.is_current_in_dev(node):
            return []
        # Nothing tells whether a table that only the base reads has changed since.
        old, new = (reachable([state.nodes[node.id]], state.inputs) for state in (self._before, self.project))
        if not {each.id for each in old} <= {each.id for each in new}:
            return []
        return [None if entry["moves"] is None else set(entry["moves"])]

    def _is_reusable(self, node: Node) -> bool:
        """Not if an input is about to be built: it may get other rows, and on Postgres its views are dropped."""
        if node.id not in self._reusable:
            inputs = (each for each in direct_inputs(self.project, [node]) if each.kind in BUILT)
            in_dev = (each for each in inputs if each.id in self._needs.build or not self._supply.in_production(each))
            self._reusable[node.id] = self._supply.is_current_in_dev(node) and all(map(self._is_reusable, in_dev))
        return self._reusable[node.id]

    def _why_an_input(self, node: Node) -> str:
        if self._production and node.id in self._production.lacks:
            return "production may have made it from other code or vars than the base's"
        return "neither production nor dev has it"

    def _is_supplied(self, node: Node, may_be_productions: bool) -> bool:
        if may_be_productions and (place := self._supply.in_production(node)):
            self.places[node.id] = place
        elif self._is_reusable(node):
            self._in_dev.add(node.id)
        return node.id in self.places or node.id in self._in_dev

    def _other_tests(self) -> list[Node]:
        """Of what is built only as an input. One that needs yet another input is left out."""
        project, chosen = self.project, {node.id for node in self.nodes}
        there = chosen | self.places.keys() | self._in_dev
        tests = {test.id: test for node in self.nodes for test in project.children(node) if test.kind == "test"}
        return [
            test
            for key, test in tests.items()
            if key not in chosen
            and all(each.id in there or each.kind == "source" for each in direct_inputs(project, [test]))
        ]

    def _reused(self) -> list[dict[str, Any]]:
        nodes, built = self.project.nodes, {node.id for node in self._built}
        found = dict.fromkeys(self.places, ("production", "the change does not reach it"))
        for key, reason in self._needs.spared.items():
            if nodes[key].relation:
                found[key] = ("production" if key in self._in_production else "nowhere", reason)
        found |= dict.fromkeys(self._in_dev, ("dev", "dev has it, from the same code and unchanged inputs"))
        return [
            {"node": key, "from": place, "reason": reason}
            for key, (place, reason) in sorted(found.items())
            if key not in built
        ]
