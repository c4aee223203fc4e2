"""`build --changed`: makes dev a true picture of the branch, with the least work."""

from collections.abc import Sequence
from dataclasses import dataclass

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import counted, has_errors, some
from dbt_dex.base.report import Report
from dbt_dex.engine.cost.estimates import estimate_nodes
from dbt_dex.engine.cost.forecast import forecast
from dbt_dex.engine.cost.purse import Purse
from dbt_dex.engine.parsing.changes import nodes_reading_vars
from dbt_dex.engine.parsing.supplying import resume, undeployed
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.runner import PRICED, refusals_of_target
from dbt_dex.engine.session import Session
from dbt_dex.engine.supply.deferral import Deferral
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.throwaway import Only, reconnect, step_aside
from dbt_dex.files import git
from dbt_dex.files.base_packages import BasePackages
from dbt_dex.plans.branch_parser import BranchParser
from dbt_dex.plans.node_changes import STORED, NodeChanges
from dbt_dex.runs.changed_plan import ChangedPlan
from dbt_dex.runs.recording import Recording
from dbt_dex.settings.dbt_args import split_values, take_values

_CHOOSING = (
    "--select",
    "-s",
    "--models",
    "-m",
    "--exclude",
    "--selector",
    "--resource-type",
    "--defer",
    "--favor-state",
)
_PARTIAL = ("--empty", "--sample", "--event-time-start", "--event-time-end")


@dataclass(frozen=True)
class _Request:
    base: str | None
    dry_run: bool
    args: list[str]
    """For dbt."""

    def has(self, *flags: str) -> str | None:
        return next((word for word in split_values(self.args)[0] if word.partition("=")[0] in flags), None)


def build_changed(session: Session, run: Recording, args: Sequence[str]) -> Report:
    values, rest = take_values(args, ["--base"])
    dry_run, rest = "--dry-run" in rest, [word for word in rest if word not in ("--changed", "--dry-run")]
    request = _Request(values.get("--base"), dry_run, rest)
    if flag := request.has(*_CHOOSING):
        raise DexError(f"--changed chooses what to build, so it does not go with {flag}.", "Leave one of them out.")
    git.require_repository(session.root)
    commit = git.fork_point(session.root, request.base) if request.base else git.left_trunk_at(session.root)
    files, packages = git.changes_from(session.root, commit), BasePackages(session.root, commit)
    parser = BranchParser(session, "build --changed", files, packages)
    states = parser.states()
    if not states.after or has_errors(states.findings):
        return run.conclude(Report(findings=states.findings))
    run.record["target"] = states.after.target
    if refusals := refusals_of_target(session, states.after):
        return run.conclude(Report(findings=refusals))
    if reason := states.after.database.why_unreachable():
        raise DexError(f"Nothing was built: {reason}.", "Check the target's credentials with `dbt-dex doctor`.")
    # Without the base's own packages, anything may have changed.
    unloaded = [finding for finding in states.findings if finding.data.get("check") == "packages"]
    before, purse = None if unloaded else states.before, Purse(session)
    production = Production.of(before or states.after)
    if production and before and commit:
        production.lacks = _made_otherwise(parser, production, before, commit)
        resume(parser, states.after)
    changes = NodeChanges(before, states.after, parser.files)
    plan = ChangedPlan(changes, production, str(commit), may_scan=not dry_run)
    report = _preview(plan, run) if dry_run or not plan.nodes else _build(plan, run, request, purse)
    purse.add(parser.gate.settle())
    run.record["cost"] = report.cost = purse.cost
    report.data |= {"base": commit, "dry_run": dry_run, **plan.described()}
    report.findings += unloaded
    report.warnings += _notes(plan)
    report.view = "changed"
    return report


def _made_otherwise(parser: BranchParser, production: Production, base: Project, commit: str) -> set[str]:
    """Production may have older or newer code than the base, and is not known to have had this command's vars."""
    stored = (node for node in base.nodes.values() if node.kind in STORED)
    other = {node.id for node in stored if production.has_other_code(node)} | nodes_reading_vars(base, base.cli_vars)
    below = {node.id for node in base.downstream(map(base.nodes.__getitem__, other))}
    return below | undeployed(parser, base, commit, or_newer=True)


def _preview(plan: ChangedPlan, run: Recording) -> Report:
    project, data, run.worth_keeping = plan.project, {}, False
    if plan.nodes and project.database.warehouse.metered:
        priced = [node for node in plan.nodes if node.kind in PRICED and node.materialized != "ephemeral"]
        expected = forecast(project, estimate_nodes(project, priced, project.runnable_sql))
        data = {"cost": expected.described() | {"unit": expected.unit, "told": expected.told}}
    report = run.conclude(Report(data))
    report.data["run_id"] = None
    return report


def _build(plan: ChangedPlan, run: Recording, request: _Request, purse: Purse) -> Report:
    project, ids = plan.project, {node.id for node in plan.nodes}

    def defer(building: Project, _: Invocation) -> Deferral:
        plan.attach(building)
        return Deferral(building, plan.places)

    plan.stamp_inputs()
    purse.add(project.gate.settle())
    step_aside(project)
    # An incremental run would keep the rows that other code left in dev.
    at = request.args.index("build") + 1
    args = [*request.args[:at], "--full-refresh", "--no-defer", *request.args[at:]]
    report = run.dbt(project.session, args, defer, Only(project, ids))
    purse.add(report.cost)
    if not (report.canceled or request.has(*_PARTIAL)):
        reconnect(project)
        plan.attach(project)
        plan.record({node["node"] for node in report.data["nodes"] if node["status"] in ("success", "pass", "warn")})
    return report


def _notes(plan: ChangedPlan) -> list[str]:
    notes = []
    if left := [f"`{node.name}`" for node in plan.left_over]:
        notes.append(
            f"Dev holds {counted(len(left), 'relation')} from earlier builds, which this did not read: {some(left, 5)}."
        )
    if kept := [f"`{node.name}`" for node in plan.nodes if node.config.get("full_refresh") is False]:
        notes.append(f"With `full_refresh: false`, these keep the rows that dev had: {some(kept, 5)}.")
    if history := [f"`{node.name}`" for node in plan.with_history]:
        notes.append(f"These snapshots keep the versions that earlier builds left in dev: {some(history, 5)}.")
    return notes
