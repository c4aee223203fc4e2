"""Refuses a dev target that disagrees with the config or that dbt could not build in. It scans nothing."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_dex import Config, Finding, QueryError, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Invocation, Project

_PROFILE_KEYS = {
    "project": "database",
    "dev_catalog": "database",
    "dev_database": "database",
    "dev_dataset": "schema",
    "dev_schema": "schema",
}


@hookimpl
def dex_preflight(invocation: Invocation) -> list[Finding]:
    project = invocation.project
    assert project
    if disagreements := list(_disagreements(project, invocation.config)):
        return disagreements
    database, findings = project.database, list[Finding]()
    built = (node.relation for node in invocation.selected if node.kind != "source")
    for namespace in sorted({relation.namespace for relation in built if relation}, key=str):
        try:
            fault = database.warehouse.why_unwritable(database, namespace)
        except QueryError as error:
            invocation.warnings.append(f"Could not check that {namespace} is writable: {str(error).splitlines()[0]}")
            break
        if fault and fault[1] not in (finding.data["sql"] for finding in findings):
            message, fix = f"dbt cannot build in {namespace}: {fault[0]}.", f"Have an administrator run: {fault[1]}"
            findings.append(Finding("dev_target_unwritable", "error", message, fix, data={"sql": fault[1]}))
    return findings


def _disagreements(project: Project, config: Config) -> Iterator[Finding]:
    if config.dbt_target not in (None, project.target):
        return
    kind, profile = project.database.type, project.database.profile
    pairs = [("connector", config.connector, kind)] if config.connector else []
    pinned = getattr(config, kind, None)
    for key, expected in pinned.model_dump(exclude_none=True).items() if pinned else ():
        # ClickHouse's databases are dbt's schemas.
        actual = profile.get(_PROFILE_KEYS.get(key, key)) or (profile.get("schema") if key == "dev_database" else None)
        same_file = key == "path" and (project.root / expected).resolve() == Path(str(actual)).resolve()
        pairs += [] if same_file else [(f"{kind}.{key}", expected, str(actual))]
    for key, expected, actual in pairs:
        if expected.lower() != actual.lower():
            message = f".dex/config.yml has `{key}: {expected}`, but profiles.yml has `{actual}` for this target."
            yield Finding("config_mismatch", "error", message, "Edit one to match the other.", ".dex/config.yml")
