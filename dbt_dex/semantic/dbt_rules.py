"""Finds semantic layer errors that our parse accepts, but that would stop a later dbt command."""

from collections.abc import Iterator

from dbt_dex.base.findings import Finding
from dbt_dex.engine.semantic_rules import lacks_time_spine, unreported_faults
from dbt_dex.plans.change import Change


def broken_semantic_rules(change: Change) -> Iterator[Finding]:
    project, before = change.after, change.before
    touched = any(file.path.endswith((".yml", ".yaml")) for file in change.files) or change.removed
    if project.has("metric") or not touched:
        return
    if lacks_time_spine(project) and not (before and lacks_time_spine(before)):
        message = "dbt needs a time spine, by day or finer, in a project with semantic models."
        yield Finding("time_spine_missing", "error", message, "`dbt-dex semantic plan` adds one to the same edits.")
    models = {node.name: node for node in project.nodes.values() if node.kind == "semantic_model"}
    known = unreported_faults(before) if before else []
    for name, message in (fault for fault in unreported_faults(project) if fault not in known):
        yield Finding("semantic_invalid", "error", message, **project.locate(models[name]) if name in models else {})
