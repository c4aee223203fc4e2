"""What a branch does to the tables that production keeps from run to run, and the steps that deploy it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from dbt_dex.base.deploy import Step
from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.ci.blame import excused
from dbt_dex.ci.rehearsal import wording
from dbt_dex.ci.rehearsal.cures import Cures
from dbt_dex.ci.rehearsal.figures import Figures
from dbt_dex.ci.rehearsal.gaps import Gap
from dbt_dex.ci.rehearsal.homes import Homes
from dbt_dex.ci.rehearsal.next_run import NextRun, Outcome
from dbt_dex.ci.rehearsal.replay import Replay, second_run_finding
from dbt_dex.ci.rehearsal.steps import Action, Cure, Schedule
from dbt_dex.ci.rehearsal.tables import compared
from dbt_dex.ci.selection import Selection, upstream
from dbt_dex.ci.stage import Stage, Stopped, World
from dbt_dex.engine.project import Project
from dbt_dex.engine.throwaway import send
from dbt_dex.plans.change import Change
from dbt_dex.plans.states import already_broken
from dbt_dex.rows.attribution import reason_in
from dbt_dex.rows.increments import keeps_rows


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
        self._tries = count()
        self._reshaped = {key for key, each in change.columns.items() if each.added or each.removed or each.retyped}

    def run(self, base: World, base_nodes: Sequence[Node], prefix: str) -> None:
        self._stage.reconnect()
        stored, unreadable = self._homes.tables(self.nodes)
        run = self._run = NextRun(self._stage, self._refreshed, base, base_nodes, stored, prefix)
        seeds = {node for node in self._selection.significant if node.kind == "seed" and node.id not in self._reshaped}
        logic = set(self._project.downstream(set(self._selection.significant) - seeds))
        run.recording = {node for node in stored if node.kind == "snapshot"} - logic
        for node in unreadable:
            run.unchecked(node, "this user cannot read production's table")
        try:
            self._replay(prefix)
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

    def _replay(self, prefix: str) -> None:
        """One run on production's table shows little, if nothing has come in since the last."""
        run, selection = self._run, self._selection
        for node in (node for node in self.nodes if node in selection.significant):
            was = selection.before.nodes.get(node.id) if selection.before else None
            if was and node in run.stored:
                self._stage.reconnect()
                if node.kind == "snapshot" or not (
                    selection.settings_changed(node) or selection.other_increments(node)
                ):
                    continue
            replay = Replay(self._stage, self._refreshed, node, prefix)
            found, self.described[node.id] = replay.findings(strict=False), replay.tried
            if found and was and keeps_rows(was):
                run.build_base(run.base.project.parents(was))
                theirs = Replay(self._stage, run.base, was, prefix).findings(strict=False)
                found = _unless_old(found, theirs)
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
        cures = dict(self._cures(outcome)) if outcome else {}
        deployed, left = None, set[str | None]()
        while any(cures.values()):
            deployed, left, unmet = self._try(self._actions(cures))
            wider = {node: Cures(self._run, node).of_model(None, whole=True) for node in unmet if node.kind == "model"}
            if not (wider := {n: cure for n, cure in wider.items() if cure and not cures.get(n, Cure()).refresh}):
                break
            cures |= wider
        # A step that cures nothing would only alter history.
        cures = {
            node: cure for node, cure in cures.items() if cure and not (node.kind == "snapshot" and node.id in left)
        }
        for action in self._actions(cures):
            step = action.step(self._homes.name)
            self.steps.append(replace(step, rehearsed=bool(cures) and not left))
        self.steps = [*self._homes.moves(self.nodes), *self.steps, *self._homes.drops()]
        self._warn_of_history([node for node, cure in cures.items() if cure.refresh], outcome.gaps if outcome else {})
        helped = {node.id for node in self._project.downstream(cures)} - left - self._incurable
        self.findings = [
            wording.cured(f) if f.severity == "error" and (f.node in helped or f.data.get("moved")) else f
            for f in self.findings
        ]
        if deployed and not has_errors(self.findings) and any(f.data.get("cured") for f in self.findings):
            self._figures = self._figures_of(deployed, "After the deploy steps")

    def _cures(self, outcome: Outcome) -> Iterator[tuple[Node, Cure]]:
        run, refreshed = self._run, list[Node]()
        failing = [self._project.nodes[str(finding.node)] for finding in outcome.failures]
        faulty = {
            f.node
            for f in self.findings
            if f.code in ("incremental_diverges", "snapshot_rewritten", "backfill_needed") and "scene" not in f.data
        }
        for node in (node for node in run.stored if node.id not in run.uncopied):
            gap = outcome.gaps.get(node.id)
            blamed = node in failing or (
                gap and gap.off and node in upstream(self._project, failing) and node.kind == "model"
            )
            needs = node.id in faulty or bool(blamed) or node.id not in outcome.world.succeeded
            if not needs and node.kind == "model" and node in self._project.downstream(refreshed):
                gap = run.gap(node, outcome.world.table(node), self._refreshed.table(node))
                if gap and (needs := bool(gap.stale or gap.wrong)):
                    self.findings.append(wording.behind(self._project, node, gap))
            elif node.id not in outcome.world.succeeded and node not in failing:
                needs = bool(Cures(run, node).renames)  # It was skipped. Anything else shows once the steps are tried.
            if needs and not (node.id in self._incurable and not (gap and gap.stale) and node not in failing):
                cure = (
                    Cures(run, node).of_snapshot()
                    if node.kind == "snapshot"
                    else Cures(run, node).of_model(gap, whole=False)
                )
                refreshed += [node] if cure.refresh or cure.days else []
                yield node, cure

    def _actions(self, cures: dict[Node, Cure]) -> list[Action]:
        seeds = [n.id for n in self._built if n.kind == "seed" and n.id in self._reshaped and self._change.earlier(n)]
        self._stage.reconnect()
        return list(Schedule(self._project, self._built, cures, seeds if self._homes.is_known else ()).actions())

    def _try(self, actions: Sequence[Action]) -> tuple[Outcome, set[str | None], list[Node]]:
        """Take the steps on new copies. Also returns what is still at fault, and the stored nodes that need more."""
        run, refused = self._run, dict[str, str]()
        world = run.new_world(f"steps{next(self._tries)}")
        waiting, is_first = list[Step](), True

        def prepare(steps: Sequence[Step], copying: bool, writer: Project) -> None:
            if copying:
                run.copy_into(world, writer)
            for step in steps:
                try:
                    send(writer, step.command)
                except QueryError as error:
                    refused[step.nodes[0]] = reason_in(error)

        statements = {at: action.step(world.table) for at, action in enumerate(actions) if not action.ids}
        for at, action in enumerate(actions):
            waiting += [statements[at]] if at in statements else []
            if ids := [node.id for node in run.below if node.id in action.ids]:
                self._stage.run(world, ids, action.flags, partial(prepare, waiting, is_first))
                waiting, is_first = [], False
        outcome = run.judged(world)
        failed = {*refused, *(finding.node for finding in outcome.failures)}
        gaps = outcome.gaps.items()
        off = {
            key
            for key, gap in gaps
            if gap.wrong or gap.missed or gap.stale or (gap.lacking and key.startswith("model."))
        }
        unbuilt = {node.id for node in self._project.downstream(self._project.nodes[str(key)] for key in failed)}
        unjudged = {node.id for node in run.stored} - outcome.gaps.keys()
        return outcome, {*off, *unbuilt, *unjudged}, [node for node in run.stored if node.id in off | failed]

    def _warn_of_history(self, refreshed: Sequence[Node], known: dict[str, Gap]) -> None:
        for node in refreshed:
            gap = known.get(node.id) or self._run.gap(node, self._run.stored[node], self._refreshed.table(node))
            self.findings += [wording.history_lost(self._project, node, gap.history)] if gap and gap.history else []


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
