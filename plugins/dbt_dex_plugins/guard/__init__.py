"""Keeps dbt off production, out of protected schemas and away from sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import yaml

from dbt_dex import Finding, Node, QueryError, hookimpl
from dbt_dex_plugins.guard.boundaries import Boundaries

if TYPE_CHECKING:
    from dbt_dex import Change, Invocation, Project, Statement
    from dbt_dex.settings.policy import Policy


def _boundaries(invocation: Invocation) -> Boundaries:
    assert invocation.project
    cached: Boundaries | None = invocation.state.get("guard")
    if cached is None or cached.project is not invocation.project:
        cached = invocation.state["guard"] = Boundaries(invocation.project)
    return cached


@hookimpl
def dex_before_invoke(invocation: Invocation) -> list[Finding]:
    boundaries = _boundaries(invocation) if not invocation.read_only else None
    if boundaries and (refusal := boundaries.refuse_target()):
        return [refusal]
    if invocation.project and (invalid := list(_invalid_limits(invocation.project.policy))):
        return invalid
    # On production `test` only reads, and is capped all the same.
    policy = invocation.project.policy if invocation.project and (boundaries or invocation.command == "test") else None
    if policy and (count := policy.too_many(invocation.selected)):
        message = f"{count:,} nodes are selected, and `dex_max_nodes` is {policy.limits['max_nodes']:,.0f}."
        return [Finding("too_many_nodes", "error", message, "Narrow --select.")]
    return list(filter(None, map(boundaries.refuse_node, invocation.selected))) if boundaries else []


@hookimpl
def dex_before_statement(statement: Statement, invocation: Invocation) -> list[Finding]:
    node, project = statement.node, invocation.project
    if not (statement.writes or statement.files or statement.opaque):
        return []
    where = project.locate(node) if node and project else {}
    origin, boundaries = f"the {node.label}" if node else f"`{invocation.command}`", _boundaries(invocation)
    for write in statement.writes:
        said = f"`{write.via.verb}` of {write.via.relation}" if write.via else f"`{write.verb}`"
        if finding := boundaries.refuse_write(f"A statement of {origin} ({said}) would change", write, node):
            return [replace(finding, **where)]
    for path in statement.files:
        if finding := boundaries.refuse_file(f"A statement of {origin} would write to", path):
            return [replace(finding, **where)]
    if statement.opaque and not invocation.read_only:
        reason = "its effect cannot be read, so only the warehouse's grants limit it"
        return [Finding.unchecked("guard", f"What {origin} runs ({statement.opaque[0]})", reason, **where)]
    return []


@hookimpl
def dex_after_invoke(invocation: Invocation) -> None:
    loaded = [each.node for each in invocation.results if each.node.kind == "seed" and each.status == "success"]
    if loaded and invocation.project and not invocation.stopped:
        with suppress(QueryError):  # The seed's file may still show whose the table is.
            _boundaries(invocation).seeds.remember(loaded)


@hookimpl
def dex_validate(project: Project, nodes: Sequence[Node], change: Change | None) -> Iterator[Finding]:
    if change is None:
        return
    boundaries = Boundaries(project)
    yield from _invalid_limits(project.own_policy)
    # Planning on production is allowed, and there every node is in production.
    if not boundaries.refuse_target():
        yield from filter(None, map(boundaries.refuse_node, nodes))
    for loosening, path in _loosenings(project, change):
        fix = "A person should agree to this, with --confirm."
        yield Finding("guard_loosened", "warning", f"This change loosens a guard: {loosening}.", fix, path)


def _invalid_limits(policy: Policy) -> Iterator[Finding]:
    for name in policy.invalid:
        yield Finding(
            "invalid_limit",
            "error",
            f"`{name}` must be a number above 0.",
            "For no cap, remove the var.",
            "dbt_project.yml",
        )


def _loosenings(project: Project, change: Change) -> Iterator[tuple[str, str]]:
    earlier = change.before.own_policy if change.before else None
    yield from ((loosening, "dbt_project.yml") for loosening in project.own_policy.loosened_since(earlier))
    if change.before and "dbt_dex" in change.before.packages:
        if "dbt_dex" not in project.packages:
            yield "the dbt_dex package is removed", "packages.yml"
        elif "guard_connection" in change.before.read("dbt_project.yml") and "guard_connection" not in project.read(
            "dbt_project.yml"
        ):
            yield "the guard is taken out of `query-comment`", "dbt_project.yml"
    for file in change.files:
        if file.kind == "profiles_yml" and file.before:
            try:
                old, new = (
                    project.production_targets(yaml.safe_load(text or "{}")) for text in (file.before, file.after)
                )
            except yaml.YAMLError:
                continue  # The earlier file was unreadable, so it protected nothing.
            for target in old:
                if target.destination not in [kept.destination for kept in new]:
                    yield f"the production target `{target.name}` is removed, renamed or moved", file.path
