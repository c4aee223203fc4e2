"""Stands between dbt and the warehouse: every statement is read and judged before it is sent."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from dbt_common.events.contextvars import get_node_info
from dbt_common.exceptions import DbtRuntimeError

from dbt_dex.base.errors import DexError, QueryError, Unreachable
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Node
from dbt_dex.engine.cost.meter import Exhausted, Running
from dbt_dex.engine.cost.spending import Spending
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.patches import declared
from dbt_dex.engine.patches.patch import Patch
from dbt_dex.engine.warehouse.consequences import Consequences, Reach
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.engine.warehouse.logins import Logins
from dbt_dex.engine.warehouse.names import NameResolver
from dbt_dex.plugin_host.manager import Plugins
from dbt_dex.sql.effects import Effects, Level, Write, read_effects
from dbt_dex.warehouses.writes import Target


@dataclass(frozen=True)
class Statement:
    sql: str
    node: Node | None
    writes: list[Target]
    """Every place that it may change, named or reached. A bare name gives one for each schema that it could mean."""
    opaque: list[str]
    """The parts whose effect cannot be read, such as `call`."""
    files: list[str] = field(default_factory=list)
    """The files and storage paths that it writes, as it spells them."""


class Refused(DbtRuntimeError):  # type: ignore[misc]
    """Raised through dbt, which shows it as the node's error."""

    def __init__(self, findings: list[Finding], message: str | None = None) -> None:
        self.findings = [finding for finding in findings if finding.severity == "error"]
        super().__init__(f"dbt-dex refused: {message or self.findings[0].message}")


class Guarded(Protocol):
    """What the gate reads of an `Invocation`. It hands the whole of it to the plugins."""

    command: str
    read_only: bool

    @property
    def project(self) -> ProjectGraph | None: ...


Command = TypeVar("Command", bound=Guarded)


