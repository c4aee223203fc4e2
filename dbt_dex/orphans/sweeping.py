"""Runs `maintain orphans`: lists what is left over, and drops dev's once that is confirmed."""

from contextlib import ExitStack
from typing import Any

from dbt_dex.base.errors import DexError, QueryError, Unreachable
from dbt_dex.base.findings import Finding, counted, has_errors, some
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.ci.building import turn_at_files
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.production import State
from dbt_dex.engine.warehouse import dropping
from dbt_dex.engine.warehouse.inventory import Inventory
from dbt_dex.orphans.areas import Areas
from dbt_dex.orphans.ci_schemas import ci_schemas
from dbt_dex.orphans.leftover import Leftover
from dbt_dex.orphans.relations import Relations
from dbt_dex.runs import throwaways
from dbt_dex.runs.recording import recording
from dbt_dex.settings.config import Config

_COMMAND = "maintain orphans"


def orphans(scope: Scope, *, drop: bool) -> Report:
    if not drop:
        return _run(scope, None)
    root = scope.root()
    with recording(root, ["orphans", "--drop"], Config.load(root).keep_runs) as run:
        return run.conclude(_run(scope, run.record))


def _run(scope: Scope, record: dict[str, Any] | None) -> Report:
    """Only a run that may drop has a record."""
    folder = scope.production_state()
    state = State(folder) if folder else None
    with ExitStack() as stack:
        parser = stack.enter_context(Parser.opened(scope, _COMMAND))
        parser.gate.invocation.read_only = record is None
        parsed = parser.parse({})
        if not (project := parsed.project) or has_errors(parsed.findings):
            return Report(findings=parsed.findings)
        if record is not None:
            record["target"] = project.target
            if refusals := _refusals(project):
                return Report(findings=refusals)
        stack.enter_context(turn_at_files(project))
        try:
            return _sweep(project, state, drop=record is not None)
        except QueryError as error:
            if has_errors(project.gate.findings):
                return Report(findings=project.gate.findings)
            fix = "Check the target with `dbt-dex doctor`."
            raise DexError(f"The warehouse's catalog could not be read: {_cause(error)}.", fix) from error


def _refusals(project: Project) -> list[Finding]:
    invocation, plugins = project.gate.invocation, project.session.plugins
    findings = plugins.findings("dex_before_invoke", invocation=invocation)
    files = project.database.warehouse.files(project.database.profile)
    if files and not files[0].exists() and not has_errors(findings):
        raise DexError(f"{files[0]} does not exist, so there is nothing to drop.", "Leave out --drop.")
    findings += [] if has_errors(findings) else plugins.findings("dex_preflight", invocation=invocation)
    return findings if has_errors(findings) else []


def _sweep(project: Project, state: State | None, *, drop: bool) -> Report:
    inventory, areas = Inventory(project.database), Areas(project, state)
    relations = Relations(project, areas, inventory)
    found = [*relations.leftovers(), *ci_schemas(project, areas, inventory)]
    project.database.require_unbroken()
    report = Report(warnings=[*areas.notes, *relations.notes], view="orphans")
    ours = [each for each in found if not (each.kept or each.production)]
    if drop and ours:
        report.needs_confirmation = not _confirmed(project, ours)
        report.findings = [] if report.needs_confirmation else _drop(project, ours)
    report.data = {
        "target": project.target,
        "schemas": sorted(str(area.namespace) for area in areas),
        "orphans": [each.described() for each in found if not each.kept],
        "kept": [each.described() for each in found if each.kept],
    }
    if drop:
        gone = [each.name for each in ours if each.dropped]
        report.data["nodes"] = [{"node": name, "status": "dropped", "failures": None, "seconds": 0} for name in gone]
    return report


def _confirmed(project: Project, ours: list[Leftover]) -> bool:
    spend = project.session.scope.spend
    if spend.confirm or not spend.ask:
        return spend.confirm
    listed = "".join(f"  {each.statement}\n" for each in ours)
    return spend.ask(f"{listed}Drop {counted(len(ours), 'orphan')} in dev? (y/n)").strip().lower() in ("y", "yes")


def _drop(project: Project, ours: list[Leftover]) -> list[Finding]:
    """It stops at the first failure, since what follows may be needed by what is left."""
    for at, each in enumerate(ours):
        try:
            dropping.send(project.database, each.statement.removesuffix(";"))
        except QueryError as error:
            message = f"{each.name} could not be dropped: {_cause(error)}."
            message += f" Not tried: {some([rest.name for rest in ours[at + 1 :]])}." if ours[at + 1 :] else ""
            fix = "Run it again." if isinstance(error, Unreachable) else "Have its owner drop it, and run this again."
            return [*project.gate.findings, Finding("drop_failed", "error", message, fix)]
        each.dropped = True
        prefix = throwaways.prefix_of(each.name) if each.kind == "schema" else None
        if prefix and not any(rest.name.lower().startswith(prefix) for rest in ours[at + 1 :]):
            throwaways.forget(project.root, prefix)
    return project.gate.findings


def _cause(error: QueryError) -> str:
    return " ".join(str(error).partition("HINT:")[0].split()).rstrip(".")
