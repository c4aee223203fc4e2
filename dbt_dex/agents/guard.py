"""The plugin that limits a coding agent to what a person allowed. It does nothing in a person's own commands."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from dbt_dex.base.findings import Finding
from dbt_dex.plugin_host.manager import hookimpl
from dbt_dex.settings.allowance import Allowance

if TYPE_CHECKING:
    from dbt_dex.engine.gate import Statement
    from dbt_dex.engine.project import Invocation, Project
    from dbt_dex.plans.change import Change

# dbt's own materializations send these, and they change no data.
_HARMLESS = ("vacuum", "analyze", "analyse", "declare", "checkpoint")
_DATA_FILES = (".csv", ".tsv", ".parquet", ".json", ".jsonl", ".ndjson", ".xlsx", ".gz")
_FENCING = threading.Lock()


@hookimpl
def dex_validate(change: Change | None) -> list[Finding]:
    if not (change and change.before and Allowance.current()):
        return []
    from dbt_dex.plans import loosenings

    return [*loosenings.of_flags(change.before, change.after, change.changed), *loosenings.of_writes(change)]


@hookimpl
def dex_diff(change: Change | None, data: dict[str, object]) -> None:
    """Notes what `undo` must know, since that never loads dbt."""
    if change and change.before and Allowance.current():
        from dbt_dex.plans.loosenings import declared_flags

        if added := declared_flags(change.after) - declared_flags(change.before):
            data["flags_personal_data"] = sorted(f"{relation}.{column}" for relation, column in added)


@hookimpl
def dex_start(invocation: Invocation) -> None:
    allowance = Allowance.current()
    if allowance and not allowance.unchecked and invocation.project:
        from dbt_dex.agents.builds import BuildWatch

        invocation.state["agents.watch"] = BuildWatch(invocation.project, invocation.selected)


@hookimpl
def dex_before_statement(statement: Statement, invocation: Invocation) -> list[Finding]:
    allowance, project = Allowance.current(), invocation.project
    if not (allowance and project):
        return []
    from dbt_dex.plans.person_only_edits import for_a_person

    known = invocation.state.setdefault("agents", {"fenced": WeakSet()})
    if "production" not in known:
        known["production"] = _on_production(project)
    if known["production"]:
        fix = "Ask a person to start `dbt-dex mcp` with a dev --target."
        return [for_a_person(f"use the target `{project.target}`, which is production", fix=fix)]
    if allowance.unchecked:
        return []
    if not invocation.read_only and (what := _unchecked(statement, project)):
        fix = "Leave this node out, or ask a person to build it or to start `dbt-dex mcp` with --allow-unchecked."
        path = statement.node.path if statement.node else None
        return [for_a_person(f"run what the guard cannot check ({what})", path, fix)]
    if project.database.type == "duckdb":
        _fence_files(project, allowance, known["fenced"])
    watch = invocation.state.get("agents.watch")
    return [objection] if watch and (objection := watch.objection(statement)) else []


def _on_production(project: Project) -> bool:
    return bool(project.policy.why_production(project.target) or project.production_twin())


def _unchecked(statement: Statement, project: Project) -> str | None:
    """Code that cannot be read, or a change to something that is no relation, such as a file or a role."""
    from dbt_dex.sql.effects import read_effects

    effects = read_effects(str(statement.sql), project.database.warehouse.dialect)
    nameless = [write.verb for write in effects.writes if not write.name] + (["attach"] if effects.attached else [])
    return next((what for what in (*statement.opaque, *nameless) if what not in _HARMLESS), None)


def _fence_files(project: Project, allowance: Allowance, fenced: WeakSet[Any]) -> None:
    """Limit the folders that DuckDB may read. Once that is set, no statement can undo it."""
    from dbt_dex.engine.supply.production import Production

    database, session = project.database, project.session
    handle = database.handle()
    with _FENCING:
        if handle in fenced:
            return
        cursor = handle.cursor()
        if cursor.execute("select current_setting('enable_external_access')").fetchone()[0]:
            if production := Production.of(project):
                production.reach()  # No file can be attached afterwards.
            visible = [path for path in project.root.iterdir() if not (path.name.startswith(".") or path.is_symlink())]
            # dbt's log and compiled SQL hold whatever a person's builds read.
            private = [session.profiles_dir, project.root / "logs", project.root / "target"]
            folders = [path for path in visible if path.is_dir() and not any(p.is_relative_to(path) for p in private)]
            settings: dict[str, list[Path | str]] = {
                "allowed_directories": [*folders, session.scratch, *allowance.folders],
                "allowed_paths": [path for path in visible if path.suffix.lower() in _DATA_FILES],
            }
            for name, paths in settings.items():
                cursor.execute(f"set {name} = [{', '.join(database.literal(str(path)) for path in paths)}]")
            cursor.execute("set enable_external_access = false")
        fenced.add(handle)
