"""The jobs of a project, when each is due, and `.dex/jobs.json`, which says when each last ran."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.scope import Scope
from dbt_dex.files import shapes, state
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.settings.config import BUILT_IN_JOBS, Config, Job

_SHAPE = {"last_runs": {str: shapes.TEXT_OR_NONE}, "served": {str: shapes.moment}}
_IF_DAMAGED = "Delete that file and run the command again. Each active job is then due once."


def all_jobs(config: Config) -> dict[str, Job]:
    return {name: Job(schedule=schedule, tags=[name]) for name, schedule in BUILT_IN_JOBS.items()} | config.jobs


def jobs_named(config: Config, names: Iterable[str]) -> dict[str, Job]:
    jobs = all_jobs(config)
    for name in names:
        if name not in jobs:
            hint = did_you_mean(name, jobs) or f"The jobs are {', '.join(jobs)}. Add one under `jobs` in {CONFIG_PATH}."
            raise DexError(f"There is no job `{name}`.", hint)
    return {name: jobs[name] for name in names}


def last_time(job: Job, now: datetime) -> datetime:
    """The latest time that the schedule names, up to and including now."""
    return _step(job, now, reverse=True)


def next_time(job: Job, now: datetime) -> datetime:
    return _step(job, now, reverse=False)


def _step(job: Job, now: datetime, *, reverse: bool) -> datetime:
    # Where the clocks have just gone back, a time that has passed can look as if it were still to come.
    start = now + timedelta(hours=2 * reverse)
    if job.timezone:
        times = CronSim(job.schedule, start.astimezone(ZoneInfo(job.timezone)), reverse)
    else:
        # Without an offset, so that each time gets the one that the machine's zone has on its own day.
        times = CronSim(job.schedule, start.astimezone().replace(tzinfo=None), reverse)
    return next(time for time in (time.astimezone(UTC) for time in times) if (time <= now) == reverse)


class JobLog:
    """Each job's last run, and when its schedule was last served for this choice of profile and target."""

    def __init__(self, scope: Scope) -> None:
        self._root = scope.root()
        self._path = self._root / ".dex" / "jobs.json"
        chosen = {"PROFILE": scope.profile, "TARGET": scope.target}
        self._place = "/".join(
            given or os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}", "")
            for name, given in chosen.items()
        )

    def last_run(self, name: str) -> str | None:
        return self._read()["last_runs"].get(name)

    def is_due(self, name: str, job: Job, now: datetime) -> bool:
        """Whether a scheduled time has passed since the last run. One run makes up for all that were missed."""
        served = self._read()["served"].get(f"{self._place}/{name}")
        return not served or datetime.fromisoformat(served) < last_time(job, now)

    def note_run(self, name: str, run_id: str | None) -> None:
        self._note("last_runs", name, run_id)

    def note_served(self, name: str, time: str) -> None:
        self._note("served", f"{self._place}/{name}", time)

    def _note(self, section: str, key: str, value: str | None) -> None:
        with state.lock(self._root, "jobs"):
            stored = self._read()
            stored[section][key] = value
            state.save(self._path, stored)

    def _read(self) -> dict[str, dict[str, str | None]]:
        return state.load(self._path, _SHAPE, _IF_DAMAGED) if self._path.exists() else {"last_runs": {}, "served": {}}
