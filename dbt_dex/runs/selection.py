"""What a job builds: all that carries one of its tags, after those of their dependencies that are not fresh."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from dbt_dex.base.nodes import Node
from dbt_dex.runs.freshness import BUILT, Fingerprints, last_builds
from dbt_dex.runs.schedules import all_jobs, last_time
from dbt_dex.settings.config import Job
from dbt_dex.settings.dbt_args import as_selector

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project


@dataclass(frozen=True)
class Step:
    node: Node
    tagged: bool
    build: bool
    reason: str


def tagged(project: Project, job: Job) -> list[Node]:
    return [node for node in project.nodes.values() if node.kind in (*BUILT, "test") and _tags(node, job)]


def steps(project: Project, job: Job, now: datetime, *, force_refresh: bool) -> list[Step]:
    """Parents first."""
    roots = tagged(project, job)
    own = {node.id for node in roots}
    graph = _ancestry(project, roots, lambda _: True)
    nodes = [project.nodes[key] for key in TopologicalSorter(graph).static_order()]
    why = {node.id: f"tagged {', '.join(_tags(node, job))}" for node in roots}
    if force_refresh:
        why = dict.fromkeys(graph, "--force-refresh") | why
    elif graph.keys() - own:
        why = _why_stale(project, job, nodes, why, now)
    # Nothing is gained by building what only a fresh table reads.
    needed = _ancestry(project, roots, lambda node: node.id in why or node.materialized == "ephemeral")
    listed = [node for node in nodes if node.materialized != "ephemeral"]
    return [
        Step(node, node.id in own, True, why[node.id])
        if node.id in why and node.id in needed
        else Step(node, False, False, "read only through fresh models" if node.id in why else "fresh")
        for node in listed
    ]


def build_args(project: Project, job: Job, planned: Iterable[Step]) -> list[str]:
    roots = tagged(project, job)
    tags = [f"tag:{tag}" for tag in job.tags if any(tag in node.tags for node in roots)]
    # dbt takes a name for a folder's too, and a test or a package's node can share it.
    paths = [tuple(".".join(node.fqn).split(".")) for node in project.nodes.values() if node.kind != "source"]
    folders = {path[:end] for path in paths for end in range(1, len(path))}
    dependencies = [_selector(step.node, folders) for step in planned if step.build and not step.tagged]
    # A test that also reads a model outside the job could find it unbuilt.
    return ["build", "--indirect-selection", "buildable", "--select", *tags, *dependencies]


def _selector(node: Node, folders: set[tuple[str, ...]]) -> str:
    return as_selector(node.fqn, node.path if tuple(".".join(node.fqn).split(".")) in folders else None)


def _tags(node: Node, job: Job) -> list[str]:
    return [tag for tag in job.tags if tag in node.tags]


def _ancestry(project: Project, roots: list[Node], go_past: Callable[[Node], bool]) -> dict[str, list[str]]:
    graph: dict[str, list[str]] = {}
    queue = sorted(roots, key=lambda node: node.id, reverse=True)
    while queue:
        node = queue.pop()
        if node.id not in graph:
            parents = [parent for parent in project.parents(node) if parent.kind in BUILT and go_past(node)]
            graph[node.id] = [parent.id for parent in parents]
            queue += parents
    return graph


def _why_stale(project: Project, job: Job, nodes: list[Node], known: dict[str, str], now: datetime) -> dict[str, str]:
    builds, fingerprints, why = last_builds(project), Fingerprints(project), dict(known)
    others = [node for node in nodes if node.id in builds and node.id not in known and node.kind != "function"]
    missing = {node.id for node in others} - project.database.catalog(others).keys()
    due = [(other, last_time(other, now)) for other in all_jobs(project.session.config).values() if other.active]
    own_time = last_time(job, now)
    expected: dict[str, str] = {}
    inputs: dict[str, set[str]] = {}

    def built_at(key: str) -> datetime:
        return datetime.fromisoformat(builds[key]["at"])

    def reason(node: Node) -> str | None:
        if node.id not in builds:
            return "no good build is on record"
        if node.id in missing:
            return "missing from the warehouse"
        if builds[node.id]["code"] != expected[node.id]:
            return "its code, or code that it depends on, changed"
        times = [time for other, time in due if _tags(node, other)]
        # Some warehouses drop a view when what it reads is rebuilt.
        follows_parents = not times or "view" in (node.materialized or "")
        if follows_parents and any(key in why or built_at(key) > built_at(node.id) for key in inputs[node.id]):
            return "a parent is newer"
        # dbt has no checksum of the content of a large seed.
        holds_only_code = node.kind in ("seed", "function") and node.manifest_entry["checksum"]["name"] != "path"
        if not holds_only_code and built_at(node.id) < max(times, default=own_time):
            return "not built since it was last due"
        return None

    for node in nodes:
        parents = [parent for parent in project.parents(node) if parent.kind in BUILT]
        inputs[node.id] = {key for p in parents for key in (inputs[p.id] if p.materialized == "ephemeral" else [p.id])}
        if node.kind == "test" or node.materialized == "ephemeral":
            continue
        expected[node.id] = fingerprints.of(node, expected.get)
        if node.id not in why and (stale := reason(node)):
            why[node.id] = stale
    return why
