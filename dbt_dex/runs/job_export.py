"""`jobs export`: works out how a scheduler would start this project's jobs."""

from __future__ import annotations

import os
import re
import sysconfig
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files.inputs import load_yaml_mapping
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.rows.reading import on_project
from dbt_dex.runs import exporting
from dbt_dex.runs.schedules import all_jobs, jobs_named
from dbt_dex.runs.selection import tagged
from dbt_dex.settings.config import Config, Job

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project

FORMATS = ("crontab", "github")


def export(scope: Scope, format: str = "crontab", names: Sequence[str] = ()) -> Report:
    if format not in FORMATS:
        raise DexError(f"`{format}` is not a format.", f"Choose {' or '.join(FORMATS)}.")
    if scope.vars is not None:
        raise DexError("--vars is not exported, since it can hold secrets.", "Set the vars in dbt_project.yml.")
    config = Config.load(scope.root())
    jobs = jobs_named(config, names) if names else all_jobs(config)

    def under(parsed: Scope) -> Report:
        return on_project(parsed, "jobs export", "jobs_export", lambda project: _export(project, scope, jobs, format))

    try:
        return under(scope)
    except DexError as error:
        # Production's secrets are seldom on the machine that exports, and the tags can be read without them.
        if not (scope.target and "Env var required" in str(error)):
            raise
        return under(replace(scope, target=None))


def _export(project: Project, scope: Scope, jobs: dict[str, Job], format: str) -> Report:
    config, target = project.session.config, scope.target or project.target
    production, notes = _is_production(project, target), []
    jobs = {name: job for name, job in jobs.items() if tagged(project, job)}
    if not jobs:
        raise DexError("No job has any models.", "Tag a model, as with `{{ config(tags=['daily']) }}`.")
    if production:
        # Plain dbt does not read the config, so a job is switched off by leaving it out.
        off = [name for name, job in jobs.items() if not (job.active and config.jobs_active)]
        if len(off) == len(jobs):
            raise DexError("Every job that has models is off.", "See `dbt-dex jobs list` and `jobs set-active true`.")
        notes += [f"Left out, as they are off: {', '.join(off)}."] if off else []
        jobs = {name: job for name, job in jobs.items() if name not in off}
    elif project.database.warehouse.metered and config.budget.ceiling is None:
        notes.append(f"Commit `budget.ceiling` in {CONFIG_PATH}: without it, a scheduled job stops to ask.")

    program, root, profiles = "dbt" if production else "dbt-dex", project.root, project.session.profiles_dir
    flags = ["--target", target, *(["--profile", scope.profile] if scope.profile else [])]
    if format == "crontab":
        # The session has moved to the folder from which the profile's relative paths start.
        folder = Path.cwd()
        flags += ["--profiles-dir", str(profiles), *(["--project-dir", str(root)] if folder != root else [])]
        program = str(Path(sysconfig.get_path("scripts"), program))
        text = exporting.crontab(jobs, exporting.Launch(str(folder), program, flags, target if production else None))
        if production and any(job.timezone for job in jobs.values()):
            notes.append("Time zones are set with CRON_TZ, which cronie follows and Debian's and macOS's cron ignore.")
    else:
        top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        if not profiles.is_relative_to(top):
            notes.append("The workflow needs a profiles.yml in the project's folder, with env_var() for each secret.")
        start = Path.cwd() if Path.cwd().is_relative_to(top) else root
        flags += ["--profiles-dir", os.path.relpath(profiles if profiles.is_relative_to(top) else root, start)]
        flags += ["--project-dir", os.path.relpath(root, start)] if start != root else []
        folder_there = "." if start == top else f"./{start.relative_to(top).as_posix()}"
        notes += [] if production else ["The workflow installs requirements.txt: list dbt-dex and your adapter there."]
        install = _dbt_requirements(project) if production else ["-r", "requirements.txt"]
        launch = exporting.Launch(folder_there, program, flags, target if production else None)
        text = exporting.github(jobs, launch, install, _secrets(project, target))
    data = {"format": format, "target": target, "production": production, "jobs": list(jobs), "text": text}
    return Report(data, warnings=notes)


def _is_production(project: Project, target: str) -> bool:
    """As the guard judges it, where the target could be loaded."""
    if target != project.target:
        return bool(project.policy.why_production(target))
    building = replace(project.gate.invocation, read_only=False)
    findings = project.session.plugins.findings("dex_before_invoke", invocation=building)
    return any(finding.code == "production_target" for finding in findings)


def _dbt_requirements(project: Project) -> list[str]:
    """The versions that are in use here."""
    names = ("dbt-core", f"dbt-{project.database.type}")
    return [next((f"{name}=={found.version}" for found in distributions(name=name)), name) for name in names]


def _secrets(project: Project, target: str) -> list[str]:
    """The environment variables that the target needs. One with a default is left out: an unset secret is empty."""
    profiles = load_yaml_mapping((project.session.profiles_dir / "profiles.yml").read_bytes(), "profiles.yml")
    output = profiles[project.profile_name]["outputs"].get(target)
    return sorted(set(re.findall(r"""env_var\(\s*\\?['"](\w+)\\?['"]\s*\)""", repr(output), re.ASCII)))
