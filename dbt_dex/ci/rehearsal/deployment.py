"""Chooses the deploy steps of a branch, and takes them on new copies of production's tables."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from dbt_dex.base.deploy import Step
from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.ci.rehearsal import wording
from dbt_dex.ci.rehearsal.cures import Cures
from dbt_dex.ci.rehearsal.next_run import NextRun, Outcome
from dbt_dex.ci.rehearsal.steps import Action, Cure, Names, Schedule
from dbt_dex.ci.selection import upstream
from dbt_dex.engine.project import Project
from dbt_dex.engine.throwaway import send
from dbt_dex.rows.attribution import reason_in


class Deployment:
    def __init__(self, run: NextRun, built: Sequence[Node], reloaded: Collection[str]) -> None:
        """`built` is what the branch changes, parents first. The `reloaded` seeds get other columns."""
        self._run, self._project, self._built, self._reloaded = run, run.project, built, reloaded
        self._tries = count()
        self._cures: dict[Node, Cure] = {}
        self.outcome: Outcome | None = None
        """Of the last try."""
        self._left: set[str | None] = set()
        self.findings: list[Finding] = []
        """What the steps themselves bring to light."""

    @property
    def cured(self) -> set[str]:
        """The nodes that the steps reach, and leave without a fault."""
        return {node.id for node in self._project.downstream(self._cures) if node.id not in self._left}

    @property
    def refreshed(self) -> list[Node]:
        return [node for node, cure in self._cures.items() if cure.refresh]

    def steps(self, names: Names) -> list[Step]:
        return [replace(each.step(names), rehearsed=bool(self._cures) and not self._left) for each in self._actions()]

    def work_out(self, plain: Outcome, faulty: Collection[str | None], incurable: Collection[str | None]) -> None:
        """`plain` is the next run with no steps. The least cure is tried first."""
        cures = self._cures = {node: cure for node, cure in self._first_cures(plain, faulty, incurable) if cure}
        while cures:
            unmet = self._try()
            if not (wider := {node: cure for node in unmet if (cure := self._wider(node))}):
                break
            cures |= wider
        # A migration that cures nothing would only alter history.
        self._cures = {node: cure for node, cure in cures.items() if node.kind == "model" or node.id not in self._left}

    def _first_cures(
        self, plain: Outcome, faulty: Collection[str | None], incurable: Collection[str | None]
    ) -> Iterator[tuple[Node, Cure]]:
        run, project, rebuilt = self._run, self._project, list[Node]()
        failing = [project.nodes[str(finding.node)] for finding in plain.failures]
        suspects = set(upstream(project, failing))
        for node in (node for node in run.stored if node.id not in run.uncopied):
            gap = plain.gaps.get(node.id)
            if node in failing:
                needs = True
            elif node.id not in plain.world.succeeded:
                needs = bool(Cures(run, node).renames)  # It was skipped. Anything else shows once the steps are tried.
            elif node.id in incurable:
                needs = bool(gap and gap.stale)
            else:
                needs = node.id in faulty or bool(node.kind == "model" and node in suspects and gap and gap.off)
            if not needs and gap and node.kind == "model" and node in project.downstream(rebuilt):
                gap = run.gap(node, plain.world.table(node), run.refreshed.table(node))
                if gap and (needs := bool(gap.stale or gap.wrong)):
                    self.findings.append(wording.behind(project, node, gap))
            if needs:
                cures = Cures(run, node)
                cure = cures.of_snapshot() if node.kind == "snapshot" else cures.of_model(gap, whole=False)
                rebuilt += [node] if cure.refresh or cure.days else []
                yield node, cure

    def _wider(self, node: Node) -> Cure | None:
        tried = self._cures.get(node)
        if node.kind == "snapshot":
            return None if tried else Cures(self._run, node).of_snapshot()
        return None if tried and tried.refresh else Cures(self._run, node).of_model(None, whole=True)

    def _actions(self) -> list[Action]:
        self._run.stage.reconnect()
        return list(Schedule(self._project, self._built, self._cures, self._reloaded).actions())

    def _try(self) -> list[Node]:
        """Returns the stored nodes that need more."""
        run, project, actions, refused = self._run, self._project, self._actions(), list[Finding]()
        world = run.new_world(f"steps{next(self._tries)}")
        statements = {at: action.step(world.table) for at, action in enumerate(actions) if not action.ids}
        waiting, is_first = list[Step](), True

        def prepare(steps: Sequence[Step], copying: bool, writer: Project) -> None:
            if copying:
                run.copy_into(world, writer)
            for step in steps:
                try:
                    send(writer, step.command)
                except QueryError as error:
                    refused.append(wording.refused(project.nodes[step.nodes[0]], step, reason_in(error)))

        for at, action in enumerate(actions):
            waiting += [statements[at]] if at in statements else []
            if ids := [node.id for node in run.below if node.id in action.ids]:
                run.stage.run(world, ids, action.flags, partial(prepare, waiting, is_first))
                waiting, is_first = [], False
        outcome = self.outcome = run.judged(world)
        found = [*map(wording.failing, outcome.failures)]
        unbuilt = project.downstream(project.nodes[str(finding.node)] for finding in (*refused, *found))
        found += [
            f for key, gap in outcome.gaps.items() for f in wording.of_a_gap(project, project.nodes[key], gap, None)
        ]
        self.findings = [finding for finding in self.findings if "step" not in finding.data] + refused
        self.findings += [replace(each, message=f"Once the steps above it are taken: {each.message}") for each in found]
        found += refused
        # A snapshot's old versions may keep a null.
        gaps = outcome.gaps.items()
        unmet = {key for key, gap in gaps if gap.stale or (gap.lacking and key.startswith("model."))}
        at_fault = {finding.node for finding in found if finding.severity == "error"} | unmet
        self._left = at_fault | {node.id for node in unbuilt} | {n.id for n in run.stored if n.id not in outcome.gaps}
        return [node for node in run.stored if node.id in at_fault]
