"""Jobs as crontab lines or as a GitHub Actions workflow."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import yaml
from cronsim import CronSim

from dbt_dex.base.errors import DexError
from dbt_dex.settings.config import Job

_FIELDS = ("minutes", "hours", "days", "months", "weekdays")
_GITHUB_LEAST_MINUTES = 5


@dataclass(frozen=True)
class Launch:
    """How a scheduler starts this project's jobs."""

    folder: str
    program: str
    flags: Sequence[str]
    deploys_to: str | None
    """The production target, where plain dbt builds. Without one, dbt-dex runs the job."""

    def command(self, name: str, job: Job) -> list[str]:
        if self.deploys_to:
            return [self.program, "build", "--select", *(f"+tag:{tag}" for tag in job.tags), *self.flags]
        return [self.program, "jobs", "run", name, "--due", *self.flags]


def crontab(jobs: Mapping[str, Job], launch: Launch) -> str:
    lines = ["# Made by `dbt-dex jobs export`."]
    # CRON_TZ holds for every later line, so the jobs without a zone come first.
    for name, job in sorted(jobs.items(), key=lambda item: item[1].timezone or ""):
        start, command = f"cd {_for_cron(launch.folder)} &&", launch.command(name, job)
        lines.append(f"# {name}: {job.schedule} {job.timezone or ''}".rstrip())
        if launch.deploys_to:
            lines += [f"CRON_TZ={job.timezone}"] if job.timezone else []
            schedule = _portable(name, job)
            start += f" mkdir -p .dex && DBT_DEX_DEPLOY={_for_cron(launch.deploys_to)}"
            # The first lock skips a job that is still running. The second makes different jobs take turns.
            command = ["flock", "-n", f".dex/deploy-{name}.lock", "flock", ".dex/deploy.lock", *command]
        else:
            # Where cron may not understand the schedule, `--due` works it out, and is silent until then.
            schedule = "* * * * *" if job.timezone or _is_extended(job) else _portable(name, job)
        lines.append(f"{schedule} {start} {' '.join(map(_for_cron, command))}")
    return "\n".join(lines) + "\n"


def github(jobs: Mapping[str, Job], launch: Launch, install: Sequence[str], secrets: Sequence[str]) -> str:
    schedules: dict[str, str | None] = {}
    runs: dict[str, Any] = {}
    environment = {name: f"${{{{ secrets.{name} }}}}" for name in secrets}
    for name, job in jobs.items():
        schedule = _portable(name, job)
        _require_github_pace(name, job)
        if schedules.setdefault(schedule, job.timezone) != job.timezone:
            cause = (
                f"Two jobs have the schedule `{schedule}` in different time zones, which a workflow cannot tell apart."
            )
            raise DexError(cause, f"Name the jobs to export, and give `{name}` a workflow of its own.")
        script = [f"cd {_for_github([launch.folder])}"] if launch.folder != "." else []
        if launch.deploys_to:
            script += [f"export DBT_DEX_DEPLOY={_for_github([launch.deploys_to])}"]
            script += [_for_github([launch.program, "deps", *launch.flags])]
        runs[f"job-{name}"] = {
            "name": name,
            "if": f"github.event.schedule == '{schedule}' || inputs.job == '{name}'",
            "runs-on": "ubuntu-latest",
            "concurrency": {"group": f"${{{{ github.workflow }}}}-{name}", "cancel-in-progress": False},
            "steps": [
                {"uses": "actions/checkout@v5", "with": {"persist-credentials": False}},
                {"uses": "actions/setup-python@v6", "with": {"python-version": "3.11"}},
                {"run": _for_github(["pip", "install", *install])},
                {"run": "\n".join([*script, _for_github(launch.command(name, job))]) + "\n"}
                | ({"env": dict(environment)} if environment else {}),
            ],
        }
    choice = {"description": "The job to run", "type": "choice", "options": list(jobs), "required": True}
    workflow = {
        "name": "dbt deployments" if launch.deploys_to else "dbt-dex jobs",
        "on": {
            "schedule": [{"cron": cron} | ({"timezone": zone} if zone else {}) for cron, zone in schedules.items()],
            "workflow_dispatch": {"inputs": {"job": choice}},
        },
        "permissions": {"contents": "read"},
        "jobs": runs,
    }
    text = yaml.dump(workflow, Dumper=_Dumper, sort_keys=False, width=10_000, allow_unicode=True)
    return f"# Made by `dbt-dex jobs export`.\n{text}"


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _is_extended(job: Job) -> bool:
    return bool(re.search(r"(?i)(?<!ju)l|#", job.schedule))


def _portable(name: str, job: Job) -> str:
    """The same schedule in the syntax that every cron shares: no `5/15`, and no 7 for Sunday."""
    if _is_extended(job):
        cause = f"The schedule of `{name}` uses `L` or `#`, which only `dbt-dex jobs run --due` understands."
        raise DexError(cause, "Name the other jobs to export, or write it without them.")
    parsed, fields = CronSim(job.schedule, datetime(2000, 1, 1)), job.schedule.upper().split()
    for at, name in enumerate(_FIELDS):
        weekday = name == "weekdays"
        if re.search(r"(^|,)\w+/", fields[at]) or (weekday and "7" in fields[at] and fields[at][0] != "*"):
            fields[at] = ",".join(map(str, sorted({n % 7 if weekday else n for n in getattr(parsed, name)})))
    return " ".join(fields)


def _require_github_pace(name: str, job: Job) -> None:
    parsed = CronSim(job.schedule, datetime(2000, 1, 1))
    times = sorted(60 * hour + minute for hour in parsed.hours for minute in parsed.minutes)
    gaps = (later - earlier for earlier, later in zip(times, [*times[1:], times[0] + 24 * 60], strict=True))
    if min(gaps) < _GITHUB_LEAST_MINUTES:
        cause = f"GitHub runs a schedule at most every {_GITHUB_LEAST_MINUTES} minutes, and `{name}` is more frequent."
        raise DexError(cause, "Slow it down, or use --format crontab.")


def _on_one_line(word: str) -> str:
    if not word.isprintable():
        raise DexError(f"{word!r} has a control character, which a schedule cannot hold.", "Rename it.")
    return word


def _for_cron(word: str) -> str:
    """cron reads `%` as a line break, and some read two backslashes as one, before the shell sees the line."""
    return "\\%".join(shlex.quote(part).replace("\\", "\\''") for part in _on_one_line(word).split("%"))


def _for_github(words: Sequence[str]) -> str:
    """GitHub evaluates `${{` even inside the shell's quotes."""
    return shlex.join(map(_on_one_line, words)).replace("${{", "$''{{")
