"""Refuses a dev target that disagrees with the config or that dbt could not build in. It scans nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_dex import Config, Finding, QueryError, Relation, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Invocation, Project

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
            if reason := database.why_unreachable():
                fix = "Check the target in profiles.yml, with `dbt-dex doctor`."
                return [Finding("connection_lost", "error", f"Nothing was run: {reason}.", fix)]
            invocation.warnings.append(f"Could not check that {namespace} is writable: {str(error).splitlines()[0]}")
            break
        if fault and fault[1] not in (finding.data["sql"] for finding in findings):
            findings.append(_unwritable(namespace, *fault))
    return findings


@hookimpl
def dex_validate(project: Project, change: Change | None) -> Iterator[Finding]:
    """A change may start to build in a schema that this target cannot create."""
    if not (change and change.before):
        return
    database = project.database
    stored = [(node, node.relation.namespace) for node in change.changed if node.relation and node.kind != "source"]
    moved = [(node, at) for node, at in stored if not ((was := change.earlier(node)) and was.relation == node.relation)]
    earlier = change.before.nodes.values() if moved else ()
    used = {node.relation.namespace for node in earlier if node.relation and node.kind != "source"}
    for node, namespace in moved:
        if namespace in used:
            continue
        used.add(namespace)
        where = project.locate(node, "schema")
        try:
            if fault := database.warehouse.why_unwritable(database, namespace):
                yield replace(_unwritable(namespace, *fault), **where)
        except QueryError as error:
            if not database.why_unreachable():  # Else the binding says so.
                reason = f"{str(error).splitlines()[0].rstrip('.')}."
                yield Finding.unchecked("grants", f"The privilege to build in {namespace}", reason, **where)


def _unwritable(namespace: Relation, reason: str, sql: str) -> Finding:
    message, fix = f"dbt cannot build in {namespace}: {reason}.", f"Have an administrator run: {sql}"
    return Finding("dev_target_unwritable", "error", message, fix, data={"sql": sql})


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
