"""What a branch does to the tables that production keeps from run to run, and the steps that deploy it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dbt_dex.base.deploy import Step
from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.ci.blame import excused
from dbt_dex.ci.rehearsal import wording
from dbt_dex.ci.rehearsal.deployment import Deployment
from dbt_dex.ci.rehearsal.figures import AFTER_THE_STEPS, Figures
from dbt_dex.ci.rehearsal.history import history_lost
from dbt_dex.ci.rehearsal.homes import Homes
from dbt_dex.ci.rehearsal.next_run import NextRun, Outcome
from dbt_dex.ci.rehearsal.replay import Replay, second_run_finding
from dbt_dex.ci.rehearsal.tables import compared
from dbt_dex.ci.selection import Selection
from dbt_dex.ci.stage import Stage, Stopped, World
from dbt_dex.plans.change import Change
from dbt_dex.plans.states import already_broken
from dbt_dex.rows.attribution import reason_in
from dbt_dex.rows.declared import unique_key_of
from dbt_dex.rows.increments import Increments, keeps_rows


class Rehearsal:
    def __init__(
        self, stage: Stage, selection: Selection, change: Change, homes: Homes, refreshed: World, built: Sequence[Node]
    ) -> None:
        """`built` is what the branch changes, parents first, and `refreshed` has it built in full."""
        self._stage, self._selection, self._change, self._homes = stage, selection, change, homes
        self._refreshed, self._built, self._project = refreshed, built, refreshed.project
        self.nodes = [node for node in built if keeps_rows(node) and node.id in refreshed.succeeded]
        self.findings: list[Finding] = []
        self.steps: list[Step] = []
        self._figures: Figures | None = None
        self.described: dict[str, list[str]] = {}
        """For each node, how it was rehearsed."""
        self._incurable: set[str | None] = set()
        self._reshaped = {key for key, each in change.columns.items() if each.added or each.removed or each.retyped}

    def run(self, base: World, base_nodes: Sequence[Node], prefix: str) -> None:
        self._stage.reconnect()
        stored, unreadable = self._homes.tables(self.nodes)
        run = self._run = NextRun(self._stage, self._refreshed, base, base_nodes, stored, prefix)
        seeds = {node for node in self._selection.significant if node.kind == "seed" and node.id not in self._reshaped}
        gone = {node.code for node in self._selection.removed if node.kind == "snapshot"}
        renamed = {node for node in stored if node.code in gone and not self._change.earlier(node)}
        logic = set(self._project.downstream(set(self._selection.significant) - seeds - renamed))
        run.recording = {node for node in stored if node.kind == "snapshot"} - logic
        self._prefix = prefix
        for node in unreadable:
            run.unchecked(node, "this user cannot read production's table")
        try:
            for node in [node for node in self.nodes if self._runs_otherwise(node)]:
                self._replay(node)
            self._deploy(self._next_run() if stored else None)
        except Stopped as stop:
            self.findings += stop.findings
        except QueryError as error:
            self.findings.append(Finding.unchecked("rehearsal", "Production's next run", f"{reason_in(error)}."))
        self.findings += run.notes

    def add_to(self, report: Report) -> None:
        if self._figures:
            self._figures.add_to(report)
        # The steps take the place of their advice.
        migrated = {key for step in self.steps if step.kind != "drop" for key in step.nodes}
        report.findings = [
            replace(f, severity="info", fix=None) if f.code == "incremental_schema_change" and f.node in migrated else f
            for f in report.findings
        ]
        report.findings += self.findings
        report.data |= {"rehearsed": self.described, "deploy": [step.described() for step in self.steps]}

    def _runs_otherwise(self, node: Node) -> bool:
        """One run on production's table shows little, if nothing has come in since the last."""
        selection, change = self._selection, self._change
        edited = node in selection.significant
        if edited and not (change.earlier(node) and node in self._run.stored):
            return True
        if node.kind == "snapshot":
            return False
        if edited and (selection.settings_changed(node) or selection.other_increments(node)):
            return True
        increments, found = Increments(self._run.origins, node), change.rows.differences.get(node.id)
        steering = {*unique_key_of(node), *(column.name.lower() for column in increments.marks)}
        retyped = (
            {column.name.lower() for column in change.columns[node.id].retyped} if node.id in change.columns else set()
        )
        return bool(steering & (retyped | set(map(str.lower, found.columns if found else ()))))

    def _replay(self, node: Node) -> None:
        run, was = self._run, self._change.earlier(node)
        replay = Replay(self._stage, self._refreshed, node, self._prefix)
        found = replay.findings(strict=False)
        self.described.setdefault(node.id, []).extend(replay.tried)
        if found and was and keeps_rows(was):
            run.build_base(run.base.project.parents(was))
            found = _unless_old(found, Replay(self._stage, run.base, was, self._prefix).findings(strict=False))
        self.findings += found
        self._incurable |= {finding.node for finding in found if finding.severity == "error"}

    def _next_run(self) -> Outcome:
        run = self._run
        outcome = run.run()
        world, found = outcome.world, [*map(wording.failing, outcome.failures)]
        for node in (node for node in run.stored if node.id not in run.uncopied):
            self.described.setdefault(node.id, []).insert(0, "production")
            if gap := outcome.gaps.get(node.id):
                start = run.stored[node] if node.kind == "snapshot" else outcome.full[node.id]
                size = (
                    compared(run.stage, run.origins, node, start, world.table(node)) if gap.wrong + gap.missed else None
                )
                found += wording.of_a_gap(self._project, node, gap, size)
                self._incurable |= {node.id} if gap.missed else set()
                # A refresh would hide a fault that comes back with the next new row.
                if gap.wrong and node.kind == "model" and "again" not in self.described[node.id]:
                    self._replay(node)
        found += self._homes.restarted(self.nodes)
        self._figures = self._figures_of(outcome, "On production's next run")
        sound = {node.id for node in run.stored} - {f.node for f in (*self.findings, *found) if f.severity == "error"}
        if again := list(self._again(world, sound)):
            found += _unless_old(again, list(self._again(run.base, {str(finding.node) for finding in again})))
        # What production's own table shows says more than a replay of the same fault.
        told = {(finding.code, finding.node) for finding in found if finding.severity == "error"}
        self.findings = [*found, *(f for f in self.findings if (f.code, f.node) not in told)]
        return outcome

    def _figures_of(self, outcome: Outcome, when: str) -> Figures | None:
        unlike = [node for node in self._run.stored if (gap := outcome.gaps.get(node.id)) and (gap.off or gap.lacking)]
        return Figures(self._run, outcome.world, unlike, self._change, when) if unlike else None

    def _again(self, world: World, among: set[str]) -> Iterator[Finding]:
        for node, how in self._run.run_again(world, among):
            yield (
                wording.failing(how, "A second run")
                if isinstance(how, Finding)
                else second_run_finding(world.project, node, how)
            )

    def _deploy(self, outcome: Outcome | None) -> None:
        seeds = [n.id for n in self._built if n.kind == "seed" and n.id in self._reshaped and self._change.earlier(n)]
        deployment = Deployment(self._run, self._built, seeds if self._homes.is_known else ())
        if outcome:
            faulty = {f.node for f in self.findings if "scene" not in f.data and f.code != "history_lost"}
            deployment.work_out(outcome, faulty, self._incurable)
        homes, cured = self._homes, deployment.cured - self._incurable
        self._stage.reconnect()
        rebuilt = homes.left_behind() | {node: self._run.stored[node] for node in deployment.refreshed}
        for finding in (*history_lost(self._run, rebuilt, self._built), *deployment.findings):
            if not any((f.code, f.node) == (finding.code, finding.node) for f in self.findings):
                self.findings.append(finding)
        self.findings = [
            wording.cured(f) if f.severity == "error" and (f.node in cured or f.data.get("moved")) else f
            for f in self.findings
        ]
        losing = [self._project.nodes[str(f.node)] for f in self.findings if f.code == "history_lost"]
        taken = [
            replace(s, rehearsed=s.rehearsed and not has_errors(self.findings)) for s in deployment.steps(homes.name)
        ]
        self.steps = [*homes.moves(self.nodes), *homes.savings(losing), *taken, *homes.drops(losing)]
        if deployment.outcome and not has_errors(self.findings) and any("cured" in f.data for f in self.findings):
            self._figures = self._figures_of(deployment.outcome, AFTER_THE_STEPS)


def _unless_old(found: Sequence[Finding], on_base: Sequence[Finding]) -> list[Finding]:
    """What the base does too, at least as badly, is not the branch's. Of that, only an error is worth a word."""

    def bare(finding: Finding) -> Finding:
        return replace(finding, message=finding.data.get("scene", ""))

    judged = excused(map(bare, found), map(bare, on_base))
    return [
        was if now.code == was.code else already_broken(was)
        for was, now in zip(found, judged, strict=True)
        if now.code == was.code or was.severity == "error"
    ]
