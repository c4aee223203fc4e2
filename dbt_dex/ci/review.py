"""The steps of a review: parse, assign schemas, validate, build and classify."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from dbt_dex.base import cancelling
from dbt_dex.base.amounts import parse_amount, show_amount
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, counted, has_errors
from dbt_dex.base.report import Report
from dbt_dex.ci.branch import Branch
from dbt_dex.ci.building import Builder, Purse, leaving_no_file, turn_at_files
from dbt_dex.ci.classification import ClassedModel, classify, classify_unparsed, foresee
from dbt_dex.ci.parsing import BranchParser
from dbt_dex.ci.placement import Placement, involved, new_prefix, onto_sources
from dbt_dex.ci.selection import Selection
from dbt_dex.ci.trial import Trial
from dbt_dex.engine.binding.seeds import MAX_ROWS
from dbt_dex.engine.parsing import packages
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.runner import Run
from dbt_dex.engine.session import Session, release_files
from dbt_dex.engine.supply.production import Production, State
from dbt_dex.engine.throwaway import disconnect
from dbt_dex.plans.change import Change
from dbt_dex.plans.pipeline import judge_change
from dbt_dex.plans.verdict import describe_effect
from dbt_dex.rows.effects import MeasuredRows
from dbt_dex.runs.throwaways import in_use


class Review:
    def __init__(
        self,
        session: Session,
        branch: Branch,
        state: State | None,
        progress: Callable[[str], None],
        follow: Callable[[Run | None], None],
    ) -> None:
        self._session, self._branch, self._state = session, branch, state
        self._progress, self._follow = progress, follow
        self._prefix, self._purse = new_prefix(), Purse(session)
        self.report = Report()
        """As far as the review has come."""
        self.models: list[ClassedModel] = []

    def run(self) -> None:
        self._install_packages()
        self._progress(f"Parsing the branch and {self._branch.ref}")
        parser = self._parser = BranchParser(self._session, self._branch)
        states = parser.states()
        if not states.after:
            self._judge()
            self.models = classify_unparsed(states.before, parser.files, self.report.findings)
            if not has_errors(self.report.findings):
                self.report.errors.append("dbt can load neither the branch nor its base, so nothing was reviewed.")
        elif refusals := self._refusals(states.after):
            self.report.findings = refusals
        else:
            with turn_at_files(states.after), in_use(self._session.root, self._prefix):
                self._review(states.before, states.after)
        self.report.findings += parser.notes

    def _review(self, before: Project | None, after: Project) -> None:
        production = Production(before or after, self._state)
        selection = Selection(before, after, self._parser.files, partial(production.moved_by, after))
        if reason := selection.changed and after.database.why_unreachable():
            raise DexError(f"Nothing was reviewed: {reason}.", "Check the target's credentials with `dbt-dex doctor`.")
        notes = self._hold_to_ceiling(after)
        newly_placed = [
            n for n in selection.changed if n.id in selection.moved or not before or n.id not in before.nodes
        ]
        overwrites = list(onto_sources(after, newly_placed))
        builder = Builder(self._session, production, self._prefix, self._purse, self._follow)
        placements = [Placement(state, production, self._prefix) for state in (after, before) if state]
        reached = {node.id for node in (*selection.changed, *selection.reach(selection.changed))}
        needed = involved([placement.project for placement in placements], reached)
        for placement in placements:
            placement.arrange(reached, needed)

        with leaving_no_file(after):
            try:
                self._load_large_seeds(placements, builder, needed - reached, production)
                self._validate_and_build(selection, builder, placements, overwrites)
                self.report.warnings += notes
                self.report.data["production"] = production.description
            finally:
                with cancelling.uninterrupted():
                    builder.clean_up()
                    self.report.data["schemas"], self.report.cost = builder.schemas, self._purse.cost
                    self.report.findings += builder.left_behind

    def _load_large_seeds(
        self, placements: list[Placement], builder: Builder, unchanged: set[str], production: Production
    ) -> None:
        """Those that production cannot give, and that are too long to be written into the comparison's queries."""
        project = placements[0].project
        seeds = [project.nodes[key] for key in sorted(unchanged & project.nodes.keys()) if key.startswith("seed.")]
        large = {
            seed.id for seed in seeds if not project.database.stored_columns(seed) and _is_long(project.seed_file(seed))
        }
        if not large or self._session.scope.measure is False:
            return
        for placement, key in product(placements, large):
            placement.throw_away(placement.project.nodes[key])
        self._progress(f"Loading {counted(len(large), 'seed')}, in {self._prefix}")
        disconnect(project)
        builder.build(project, large, self._prefix)
        release_files()
        project.activate()
        project.database.forget_columns()
        production.attach(project)

    def _validate_and_build(
        self, selection: Selection, builder: Builder, placements: list[Placement], overwrites: list[Finding]
    ) -> None:
        self._progress("Validating the change and comparing rows")
        change, report = self._judge(), self.report
        columns, rows = (change.columns, change.rows) if change else ({}, MeasuredRows())
        report.findings += overwrites
        if change:
            describe_effect(report, change, selection)
        reasons = foresee(selection, columns, rows, report.findings)
        wanted = [] if has_errors(report.findings) else selection.reach(selection.significant)
        if not wanted and not has_errors(report.findings) and any(n.kind == "operation" for n in selection.significant):
            reason = "dbt runs it only around a build, and this branch needs none."
            report.findings.append(Finding.unchecked("build", "The edited run hook", reason, path="dbt_project.yml"))
        trial = Trial(selection, builder, placements, wanted, self._prefix)
        report.data["deferred"] = sorted(placements[0].deferred)
        self._purse.add(self._parser.gate.settle())
        disconnect(selection.after)
        built = trial.run(report, self._progress)
        self.models = classify(selection, reasons, columns, built, report.findings)

    def _judge(self) -> Change | None:
        report, change = judge_change(self._parser, self._parser.files, written=True)
        report.diffs = [diff for diff in report.diffs if diff.unified]
        report.warnings += [f"The branch also edits the package in {path}." for path in self._branch.changed_packages]
        self.report = report
        return change

    def _install_packages(self) -> None:
        session = self._session
        try:
            needed = packages.missing(session.root) or (
                self._branch.changes_packages and packages.declared(session.root)
            )
        except DexError:
            return  # The file is not valid YAML, which dbt's parse reports.
        if needed:
            self._progress("Installing packages")
            run = Run(session, Invocation("deps", ["deps"], True, session.config, session.root))
            outcome = run.execute(
                ["deps", *session.scope.dbt_flags(), *session.location_flags(), *session.quiet_flags()]
            )
            cancelling.check()
            if outcome.exit_code:
                raise DexError(f"The project's packages could not be installed: {outcome.error}")

    def _refusals(self, project: Project) -> list[Finding]:
        """Ask the guards about the target first, so that a wrong one fails every branch and not only some."""
        session = self._session
        invocation = Invocation("build", [], False, session.config, session.root, project)
        return [
            f for f in session.plugins.findings("dex_before_invoke", invocation=invocation) if f.severity == "error"
        ]

    def _hold_to_ceiling(self, project: Project) -> list[str]:
        """Enforce the base's spending ceiling, since the branch may have edited the CI job's flags."""
        scope, warehouse, ceiling = self._session.scope, project.database.warehouse, self._session.config.budget.ceiling
        if not warehouse.metered or ceiling is None or scope.spend.budget is None:
            return []
        most = parse_amount(ceiling, warehouse.unit, "budget.ceiling")
        if parse_amount(scope.spend.budget, warehouse.unit, "--budget") <= most:
            return []
        self._session.scope = replace(scope, spend=replace(scope.spend, budget=None))
        return [
            f"--budget is over the ceiling of `{self._branch.ref}`, so {show_amount(most, warehouse.unit)} applies."
        ]


def _is_long(file: Path) -> bool:
    return len(file.read_bytes().splitlines()) > MAX_ROWS + 1