class Gate(Generic[Command]):
    def __init__(self, invocation: Command, plugins: Plugins, ready: Callable[[], None] = lambda: None) -> None:
        self.invocation, self.plugins = invocation, plugins
        self.findings: list[Finding] = []
        self.database: DbtDatabase | None = None
        self.closed: Finding | None = None
        """Once set, nothing more is sent."""
        self._ready = ready
        self._lock = threading.RLock()
        self._spending: Spending | None = None
        self._logins: Logins | None = None
        self._will_log_out = False

    def install(self, adapter: Any) -> DbtDatabase:
        if self.database and self.database.adapter is adapter:
            return self.database
        database = DbtDatabase(adapter, self.plugins)
        self.names = NameResolver(database.warehouse, database.profile)
        self._consequences = Consequences(database, self.names)
        connections = adapter.connections
        judging = partial(self._judging_sql, database=database)
        for patch in declared.SENDING_SQL:
            patch.install(judging, connections)
        declared.SQL_FOR_TESTS.install(judging, adapter)
        for patch in (*declared.API_WRITES, *declared.OPAQUE_WRITES):
            patch.install(partial(self._judging_call, database, patch), adapter)
        declared.CANCEL.install(database.unmetered(judged=False), connections)
        declared.RELEASE.install(self._ending_work, connections)
        overrides = partial(self._login_settings, database)
        self._logins, self._will_log_out = Logins(database, overrides, self._log_out_at_exit), False
        self.database = database  # Last, so that an adapter that is only half guarded is never taken for guarded.
        return database

    def _login_settings(self, database: DbtDatabase) -> dict[str, Any]:
        warehouse, project = database.warehouse, self.invocation.project
        if self.invocation.read_only:
            return warehouse.read_only_profile(database.profile)
        return warehouse.profile_beside_dbt_2(database.profile) if project and project.session.dbt_2 else {}

    def _log_out_at_exit(self) -> bool:
        if self._logins and self.invocation.project and not self._will_log_out:
            self._will_log_out = True
            self.invocation.project.session.at_exit.callback(self._logins.close)
        return self._will_log_out

    def _ending_work(self, release: Callable[[], None]) -> Callable[[], None]:
        def released() -> None:
            if self.database:
                self.database.thread.begun = self.database.thread.written = None
            release()

        return released

    @property
    def spending(self) -> Spending:
        """Made when first needed: a command that only binds SQL has no use for a budget."""
        with self._lock:
            if self._spending is None:
                assert self.invocation.project
                self._log_out_at_exit()  # First, since settling may ask the warehouse.
                self._spending = Spending(self.invocation.project, self.report)
                self.invocation.project.session.at_exit.callback(self._spending.settle)
            return self._spending

    def settle(self) -> dict[str, Any] | None:
        """Record the final spend, and return the report's `cost`."""
        if self._spending:
            self._spending.settle()
        return self._spending.cost if self._spending else None

    def spend_anew(self) -> None:
        """After `settle`: what is spent from here on is agreed again, from what the session's scope then allows."""
        self._spending = None

    def _judging_sql(self, send: Callable[..., Any], database: DbtDatabase) -> Callable[..., Any]:
        def judged(sql: str, *args: Any, **kwargs: Any) -> Any:
            if getattr(database.thread, "unjudged", False):
                return send(sql, *args, **kwargs)
            read, database.judged_as = database.judged_as or sql, None
            effects = read_effects(str(read), database.warehouse.dialect)
            self._judge(read, effects, follow=True)
            with self._reading(database, effects), self._metered(database, sql, effects) as running:
                result = send(sql, *args, **kwargs)
                if running:
                    running.bytes = database.warehouse.bytes_billed(result)
                return result

        return judged

    def _reading(self, database: DbtDatabase, effects: Effects) -> AbstractContextManager[None]:
        connection = database.adapter.connections.get_thread_connection
        if self.invocation.read_only:
            database.warehouse.before_read_only_statement(connection().handle)
        elif effects.read_only and getattr(database.thread, "own", False) and not connection().transaction_open:
            return database.warehouse.lone_read(connection().handle)
        return nullcontext()

    def _judging_call(self, database: DbtDatabase, patch: Patch, method: Callable[..., Any]) -> Callable[..., Any]:
        name, verb, names = patch.name, declared.API_WRITES.get(patch, ""), (patch.parameters or "").split(", ")[:-1]

        def judged(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | kwargs
            effects = Effects(writes=_api_writes(name, verb, [given.get(key) for key in names if key != "_"]))
            effects.opaque += [] if verb else [declared.OPAQUE_WRITES[patch]]
            self._judge(f"-- adapter.{name}", effects)
            with nullcontext() if verb else self._metered(database, None, effects):
                return method(*args, **kwargs)

        return judged

    @contextmanager
    def _metered(self, database: DbtDatabase, sql: str | None, effects: Effects) -> Iterator[Running | None]:
        free = getattr(database.thread, "free", False) or not self.invocation.project
        # What the adapter and the meter send from here on is part of this statement.
        with database.unmetered(judged=sql is None):
            if free:
                yield None
                return
            try:
                with self._lock:
                    meter = self.spending.meter
                with meter.statement(sql, effects, get_node_info().get("unique_id")) as running:
                    yield running
            except Exhausted as stop:
                self.report(stop.finding)
                raise Refused([stop.finding]) from None
            except DexError as error:
                raise DbtRuntimeError(str(error)) from error

    def report(self, finding: Finding) -> None:
        project = self.invocation.project
        if project and (node := project.nodes.get(finding.node or "")) and not finding.path:
            finding = replace(finding, **project.locate(node))
        if finding not in self.findings:
            self.findings.append(finding)

    def opinions(self, sql: str, node: Node | None, effects: Effects) -> list[Finding]:
        """What the plugins say about a statement that is not sent now, and so is judged by its text alone."""
        return self._opinions(sql, node, self._consequences.named(effects, node.id if node else None))

    def _opinions(self, sql: str, node: Node | None, reach: Reach) -> list[Finding]:
        statement = Statement(sql, node, reach.writes, reach.opaque, reach.files)
        findings = self.plugins.findings("dex_before_statement", statement=statement, invocation=self.invocation)
        only_read = self.invocation.project.only_read if self.invocation.project else ()
        # The guard knows production only by the profile, and a manifest may have named this relation.
        if not has_errors(findings) and (hit := next((w for w in reach.writes if w.relation in only_read), None)):
            message = f"A statement (`{hit.verb}`) would change {hit.relation}, which is production's and is only read."
            fix = "Build that node in dev too, or pass --no-defer."
            findings.append(Finding("protected_schema", "error", message, fix, node=node.id if node else None))
        return findings

    def _judge(self, sql: str, effects: Effects, *, follow: bool = False) -> None:
        self._ready()
        if self.closed and effects.verbs != ["rollback"]:
            raise Refused([self.closed])
        findings = self.judge(sql, effects, get_node_info().get("unique_id"), follow=follow)
        for finding in findings:
            self.report(finding)
        if has_errors(findings):
            raise Refused(findings)

    def judge(self, sql: str, effects: Effects, node_id: str | None, *, follow: bool) -> list[Finding]:
        """What stands against a statement. With `follow`, the catalog is asked what its writes reach."""
        invocation, findings = self.invocation, []
        node = invocation.project.nodes.get(node_id) if invocation.project and node_id else None
        assert self.database
        # Our own reads, those of the catalog among them, reach nothing; and a read-only command sends no write.
        harmless = invocation.read_only or (effects.read_only and getattr(self.database.thread, "own", False))
        if invocation.project and follow and not harmless:
            try:
                findings = self._opinions(sql, node, self._consequences.follow(str(sql), effects, node_id))
            except Unreachable as error:
                raise DbtRuntimeError(str(error)) from None
            except QueryError as error:
                findings = [_unfollowed(error, node)]
        elif invocation.project:
            findings = self.opinions(sql, node, effects)
        inline = bool(node and node.kind == "sql_operation")
        if invocation.read_only and not effects.read_only and (inline or not has_errors(findings)):
            findings = [_read_only(invocation.command, effects, node)]
        return findings

    def may_call_stored_code(self, text: str) -> bool:
        return self._consequences.names_a_routine(text)


def _api_writes(method: str, verb: str, arguments: list[Any]) -> list[Write]:
    """The arguments are relations, or the parts of one relation's name."""
    if method == "grant_access_to":
        dataset = (str(arguments[0].get(part)).lower() for part in ("project", "dataset"))
        return [Write(verb, tuple(dataset), "schema")]
    whole = [(item.database, item.schema, item.identifier) for item in arguments if hasattr(item, "identifier")]
    level: Level = "schema" if method.endswith("_schema") else "relation"
    names = [name[:2] if level == "schema" else name for name in whole or [tuple(arguments)]]
    names = (
        [(*name[:-1], str(name[-1]).partition("$")[0]) for name in names] if verb == "copy" else names
    )  # A partition.
    return [Write(verb, tuple(str(part).lower() for part in name if part), level) for name in names if verb]


def _unfollowed(error: QueryError, node: Node | None) -> Finding:
    cause = " ".join(str(error).split()).rstrip(".")
    message = f"A statement was not sent, since the catalog did not say what it would reach: {cause}."
    fix = "Let the target's role read the system catalog, and run the command again."
    return Finding("plugin_failed", "error", message, fix, node=node.id if node else None)


def _read_only(command: str, effects: Effects, node: Node | None) -> Finding:
    what = next(iter([write.verb for write in effects.writes] + effects.opaque), "commit")
    message = f"`{command}` is read-only, so a statement that may write (`{what}`) was not sent."
    if node and node.kind == "sql_operation":
        return Finding("read_only", "error", message, "Give --inline one select. To write, use a model or a hook.")
    fix = "Move the write into a hook, or run it only when `flags.WHICH` is `run` or `build`."
    return Finding("read_only", "error", message, fix, node.path if node else None, node=node.id if node else None)
