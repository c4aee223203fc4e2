"""Runs `transform apply`, `undo`, `plans`, `show` and `discard`. They load dbt only to rerun the guards."""

from dataclasses import replace
from pathlib import Path

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files import journal, state
from dbt_dex.files.inputs import read_text
from dbt_dex.files.paths import why_unsafe
from dbt_dex.plans.person_only_edits import for_a_person, reserved
from dbt_dex.plans.recheck import STAMP, has_moved_on, recheck
from dbt_dex.plans.store import Plan, PlannedFile, PlanStore, Version
from dbt_dex.settings.allowance import Allowance


def apply(scope: Scope, plan_id: str | None = None, *, confirm: bool = False) -> Report:
    root = scope.root()
    with journal.locked(root) as notes:
        plan = PlanStore(root).get(plan_id) if plan_id else PlanStore(root).latest("pending")
        by_agent = Allowance.current() is not None
        confirm &= not by_agent
        if refusals := _not_for_agents(root, plan, plan.files, "apply") if by_agent else []:
            return Report({**plan.summary(), "written": []}, refusals, view="apply")
        if plan.loosens_a_guard and not confirm and plan.status != "applied":
            findings = [finding for finding in plan.findings if finding.code == "guard_loosened"]
            return Report({**plan.summary(), "written": []}, findings, needs_confirmation=True, view="apply")
        report, files = _prepare(root, plan.files, confirm)
        report.warnings += notes
        if report.ok and plan.status != "applied" and has_moved_on(scope, plan):
            _recheck(scope, plan, files, report, confirm)
        return _write(root, plan, replace(plan, files=files, status="applied", applied_at=state.now()), files, report)


def undo(scope: Scope, plan_id: str | None = None, *, confirm: bool = False) -> Report:
    root = scope.root()
    with journal.locked(root) as notes:
        plan = PlanStore(root).get(plan_id) if plan_id else PlanStore(root).latest("applied")
        if plan.status != "applied":
            raise DexError(f"Plan {plan.id} is {plan.status}, so there is nothing to undo.")
        by_agent = Allowance.current() is not None
        if refusals := _not_for_agents(root, plan, _reversed(plan.files), "undo") if by_agent else []:
            return Report({**plan.summary(), "written": []}, refusals, view="apply")
        report, files = _prepare(root, _reversed(plan.files), confirm and not by_agent)
        report.warnings += notes
        if report.ok and by_agent and has_moved_on(scope, plan):
            _recheck(scope, plan, files, report, confirm=False)
        return _write(
            root, plan, replace(plan, files=_reversed(files), status="undone", applied_at=None), files, report
        )


def plans(scope: Scope) -> Report:
    found, unreadable = PlanStore(scope.root()).all()
    return Report({"plans": [plan.summary() for plan in found]}, warnings=unreadable, view="plans")


def show(scope: Scope, plan_id: str) -> Report:
    plan = PlanStore(scope.root()).get(plan_id)
    data = {key: value for key, value in plan.data.items() if key != STAMP}
    return Report({**data, **plan.summary()}, plan.findings, [file.diff() for file in plan.files], view="show")


def discard(scope: Scope, plan_id: str) -> Report:
    root = scope.root()
    with journal.locked(root):
        PlanStore(root).file_of(plan_id).unlink()
    return Report({"plan_id": plan_id}, view="discard")


def _not_for_agents(root: Path, plan: Plan, files: list[PlannedFile], verb: str) -> list[Finding]:
    fix = f"Ask a person to run: dbt-dex transform {verb} {plan.id}"
    if verb == "apply" and plan.loosens_a_guard:
        return [for_a_person("apply a plan that loosens a guard", fix=f"{fix} --confirm")]
    if not plan.by_agent:
        return [for_a_person(f"{verb} a plan that a person made", fix=fix)]
    if verb == "undo" and plan.data.get("flags_personal_data"):
        return [for_a_person("undo a plan that flagged personal data", fix=fix)]
    return [replace(finding, fix=fix) for finding in reserved(root, [file.change() for file in files])]


def _recheck(scope: Scope, plan: Plan, files: list[PlannedFile], report: Report, confirm: bool) -> None:
    findings = recheck(scope, plan, files)
    report.findings += findings
    if any(finding.code == "guard_loosened" for finding in findings):
        report.needs_confirmation |= not confirm
        if Allowance.current():
            fix = f"Ask a person to {'undo' if plan.status == 'applied' else 'apply'} plan {plan.id}."
            report.findings.append(for_a_person("make a change that loosens a guard as the project is now", fix=fix))


def _reversed(files: list[PlannedFile]) -> list[PlannedFile]:
    return [replace(file, before=file.after, after=file.before) for file in files]


def _prepare(root: Path, files: list[PlannedFile], confirm: bool) -> tuple[Report, list[PlannedFile]]:
    """Compare each file with what the plan expects. An overwritten edit is kept in the plan, so it can come back."""
    report, prepared = Report(view="apply"), []
    for file in files:
        if reason := why_unsafe(root, file.path):
            fix = "Remove what is in the way, or plan again."
            report.findings.append(Finding("unsafe_path", "error", f"This path is refused: {reason}.", fix, file.path))
        elif file.after.withheld:
            message = "This file's other content held secrets or personal data, so the plan did not keep it."
            report.findings.append(Finding("not_kept", "error", message, "Restore it from git.", file.path))
        elif journal.digest_on_disk(root, file.path) not in (file.before.digest, file.after.digest):
            file = replace(file, before=_current_version(root, file))
            if not confirm:
                overwrite = "" if Allowance.current() else ", or pass --confirm to overwrite it as the diff shows"
                fix = f"Plan again from the file as it is now{overwrite}."
                report.findings.append(
                    Finding("file_changed", "warning", "This file has changed since.", fix, file.path)
                )
                report.diffs.append(file.diff())
                report.needs_confirmation = True
            elif file.before.text is not None:
                report.warnings.append(f"The plan keeps what {file.path} held. Reversing this command brings it back.")
        prepared.append(file)
    return report, prepared


def _current_version(root: Path, file: PlannedFile) -> Version:
    from dbt_dex.plans.privacy import is_private
    from dbt_dex.plugin_host.manager import Plugins
    from dbt_dex.settings.config import Config

    text, config = read_text(root, file.path), Config.load(root)
    change = FileChange(file.path, file.kind, text, None)
    return Version.of(text, is_private(change, text, Plugins(root, config), config))


def _write(root: Path, plan: Plan, outcome: Plan, files: list[PlannedFile], report: Report) -> Report:
    if not report.ok:
        report.data = {**plan.summary(), "written": []}
        return report
    due = [file for file in files if journal.digest_on_disk(root, file.path) != file.after.digest]
    contents = {file.path: None if file.after.text is None else file.after.text.encode() for file in due}
    # The plan's new status is one more file of the same write, so the two can never disagree.
    journal.write_all(root, {**contents, plan.path: outcome.encode()})
    trailer = {"commit_trailer": f"Dex-Plan: {plan.id}"} if outcome.status == "applied" else {}
    deploy = {"deploy": plan.data["deploy"]} if trailer and plan.data.get("deploy") else {}
    report.data = {**outcome.summary(), "written": list(contents), **trailer, **deploy}
    report.diffs = [file.diff() for file in due]
    return report
