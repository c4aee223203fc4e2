"""Checks the hooks and SQL headers that a change adds, edits or may break."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from dbt_dex import Column, Finding, Node, QueryError
from dbt_dex_plugins.binding.wording import setting, some_nodes, unchecked_for

if TYPE_CHECKING:
    from dbt_dex import Change, Project
    from dbt_dex.engine.binding.hooks import Obstacle


def check_hooks(project: Project, change: Change, changed: set[str]) -> Iterator[Finding]:
    unchecked: dict[tuple[str, str], list[Node]] = {}
    hooked = [node for node in change.affected if node.kind == "operation" or node.hooks]
    built = [node for node in change.affected if node.has_columns and node.relation and node.kind != "source"]
    new = {node for node in built if change.before and not change.earlier(node)}
    had = {node: old for node in built if (old := change.columns_before(node)) and old != project.columns(node)}
    for node in dict.fromkeys([*hooked, *project.hooks.naming(had)]):
        if node.id in changed and (problem := project.hooks.refusal(node)):
            message = f"A hook of the {node.label} will not run: {problem.message.rstrip('.')}."
            yield Finding(problem.code, "error", message, problem.fix, **setting(project, node, problem.name, "hook"))
            continue
        if node.has_columns and project.bind(node).problem:
            continue
        for each in project.hooks.obstacles(node, had, new):
            if problem := each.problem:
                owner = "" if node.kind == "operation" else f" of the {node.label}"
                hook = f"An `{each.hook.kind}` hook" if node.kind == "operation" else f"A {each.hook.kind}"
                message = f"{hook}{owner} will fail: {problem.message.rstrip('.!')}."
                column = problem.name if problem.code.endswith("_column") else None
                where = setting(project, node, each.hook.code.strip().partition("\n")[0], problem.name, "hook")
                yield Finding(problem.code, "error", message, problem.fix, column=column, **where)
            elif _is_touched(project, change, node, each, had):
                unchecked.setdefault((each.hook.kind, each.unchecked or ""), []).append(node)
    for (kind, reason), nodes in unchecked.items():
        subject = f"An `{kind}` hook" if kind.startswith("on-run") else f"A {kind} of {some_nodes(nodes)}"
        yield unchecked_for("hooks", subject, reason, nodes, setting(project, nodes[0], kind, kind.replace("-", "_")))


def check_headers(project: Project, change: Change) -> Iterator[Finding]:
    def is_new(node: Node) -> bool:
        header, earlier = node.config.get("sql_header"), change.earlier(node)
        known = earlier and earlier.config.get("sql_header") == header
        return bool(str(header or "").strip()) and not known and (bool(change.before) or node.id in change.edited)

    sent = (node for node in change.changed if node.kind in ("model", "snapshot", "test"))
    nodes = []
    for node in (node for node in sent if node.materialized != "ephemeral" and is_new(node)):
        if not (header := project.binder.steps.surroundings.header(node)):
            nodes.append(node)
            continue
        try:
            project.database.describe(f"{node.config['sql_header']}\nselect 1 as one")
            project.database.describe(header.trial)
        except QueryError as error:
            if not project.database.why_unreachable():
                message = f"The `sql_header` of the {node.label} will fail: {str(error).splitlines()[0]}"
                yield Finding("bind_failed", "error", message, **setting(project, node, "sql_header"))
    if nodes:
        subject, reason = f"The `sql_header` of {some_nodes(nodes)}", "only running it shows whether it works"
        yield unchecked_for("hooks", subject, reason, nodes, setting(project, nodes[0], "sql_header"))


def _is_touched(project: Project, change: Change, node: Node, obstacle: Obstacle, reshaped: Iterable[Node]) -> bool:
    """Whether the change adds or edits a hook, or takes a column that it names. Any other has been run before."""
    earlier = change.earlier(node)
    if not change.before:
        return node.id in change.edited
    # An on-run hook's id is its position in a list.
    peers = [each for each in change.before.nodes.values() if each.kind == node.kind == "operation"]
    known = (change.before.hooks.fingerprints(each).values() for each in peers or filter(None, [earlier]))
    if not any(project.hooks.fingerprints(node)[obstacle.hook] in prints for prints in known):
        return True
    if earlier and earlier.materialized != node.materialized:
        return True
    words = set(re.findall(r"\w+", (obstacle.sql or obstacle.hook.code).lower()))
    relations = [each for each in (node, *project.parents(node)) if each.has_columns and each in change.affected]
    relations += [each for each in reshaped if each.place.name.lower() in words]
    differences = (Column.changes(change.columns_before(each) or (), project.columns(each) or ()) for each in relations)
    return any(column.name.lower() in words for found in differences for column in (*found.removed, *found.retyped))
