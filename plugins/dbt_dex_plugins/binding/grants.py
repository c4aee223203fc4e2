"""Checks the `grants` of changed nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node
from dbt_dex_plugins.binding.wording import setting, some_nodes, unchecked_for

if TYPE_CHECKING:
    from dbt_dex import Change, Project

_GRANTED = ("model", "seed", "snapshot")


def check_grants(project: Project, change: Change, nodes: Sequence[Node]) -> Iterator[Finding]:
    unchecked: dict[str, list[Node]] = {}
    built = [node for node in nodes if node.kind in _GRANTED and node.relation and node.config.get("grants")]
    known = (
        {pair for node in change.before.nodes.values() for pair in _granted(node)} if built and change.before else ()
    )
    for node in built:
        for privilege, grantee in _granted(node):
            found = project.grants.check(privilege, grantee)
            if found and (problem := found.problem):
                message = f"The `grants` of the {node.label} will fail: {problem.message}."
                where = setting(project, node, problem.name, "grants")
                yield Finding(problem.code, "error", message, problem.fix, **where)
                break
            if found and (privilege, grantee) not in known:
                unchecked.setdefault(found.unchecked or "", []).append(node)
    for reason, each in unchecked.items():
        yield unchecked_for(
            "grants", f"A new grant on {some_nodes(each)}", reason, each, setting(project, each[0], "grants")
        )


def _granted(node: Node) -> list[tuple[str, str]]:
    grants = (node.config.get("grants") if node.kind in _GRANTED else None) or {}
    listed = {str(key).lstrip("+"): given if isinstance(given, list) else [given] for key, given in grants.items()}
    return [(privilege, str(grantee)) for privilege, grantees in listed.items() for grantee in grantees if grantee]
