"""Runs `maintain snapshot`, `maintain check` and its single-axis forms, and `maintain reconcile`."""

from collections.abc import Sequence
from contextlib import suppress

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.drift import AXES, baseline
from dbt_dex.drift.baseline import Baseline
from dbt_dex.drift.definitions import key_of
from dbt_dex.drift.reconciling import Reconciliation
from dbt_dex.drift.sweep import compare, take
from dbt_dex.engine.project import Project
from dbt_dex.files import state
from dbt_dex.plans.planning import store
from dbt_dex.plans.remembering_parser import RememberingParser
from dbt_dex.rows.reading import objected, offer, on_project
from dbt_dex.rows.scanning import Scanning

_FLAGS = "--confirm --budget AMOUNT"


def snapshot(scope: Scope, *, project_only: bool = False) -> Report:
    if project_only:
        baseline.load(scope.root())  # A damaged one must be refused before any work.
    with suppress(FileNotFoundError, state.Damaged):
        state.load(scope.root() / baseline.PATH)  # One in a newer format is a colleague's, and is not replaced.

    def work(project: Project) -> Report:
        scanning = None if project_only else Scanning(project, "--confirm", asked=True)
        taken, swept = take(project, scanning)
        if scanning and scanning.objection:
            return objected(scanning.objection)
        project.database.require_unbroken()
        baseline.save(project.root, taken)
        tables = taken.warehouse.tables if taken.warehouse else {}
        summary = {
            "path": baseline.PATH,
            "models": len(taken.project.models),
            "definitions": sum(len(layer.definitions) for layer in taken.project.layers.values()),
            "tables": len(tables),
            "scanned": sum(table.scanned for table in tables.values()),
            "carried_forward": project_only and bool(taken.warehouse),
        }
        return Report({"baseline": summary}, swept.findings, warnings=swept.warnings)

    return on_project(scope, "maintain snapshot", "snapshot", work)


def check(scope: Scope, objects: Sequence[str] = (), axis: str | None = None) -> Report:
    baseline = _baseline(scope)
    return on_project(scope, f"maintain {axis or 'check'}", "drift", lambda p: _check(p, baseline, objects, axis))


def reconcile(scope: Scope, axis: str | None) -> Report:
    baseline = _baseline(scope)

    with RememberingParser.opened(scope, "maintain reconcile") as parser:
        project = parser.loadable({})
        checked = _check(project, baseline, (), axis)
        project.database.require_unbroken()
        if checked.needs_confirmation:
            checked.cost = parser.gate.settle()
            return checked
        files, report = Reconciliation(parser, project, baseline).propose(checked.findings)
        report.warnings[:0] = checked.warnings
        report.findings += [f for f in checked.findings if f.code == "unchecked" and f not in report.findings]
        report.data |= {"offer": checked.data["offer"]} if "offer" in checked.data else {}
        if files:
            report = store(parser, f"reconcile {axis or 'all'} drift", files, report, confirm=False)
        report.data.setdefault("plan_id", None)
        report.cost, report.view = parser.gate.settle(), "reconcile"
        return report


def _baseline(scope: Scope) -> Baseline:
    if found := baseline.load(scope.root()):
        return found
    fix = "Take one after a good build: `dbt-dex maintain snapshot`. `dbt-dex maintain verify` needs none."
    raise DexError(f"There is no baseline ({baseline.PATH}).", fix)


def _check(project: Project, baseline: Baseline, objects: Sequence[str], axis: str | None) -> Report:
    scope, axes = project.session.scope, [axis] if axis else list(AXES)
    chosen = {key_of(project, project.node(name)) for name in objects}
    asked = not project.database.warehouse.metered or scope.spend.confirm or axis == "grain"
    scanning = Scanning(project, _FLAGS, asked=asked)
    swept = compare(project, baseline, axes, chosen, scanning)
    report = objected(scanning.objection) if scanning.objection else Report()
    report.findings += swept.findings
    report.warnings = swept.warnings
    dark = [name for name in axes if name != "schema"] if swept.left_out else []
    report.data = {"axes_run": [name for name in axes if name != "grain" or not dark], "axes_not_scanned": dark}
    if dark and scope.measure is None and not scanning.objection:
        report.data["offer"] = {**offer(project, swept.left_out, _FLAGS), "axes": dark}
    return report
