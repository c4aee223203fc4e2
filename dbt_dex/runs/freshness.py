"""When each relation was last built in full, and from what code. It is kept apart from the history, which is pruned."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Node
from dbt_dex.files import shapes, state

if TYPE_CHECKING:
    from dbt_dex.engine.project import Invocation, Project

BUILT = ("model", "seed", "snapshot", "function")
# With these, what is built is not what a job would build. A retry may repeat any of them.
_PARTIAL = ("empty", "sample", "event_time_start", "event_time_end", "defer")
_SHAPE = {"nodes": {str: {"at": shapes.moment, "code": str}}}


class Fingerprints:
    """A node's fingerprint covers its code and its parents' fingerprints, so an edit shows in all that follows it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        macros = sorted((key, macro.code) for key, macro in project.macros.items())
        variables = [project.vars, project.cli_vars, project.env_vars]
        self._shared = _digest([macros, variables])
        self._inlined: dict[str, str] = {}

    def of(self, node: Node, stored: Callable[[str], str | None]) -> str:
        """`stored` gives the fingerprint of a parent that has a relation."""
        parents = [
            self._of_parent(parent, stored) for parent in sorted(self._project.parents(node), key=lambda p: p.id)
        ]
        return _digest([self._shared, node.checksum, node.written_config, str(node.relation), parents])

    def _of_parent(self, parent: Node, stored: Callable[[str], str | None]) -> str | None:
        if parent.materialized == "ephemeral":
            if parent.id not in self._inlined:
                self._inlined[parent.id] = self.of(parent, stored)
            return self._inlined[parent.id]
        return stored(parent.id) if parent.kind in BUILT else str(parent.relation)


def last_builds(project: Project) -> dict[str, dict[str, Any]]:
    """By node id: `at`, the start of the run that built it, and `code`, its fingerprint."""
    with suppress(FileNotFoundError, DexError):  # What is not known to be fresh is built again.
        return dict(state.load(_file(project), _SHAPE)["nodes"])
    return {}


def remember(invocation: Invocation, started_at: str) -> None:
    """Note what a run built. What it touched and did not finish, or what failed a test, is no longer fresh."""
    project = invocation.project
    if not project or not invocation.selected:
        return
    fingerprints = Fingerprints(project)
    whole = (
        not project.only_read and invocation.command not in ("clone", "retry") and not any(map(project.flag, _PARTIAL))
    )
    passed = {result.node.id for result in invocation.results if result.status in ("success", "pass", "warn")}
    with suppress(OSError, DexError), state.lock(project.root, "built"):
        builds = {key: build for key, build in last_builds(project).items() if key in project.nodes}
        for node in invocation.selected:
            builds.pop(node.id, None)
        for result in invocation.results if whole else ():
            if result.node.id in passed and result.node.kind in BUILT:
                node = project.nodes[result.node.id]
                code = fingerprints.of(node, lambda key: builds.get(key, {}).get("code"))
                builds[node.id] = {"at": started_at, "code": code}
        for test in invocation.selected:
            for key in test.parents if test.kind == "test" and test.id not in passed else ():
                builds.pop(key, None)
        _file(project).unlink(missing_ok=True)  # If the disk is full, nothing must go on looking fresh.
        state.state_dir(project.root, "cache")
        state.save(_file(project), {"nodes": builds})


def _file(project: Project) -> Path:
    place = _digest([project.profile_name, project.target])
    return project.root / ".dex" / "cache" / f"built-{place}.json"


def _digest(value: Any) -> str:
    return sha256(repr(_ordered(value)).encode()).hexdigest()[:16]


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted((str(key), _ordered(inner)) for key, inner in value.items())
    return [_ordered(inner) for inner in value] if isinstance(value, list) else value
