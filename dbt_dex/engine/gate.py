"""Stands between dbt and the warehouse: every statement is read and judged before it is sent."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_common.events.contextvars import get_node_info
from dbt_common.exceptions import DbtRuntimeError

from dbt_dex.config import Config
from dbt_dex.engine.database import Database
from dbt_dex.engine.names import NameResolver, Target
from dbt_dex.findings import Finding, has_errors
from dbt_dex.nodes import Node, NodeResult
from dbt_dex.plugin_manager import Plugins
from dbt_dex.sql.effects import Effects, Write, read_effects

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project

# Adapter methods that may write through a vendor's API rather than SQL, with the arguments that they write to.
_API_WRITES = {
    "drop_relation": ("drop", "relation"),
    "truncate_relation": ("truncate", "relation"),
    "rename_relation": ("alter", "from_relation", "to_relation"),
    "create_schema": ("create", "relation"),
    "drop_schema": ("drop", "relation"),
    "copy_table": ("copy", "", "destination"),
}
_OPAQUE_METHODS = {
    "submit_python_job": "Python code",
    "upload_file": "a file upload",
    "store_relation": "a DuckDB plugin's write",
}


@dataclass
class Invocation:
    """One dbt command, or the read-only work of one of ours."""

    command: str
    args: list[str]
    read_only: bool
    config: Config
    root: Path
    project: Project | None = None
    """`None` until dbt has parsed the project, and for commands that never do."""
    selected: list[Node] = field(default_factory=list)
    results: list[NodeResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    """For a plugin to keep things between hooks, under its own name."""


@dataclass(frozen=True)
class Statement:
    sql: str
    node: Node | None
    writes: list[Target]
    """Every place that it may change. An unqualified name gives one entry for each schema that it could mean."""
    opaque: list[str]
    """The parts whose effect cannot be read, such as `call`."""


class Refused(DbtRuntimeError):  # type: ignore[misc]
    """Raised through dbt, which shows it as the node's error."""

    def __init__(self, findings: list[Finding], message: str | None = None) -> None:
        self.findings = [finding for finding in findings if finding.severity == "error"]
        super().__init__(f"dbt-dex refused: {message or self.findings[0].message}")


class Gate:
    def __init__(self, invocation: Invocation, plugins: Plugins, ready: Callable[[], None] = lambda: None) -> None:
        self.invocation, self.plugins = invocation, plugins
        self.findings: list[Finding] = []
        self.database: Database | None = None
        self.closed: Finding | None = None
        """Once set, nothing more is sent."""
        self._ready = ready
        self._thread = threading.local()

    def install(self, adapter: Any) -> Database:
        if self.database and self.database.adapter is adapter:
            return self.database
        database = self.database = Database(adapter, self.plugins)
        self.names = NameResolver(database.warehouse, database.profile)
        connections = adapter.connections
        # Some adapters' `execute` never reaches `add_query`; BigQuery has `raw_execute` in its place.
        for name in ("execute", "add_query", "raw_execute"):
            if hasattr(connections, name):
                setattr(connections, name, self._judging_sql(getattr(connections, name), database))
        for name, (verb, *arguments) in _API_WRITES.items():
            if hasattr(adapter, name):
                setattr(adapter, name, self._judging_call(getattr(adapter, name), name, verb, arguments))
        for name in _OPAQUE_METHODS.keys() & dir(adapter):
            setattr(adapter, name, self._judging_call(getattr(adapter, name), name, "", []))
        connections.cancel_open = self.unjudged()(connections.cancel_open)
        if self.invocation.read_only and (overrides := database.warehouse.read_only_profile(database.profile)):
            connections.open = _opening_with(connections.open, overrides)
        return database

    @contextmanager
    def unjudged(self) -> Iterator[None]:
        """Let this thread's statements through: they are already judged, or they cancel others."""
        outer, self._thread.inside = getattr(self._thread, "inside", False), True
        try:
            yield
        finally:
            self._thread.inside = outer

    def _judging_sql(self, send: Callable[..., Any], database: Database) -> Callable[..., Any]:
        def judged(sql: str, *args: Any, **kwargs: Any) -> Any:
            if getattr(self._thread, "inside", False):
                return send(sql, *args, **kwargs)
            self._judge(sql, read_effects(str(sql), database.warehouse.dialect))
            with self.unjudged():
                if self.invocation.read_only:
                    connection = database.adapter.connections.get_thread_connection()
                    database.warehouse.before_read_only_statement(connection.handle)
                return send(sql, *args, **kwargs)

        return judged

    def _judging_call(self, method: Callable[..., Any], name: str, verb: str, names: list[str]) -> Callable[..., Any]:
        def judged(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | kwargs
            effects = Effects(opaque=[] if verb else [_OPAQUE_METHODS[name]])
            for relation in (given[key] for key in names if key in given and key):
                parts = (relation.database, relation.schema, None if "schema" in name else relation.identifier)
                written = tuple(str(part).lower() for part in parts if part)
                effects.writes.append(Write(verb, written, "schema" if "schema" in name else "relation"))
            self._judge(f"-- adapter.{name}", effects)
            return method(*args, **kwargs)

        return judged

    def opinions(self, sql: str, node: Node | None, effects: Effects) -> list[Finding]:
        """What the plugins say about a statement."""
        statement = Statement(sql, node, self.names.targets(effects, node.id if node else None), effects.opaque)
        return self.plugins.findings("dex_before_statement", statement=statement, invocation=self.invocation)

    def _judge(self, sql: str, effects: Effects) -> None:
        self._ready()
        if self.closed and effects.verbs != ["rollback"]:
            raise Refused([self.closed])
        invocation, findings = self.invocation, []
        node_id = get_node_info().get("unique_id")
        node = invocation.project.nodes.get(node_id) if invocation.project and node_id else None
        if invocation.project:
            findings = self.opinions(sql, node, effects)
        if invocation.read_only and not effects.read_only and not has_errors(findings):
            findings = [_read_only(invocation.command, effects, node)]
        self.findings += [finding for finding in findings if finding not in self.findings]
        if has_errors(findings):
            raise Refused(findings)


def _read_only(command: str, effects: Effects, node: Node | None) -> Finding:
    what = next(iter([write.verb for write in effects.writes] + effects.opaque), "commit")
    message = f"`{command}` is read-only, so a statement that may write (`{what}`) was not sent."
    fix = "Move the write into a hook, or run it only when `flags.WHICH` is `run` or `build`."
    return Finding("read_only", "error", message, fix, node.path if node else None, node=node.id if node else None)


def _opening_with(open_connection: Callable[[Any], Any], overrides: dict[str, Any]) -> Callable[[Any], Any]:
    # The profile itself stays as it is: a change there would make dbt parse the whole project again.
    def opening(connection: Any) -> Any:
        credentials = copy.copy(connection.credentials)
        vars(credentials).update(overrides)
        connection._credentials = credentials
        return open_connection(connection)

    return opening
