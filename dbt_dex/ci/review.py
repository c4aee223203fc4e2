"""The steps of a review: parse, assign schemas, validate, build and classify."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dbt_dex.base import cancelling
from dbt_dex.base.amounts import parse_amount, show_amount
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, counted, has_errors, some
from dbt_dex.base.nodes import Place
from dbt_dex.base.report import Report
from dbt_dex.ci.branch import Branch
from dbt_dex.ci.building import Builder, leaving_no_file, turn_at_files
from dbt_dex.ci.built_sides import BuiltSides
from dbt_dex.ci.classification import ClassedModel, classify, classify_unparsed, foresee
from dbt_dex.ci.placement import Placement, involved, new_prefix, onto_sources
from dbt_dex.ci.rehearsal.homes import Homes
from dbt_dex.ci.rehearsal.rehearsal import Rehearsal
from dbt_dex.ci.selection import Selection
from dbt_dex.ci.stage import Stage, World
from dbt_dex.ci.trial import Trial
from dbt_dex.engine.cost.purse import Purse
from dbt_dex.engine.drivers.library import Library
from dbt_dex.engine.parsing import packages
from dbt_dex.engine.parsing.parser import for_either_dbt
from dbt_dex.engine.parsing.supplying import resume, undeployed
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.runner import Run, refusals_of_target
from dbt_dex.engine.session import Session
from dbt_dex.engine.supply.production import Production, State
from dbt_dex.engine.supply.supply import Supply
from dbt_dex.plans.branch_parser import BranchParser
from dbt_dex.plans.change import Change
from dbt_dex.plans.needs import NeedFinder, with_tests
from dbt_dex.plans.pipeline import judge
from dbt_dex.plans.verdict import describe_effect
from dbt_dex.rows.effects import MeasuredRows
from dbt_dex.rows.scanning import Scanning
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
        self._spared: dict[str, str] = {}
        self.models: list[ClassedModel] = []

    def run(self) -> None:
        self._install_packages()
        self._progress(f"Parsing the branch and {self._branch.ref}")
        parser = self._parser = BranchParser(self._session, "ci", self._branch.files, self._branch.packages)
        parser.parse({})  # In full, and the base from its saved parse.
        states = parser.states()
        if not states.after:
            self._judge()
            self.models = classify_unparsed(states.before, parser.files, self.report.findings)
            if not has_errors(self.report.findings):
                self.report.errors.append("dbt can load neither the branch nor its base, so nothing was reviewed.")
        elif refusals := refusals_of_target(self._session, states.after):
            self.report.findings = refusals
        else:
            with turn_at_files(states.after), in_use(self._session.root, self._prefix):
                self._review(states.before, states.after)

    def _review(self, before: Project | None, after: Project) -> None:
        production = self._production = Production(before or after, self._state)
        production.lacks = undeployed(self._parser, before, self._branch.fork) if before else set()
        resume(self._parser, after)
        selection = Selection(before, after, self._parser.files, partial(production.moved_by, after))
        if reason := selection.changed and after.database.why_unreachable():
            raise DexError(f"Nothing was reviewed: {reason}.", "Check the target's credentials with `dbt-dex doctor`.")
        notes = self._hold_to_ceiling(after)
        newly_placed = [
            n for n in selection.changed if n.id in selection.moved or not before or n.id not in before.nodes
        ]
        overwrites = list(onto_sources(after, newly_placed))
        builder = Builder(self._session, production, self._prefix, self._purse, self._follow)
        stage = self._stage = Stage(after, production, builder, self._purse)
        self._homes = Homes(selection, production)
        placements = [Placement(state, production, self._prefix) for state in (after, before) if state]
        reached = {node.id for node in (*selection.changed, *selection.reach(selection.changed))}
        needed = involved([placement.project for placement in placements], reached)
        for placement in placements:
            placement.arrange(reached, needed)

        with leaving_no_file(after):
            try:
                after.supply = (before or after).supply = Supply(before or after, production)
                self._load_large_seeds(placements, builder, needed, {node.id for node in selection.changed})
                self._validate_and_build(selection, builder, placements, overwrites)
                self.report.warnings += notes
                self.report.data["production"] = production.description
            finally:
                with cancelling.uninterrupted():
                    stage.step_aside()
                    builder.clean_up()
                    self.report.data["schemas"], self.report.cost = builder.schemas, self._purse.cost
                    self.report.findings += builder.left_behind

    def _load_large_seeds(
        self, placements: list[Placement], builder: Builder, needed: set[str], changed: set[str]
    ) -> None:
        """Those that production cannot give, and that are too long to be written into the comparison's queries."""
        if self._session.scope.measure is False:
            return
        for placement, schema in zip(placements, (self._prefix, f"{self._prefix}_base"), strict=False):
            project, arranged = placement.project, placement.places()
            seeds = [node for key in sorted(needed) if (node := project.nodes.get(key)) and node.kind == "seed"]
            wanted = (
                node
                for node in seeds
                if node.id not in {*project.held, *project.aside_nodes}
                and (node.id in changed or not project.database.stored_columns(node))
            )
            if not (large := [node for node in wanted if project.binder.seeds.is_large(node)]):
                continue
            for seed in large:
                placement.throw_away(seed, schema)
            self._progress(f"Loading {counted(len(large), 'seed')}, in {schema}")
            self._stage.step_aside()
            loaded = builder.build(project, {seed.id for seed in large}, schema).succeeded
            for seed in (seed for seed in large if seed.id in loaded):
                for each in [placement] if seed.id in changed else placements:
                    each.project.held[seed.id] = seed.relation_name
            placement.restore(arranged)
            self._stage.reconnect()

    def _validate_and_build(
        self, selection: Selection, builder: Builder, placements: list[Placement], overwrites: list[Finding]
    ) -> None:
        self._progress("Validating the change")
        change, trial, for_build = None, None, list[dict[str, Place]]()

        def build(valid: Change) -> None:
            nonlocal change, trial
            change = valid
            if valid.refused or overwrites:
                return
            needs = NeedFinder(selection, Scanning(valid.after, "--verify"), lambda _: (), over_time=True).find()
            self._spared = needs.spared
            arranged = [placement.places() for placement in placements]
            trial = Trial(selection, builder, placements, with_tests(selection, needs.build), self._prefix)
            for_build.extend(placement.places() for placement in placements)
            valid.built = self._build(trial, valid.after) if trial.building else {}
            for placement, places in zip(placements, arranged, strict=True):
                placement.restore(places)

        report = self._judge(build)
        columns, rows = (change.columns, change.rows) if change else ({}, MeasuredRows())
        report.findings += overwrites
        if change:
            describe_effect(report, change, selection)
        if change and trial:
            self._rehearse(
                selection,
                change,
                trial,
                [World(*both, self._prefix) for both in zip(placements, for_build, strict=True)],
            )
        reasons = foresee(selection, columns, rows, report.findings)
        if trial and not trial.building and any(node.kind == "operation" for node in selection.significant):
            reason = "dbt runs it only around a build, and this branch needs none."
            report.findings.append(Finding.unchecked("build", "The edited run hook", reason, path="dbt_project.yml"))
        building = trial.building if trial else set()
        report.data["deferred"] = sorted(placements[0].deferred)
        report.data["reused"] = [
            {"node": key, "reason": why} for key, why in self._spared.items() if key not in building
        ]
        self._stage.step_aside()
        for placement, places in zip(placements, for_build, strict=False):
            placement.restore(places)
        built = trial.conclude(report, self._progress) if trial else set()
        self.models = classify(selection, reasons, columns, built, report.findings)

    def _build(self, trial: Trial, project: Project) -> dict[str, str]:
        """Returns the relations that the comparison may take for the branch's side."""
        comparing = self._session.scope.measure is not False
        sides = BuiltSides(project, Supply(project, self._production), trial.building) if comparing else None
        self._stage.step_aside()
        succeeded = trial.build(self._progress)
        self._stage.reconnect()
        if not sides:
            return {}
        self._progress("Comparing rows")
        return {key: project.nodes[key].relation_name for key in sides.comparable(succeeded)}

    def _rehearse(self, selection: Selection, change: Change, trial: Trial, worlds: list[World]) -> None:
        report, refreshed = self.report, worlds[0]
        report.findings = [finding for finding in report.findings if finding.code != "rehearsal_needed"]
        refreshed.succeeded = trial.passed
        rehearsal = Rehearsal(self._stage, selection, change, self._homes, refreshed, trial.changed)
        if rehearsal.nodes and self._session.scope.measure is False:
            subject = f"Production's next run of {some([f'`{node.name}`' for node in rehearsal.nodes], 3)}"
            report.findings.append(Finding.unchecked("rehearsal", subject, "--no-verify skips the rehearsal."))
            return
        if rehearsal.nodes:
            self._progress(f"Rehearsing the next run of {counted(len(rehearsal.nodes), 'stored table')}")
        change.forget_held_rows()
        rehearsal.run(worlds[-1], trial.base_nodes, self._prefix)
        rehearsal.add_to(report)

    def _judge(self, once_valid: Callable[[Change], None] | None = None) -> Report:
        report = self.report = judge(self._parser, self._parser.files, written=True, once_valid=once_valid)
        report.diffs = [diff for diff in report.diffs if diff.unified]
        report.warnings += [f"The branch also edits the package in {path}." for path in self._branch.packages.edited]
        return report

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
            run = Run(session, Invocation("deps", ["deps"], True, session.config, session.root), Library())
            with for_either_dbt(session):
                outcome = run.execute(
                    ["deps", *session.scope.dbt_flags(), *session.location_flags(), *session.quiet_flags()]
                )
            cancelling.check()
            if outcome.exit_code:
                raise DexError(f"The project's packages could not be installed: {outcome.error}")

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
