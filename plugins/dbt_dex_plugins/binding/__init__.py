"""Has the warehouse bind every changed node, with its hooks and grants, and all that could break with it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, did_you_mean, hookimpl
from dbt_dex_plugins.binding.functions import against_stored
from dbt_dex_plugins.binding.grants import check_grants
from dbt_dex_plugins.binding.hooks import check_headers, check_hooks
from dbt_dex_plugins.binding.wording import once_each, setting

if TYPE_CHECKING:
    from dbt_dex import Change, Project
    from dbt_dex.engine.binding.results import Problem

_BOUND = ("model", "seed", "snapshot", "test", "analysis", "function")
_KEEP_IT = "Update it in the same change, or keep the column."


@hookimpl
def dex_validate(project: Project, change: Change | None) -> Iterator[Finding]:
    if change is None:
        return
    unchecked: dict[tuple[str, str], list[Node]] = {}
    for node in _to_bind(project, change):
        if node.kind not in _BOUND:
            continue
        binding = project.bind(node)
        if binding.problem:
            yield _finding(project, change, node, binding.problem)
        elif binding.unchecked and (missing := _newly_missing_source(project, change, node)):
            yield missing
        elif binding.unchecked:
            check = "functions" if node.kind == "function" else "binding"
            unchecked.setdefault((check, binding.unchecked), []).append(node)
        elif node.kind == "function":
            yield from against_stored(project, change, node)
        elif node.materialized == "incremental":
            yield from _microbatch(project, node)
        if node.kind == "test" and node.id in change.edited and not node.parents:
            message = f"The {node.label} names no ref() or source(), so it tests nothing in the project."
            yield Finding("test_reads_nothing", "warning", message, "Select from a model.", **project.locate(node))
    if unchecked:
        yield from _by_lineage(project, change)
    for (check, reason), nodes in unchecked.items():
        others = f", with {len(nodes) - 1} other nodes," if len(nodes) > 1 else ""
        finding = Finding.unchecked(
            check, f"The SQL of the {nodes[0].label}{others}", f"{reason}.", **project.locate(nodes[0])
        )
        finding.data["nodes"] = [node.id for node in nodes]
        yield finding
    for function in project.binder.steps.calls.taken_on_trust:
        if function not in change.changed:
            reason = "it is not built here, so the types of its arguments were not tried."
            yield Finding.unchecked("functions", f"A call of the {function.label}", reason, **project.locate(function))
    yield from _run_only_by_dbt(project, change)
    yield from once_each(change, check_hooks(project, change, {node.id for node in change.changed}))
    yield from check_headers(project, change)
    if project.database.warehouse.applies_grants:
        yield from once_each(change, check_grants(project, change, change.changed))


def _to_bind(project: Project, change: Change) -> list[Node]:
    """A node's signature, `event_time` or partitions can break its readers, with its columns unchanged."""
    nodes = {node.id: node for node in change.affected}
    for node in change.changed:
        earlier = change.earlier(node)
        if node.kind == "function":
            nodes |= {child.id: child for child in project.children(node)}
        elif node.has_columns and earlier and earlier.config.get("event_time") != node.config.get("event_time"):
            readers = project.children(node)
            nodes |= {each.id: each for each in readers if each.config.get("incremental_strategy") == "microbatch"}
        if earlier and node.config.get("require_partition_filter") and earlier.config != node.config:
            nodes |= {each.id: each for each in project.downstream([node])}
    return list(nodes.values())


def _by_lineage(project: Project, change: Change) -> Iterator[Finding]:
    """For the readers that the warehouse could not judge."""
    for reader, owner, column, line in change.lost_columns:
        if not project.bind(owner if reader.kind == "metric" else reader).unchecked:
            continue
        verb = "build" if reader.has_columns else "run"
        message = (
            f"The {reader.label} will not {verb}: it reads `{column}`, which this change removes from `{owner.name}`."
        )
        where = replace(project.locate(reader), line=line) if line else project.locate(reader)
        yield Finding("unknown_column", "error", message, _KEEP_IT, column=column, **where)


def _run_only_by_dbt(project: Project, change: Change) -> Iterator[Finding]:
    paths = {file.path for file in change.files}
    macros = project.macros.values()
    edited = {
        key: macro for key, macro in project.macros.items() if macro.package == project.name and macro.path in paths
    }
    built_in = {
        macro.name for macro in macros if macro.package == "dbt" and re.search("materializations|relations", macro.path)
    }
    earlier = change.before.macros if change.before else {}
    for key, macro in edited.items():
        overrides = {macro.name, macro.name.partition("__")[2]} & built_in or macro.name.startswith("materialization_")
        if overrides and (key not in earlier or earlier[key].code != macro.code):
            reason = "dbt runs it only while it builds a relation. Build one model with it."
            yield Finding.unchecked("binding", f"The macro `{macro.name}`", reason, path=macro.path)


def _finding(project: Project, change: Change, node: Node, problem: Problem) -> Finding:
    message, fix = problem.message, problem.fix
    column = problem.name if problem.code.endswith("_column") else None
    if column and (loss := change.loss_of(column, project.parents(node))):
        filtered = column.lower() == str(loss.config.get("event_time")).lower() and "`event_time`" in message
        reads = "dbt filters each batch by" if filtered else "it reads"
        message = f"{reads} `{column}`, which this change removes from `{loss.name}`"
        kept = (column.name for column in project.columns(loss) or ())
        fix = " ".join(filter(None, [did_you_mean(column, kept), _KEEP_IT]))
    if problem.code == "unknown_macro" and project.ships_macro(problem.name or ""):
        installed = "dbt_dex" in project.packages
        fix = f"Call it as `dbt_dex.{problem.name}`, or copy" if installed else "dbt-dex ships it. Copy"
        fix += f" it into the project: dbt-dex transform macro {problem.name}"
    where = replace(project.locate(node), line=problem.line) if problem.line else project.locate(node)
    # dbt sends neither of these to the warehouse, so the build itself would pass.
    never_run = node.materialized == "ephemeral" and not project.children(node)
    harmless = never_run or (node.kind == "analysis" and node.id not in change.edited)
    verb = "build" if node.has_columns or node.kind == "function" else "run"
    sentence = f"The {node.label} will not {verb}: {message.rstrip('.!')}."
    return Finding(problem.code, "warning" if harmless else "error", sentence, fix, column=column, **where)


def _newly_missing_source(project: Project, change: Change, node: Node) -> Finding | None:
    """A source that dev simply lacks is no fault of a change; one that the change starts to read is."""
    earlier = change.earlier(node)
    if project.database.why_unreachable() or not change.before:
        return None
    for source in project.parents(node):
        newly_read = not earlier or source.id not in earlier.parents or source.id in change.edited
        if source.kind == "source" and source.relation and newly_read and project.columns(source) is None:
            message = f"The {node.label} reads the {source.label}, but {source.relation} is not in the warehouse."
            fix = "Correct the source's schema and identifier, or load the table first."
            return Finding("source_missing", "error", message, fix, **project.locate(node, source.bare_name))
    return None


def _microbatch(project: Project, node: Node) -> Iterator[Finding]:
    if problem := project.binder.batches.config_problem(node):
        message = f"The {node.label} will fail on any batch after its first: {problem.message.rstrip('.!')}."
        yield Finding(problem.code, "error", message, problem.fix, **setting(project, node, problem.name, "microbatch"))
