"""Jobs: cron schedules that build the models with certain tags."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files import state
from dbt_dex.files.inputs import read_text
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.rows.reading import on_project
from dbt_dex.runs import selection
from dbt_dex.runs.history import History, holding, summary
from dbt_dex.runs.recording import Recording, install_packages, recording
from dbt_dex.runs.schedules import JobLog, all_jobs, jobs_named, next_time
from dbt_dex.settings.config import BUILT_IN_JOBS, Config, Job

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project


def list_jobs(scope: Scope) -> Report:
    config, log, history, now = Config.load(scope.root()), JobLog(scope), History(scope.root()), datetime.now(UTC)
    jobs = []
    for name, job in all_jobs(config).items():
        active, last = job.active and config.jobs_active, None
        with suppress(FileNotFoundError):  # It has been pruned.
            last = summary(history.load(run_id)) if (run_id := log.last_run(name)) else None
        facts = {"active": active, "built_in": name in BUILT_IN_JOBS, "due": active and log.is_due(name, job, now)}
        upcoming = next_time(job, now).isoformat() if active else None
        jobs.append({"name": name, **job.model_dump(), **facts, "next_run": upcoming, "last_run": last})
    return Report({"jobs": jobs, "active": config.jobs_active}, view="jobs")


def models(scope: Scope, name: str, *, force_refresh: bool = False) -> Report:
    job = jobs_named(Config.load(scope.root()), [name])[name]

    def preview(project: Project) -> Report:
        return Report(
            _described(name, job, selection.steps(project, job, datetime.now(UTC), force_refresh=force_refresh))
        )

    return on_project(scope, "jobs models", "job_models", preview)


def run(
    scope: Scope, name: str | None = None, *, due: bool = False, force_refresh: bool = False, detach: bool = False
) -> Report:
    config = Config.load(scope.root())
    if not (name or due):
        raise DexError("Name a job, or pass --due.", "`dbt-dex jobs list` shows them.")
    jobs = jobs_named(config, [name]) if name else all_jobs(config)
    if detach and (due or not name):
        raise DexError("--due cannot be detached.", "Leave it to cron, or name a job without --due.")
    if name and detach:
        from dbt_dex.runs import detaching

        return detaching.detach(
            scope, ["jobs", "run", name, *(["--force-refresh"] if force_refresh else [])], "job_run"
        )
    if name and not due:
        message = f"The job `{name}` is already running, and never overlaps itself."
        overlap = Finding("job_running", "error", message, f"See: dbt-dex runs list --job {name}")
        return _run_job(scope, config, name, due=False, force_refresh=force_refresh) or Report(findings=[overlap])
    return _run_due(scope, config, [name for name, job in jobs.items() if job.active], force_refresh)


def set_active(scope: Scope, active: bool) -> Report:
    from dbt_dex.yaml.key_edits import set_key

    root = scope.root()
    with state.lock(root, "apply"):
        config = Config.load(root)
        if changed := config.jobs_active != active:
            text = set_key(read_text(root, CONFIG_PATH) or "", CONFIG_PATH, ("jobs_active",), active)
            state.replace_file(root / CONFIG_PATH, text.encode())
    off = [name for name, job in config.jobs.items() if not job.active]
    notes = [f"These stay off, by their own `active: false`: {', '.join(off)}."] if off and active else []
    return Report({"active": active, "changed": changed}, warnings=notes, view="jobs_active")


def _run_due(scope: Scope, config: Config, names: list[str], force_refresh: bool) -> Report:
    """One job's failure does not keep the next from running, but a cancel does."""
    total = Report({"jobs": [], "active": config.jobs_active}, view="jobs_due")
    for name in names if config.jobs_active else ():
        try:
            report = _run_job(scope, config, name, due=True, force_refresh=force_refresh)
        except DexError as error:
            report = Report({"job": name, "status": "failed"}, errors=[str(error)])
        if not report or (report.ok and not report.data["run_id"]):
            continue
        total.data["jobs"].append(report.data | {"cost": report.cost})
        total.findings += report.findings
        total.warnings += report.warnings
        total.errors += [f"{name}: {error}" for error in report.errors]
        total.needs_confirmation |= report.needs_confirmation
        total.dbt_exit_code = total.dbt_exit_code or (0 if report.needs_confirmation else report.dbt_exit_code)
        if report.canceled:
            total.canceled = True
            break
    return total


def _run_job(scope: Scope, config: Config, name: str, *, due: bool, force_refresh: bool) -> Report | None:
    """Nothing if the job is running already, or was to run only when `due` and is not."""
    root, job, log = scope.root(), all_jobs(config)[name], JobLog(scope)
    if due and not log.is_due(name, job, datetime.now(UTC)):
        return None  # Without the lock, which would turn away a manual run at this instant.
    if due and not log.is_due(name, job, datetime.now(UTC)):
        return None  # Without the lock, which would turn away a run by hand.
    with holding(state.state_dir(root) / f"job-{name}.lock") as is_ours:
        if not is_ours or (due and not log.is_due(name, job, datetime.now(UTC))):
            return None
        if due:
            # Before it runs, so that a job which fails is not paid for again every minute.
            log.note_served(name, state.now())
        trigger = "schedule" if due else "manual"
        with recording(root, ["build"], config.keep_runs, trigger=trigger, job=name) as run:
            earlier = log.last_run(name)
            log.note_run(name, run.record["run_id"])
            with _turn(root):
                report = _build(scope, name, job, run, force_refresh)
        if not run.worth_keeping:
            log.note_run(name, earlier)
        elif report.ok:
            log.note_served(name, run.record["started_at"])
        return report


@contextmanager
def _turn(root: Path) -> Iterator[None]:
    """Jobs take turns: two that share a dependency, or a DuckDB file, would break each other."""
    while True:
        cancelling.check()
        with holding(root / ".dex" / "jobs-turn.lock") as is_ours:
            if is_ours:
                yield
                return
        time.sleep(0.2)


def _build(scope: Scope, name: str, job: Job, run: Recording, force_refresh: bool) -> Report:
    from dbt_dex.engine.parsing import packages
    from dbt_dex.engine.session import open_session

    if packages.missing(scope.root()):
        with open_session(scope) as session:
            if failure := install_packages(session):
                return run.conclude(failure)
    args: list[str] = []

    def choose(project: Project) -> Report:
        steps = selection.steps(project, job, datetime.now(UTC), force_refresh=force_refresh)
        args.extend(selection.build_args(project, job, steps) if steps else ())
        return Report(_described(name, job, steps))

    chosen = on_project(scope, "jobs run", "job_run", choose)
    if not chosen.ok:
        return run.conclude(replace(chosen, data={"job": name}))
    if not args:
        run.worth_keeping = False
        return replace(chosen, data=chosen.data | {"run_id": None, "status": "succeeded", "nodes": []})
    with open_session(scope) as session:
        report = run.dbt(session, args)
    report.data |= chosen.data
    report.view = "job_run"
    return report


def _described(name: str, job: Job, steps: list[selection.Step]) -> dict[str, Any]:
    listed = [
        {
            "node": step.node.id,
            "name": step.node.name,
            "tagged": step.tagged,
            "build": step.build,
            "reason": step.reason,
        }
        for step in steps
    ]
    return {"job": name, "tags": job.tags, "models": listed}
