"""Runs one dbt command in this process, with the plugins' hooks around it and the gate under it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from traceback import walk_tb
from typing import Any

from dbt import selected_resources
from dbt.adapters.factory import FACTORY
from dbt.cli.exceptions import DbtUsageException
from dbt.cli.main import dbtRunner

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import CANCELED, Finding, has_errors
from dbt_dex.base.nodes import Column, Node, NodeResult
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.cost.estimates import estimate_nodes
from dbt_dex.engine.dbt_errors import dbt_message, parse_error
from dbt_dex.engine.gate import Gate, Refused
from dbt_dex.engine.parsing.parser import SAVED_PARSE, cannot_load
from dbt_dex.engine.patches import declared, warm
from dbt_dex.engine.patches.shortcuts import walking_once
from dbt_dex.engine.production_tests import read_only_on_production
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.session import Session
from dbt_dex.engine.supply.deferral import Deferral, defer_missing
from dbt_dex.settings.dbt_args import SCANNING

PRICED = ("model", "snapshot", "test", "unit_test", "source", "sql_operation")
Deferring = Callable[[Project, Invocation], Deferral | None]


@dataclass
class Outcome:
    exit_code: int = 0
    findings: list[Finding] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    """Why dbt could not run at all."""
    note: str = ""
    """How far it had come when it was canceled."""
    cost: dict[str, Any] | None = None


class Run:
    def __init__(self, session: Session, invocation: Invocation, defer: Deferring | None = None) -> None:
        self.session, self.invocation = session, invocation
        self._defer = defer or defer_missing
        self._deferral: Deferral | None = None
        self.gate = Gate(invocation, session.plugins, ready=self._ready)
        self._outcome = Outcome(data=invocation.data)
        self._started = False
        self.admitted = False
        """Whether the guards and the cost handshake have let the command start."""
        self._cancellation, self._executing = cancelling.current(), False

    def execute(self, args: list[str]) -> Outcome:
        """A cancel is for the caller to ask about. The outcome then says only what it cost."""
        cancellation = self._cancellation
        with cancellation.catching(), swapped(self, "_executing", True):
            cancelling.check()
            self._invoke(args)
        finished = not cancellation.requested
        with cancellation.catching():
            self._after()
        if finished and cancellation.requested:
            self._outcome.note = "dbt had finished, but the checks that follow it had not."
        with self._connection():
            self._outcome.cost = self.gate.settle()
        return self._outcome

    def _invoke(self, args: list[str]) -> None:
        outcome = self._outcome
        with chdir(Path.cwd()), walking_once(), read_only_on_production(self.session, self.invocation):
            result = dbtRunner(callbacks=[self._on_event]).invoke(args)
        if (database := self.gate.database) and (folder := getattr(database.adapter.config, "project_target_path", "")):
            warm.need(self.session.root, database.type, dbt_parse=Path(folder, SAVED_PARSE).absolute())
        error = result.exception
        if error and "dbt-dex refused" in str(error):
            # The package's guard can stop dbt while it parses. Ours then says the same thing as a finding.
            with suppress(Refused):
                self._before(guards_only=True)
        outcome.exit_code = 0 if result.success else 2 if error else 1
        if isinstance(error, KeyboardInterrupt):
            self._cancellation.request()
        elif isinstance(error, Refused) or (error and has_errors(self.gate.findings + outcome.findings)):
            outcome.exit_code = 1
        elif error and _while_parsing(error):
            outcome.error = self._redact(str(cannot_load(parse_error(error, self.session.root, []))), None)
        elif error:
            usage = " Try `dbt-dex --help`." if isinstance(error, DbtUsageException) else ""
            outcome.error = self._redact(dbt_message(error), "" if self._started else None) + usage
        if isinstance(result.result, list):
            outcome.data["listed"] = result.result
        # Hooks and macros have no event of their own that carries a result.
        self.invocation.results = self._results(getattr(result.result, "results", None)) or self.invocation.results
        outcome.findings += self.gate.findings

    def _ready(self) -> None:
        """Before each statement, on whichever thread."""
        if self._executing and self._cancellation.requested:
            self.gate.closed = CANCELED
        self._before()

    def _on_event(self, event: Any) -> None:
        if not self._executing:
            return  # dbt keeps its callbacks, and what follows may be on another connection.
        for adapter in list(FACTORY.adapters.values()):
            self.gate.install(adapter)
        name = event.info.name
        # These are the points at which an exception ends the command cleanly, before any schema is made.
        if name in ("ConcurrencyLine", "NothingToDo"):
            self._before(selected_resources.SELECTED_RESOURCES if name == "ConcurrencyLine" else ())
        elif name == "FoundStats" and self._which() == "run-operation":
            self._before()
        elif name == "EndRunResult" and self._deferral:
            self._deferral.end()  # dbt writes its manifest next.
        elif name == "NodeFinished" and (project := self.invocation.project):
            node, result = project.nodes.get(event.data.node_info.unique_id), event.data.run_result
            if node:
                message = self._redact(result.message, node.code)
                self.invocation.results.append(NodeResult(node, result.status, message, None, result.execution_time))

    def _which(self) -> str:
        return str(self.gate.database.adapter.config.args.which) if self.gate.database else ""

    def _before(self, selected: Iterable[str] | None = None, *, guards_only: bool = False) -> None:
        """Guard, validate and agree on cost, once. The gate calls this too, so that no statement can come first."""
        database = self.gate.database
        manifest = database.adapter.get_macro_resolver() if database else None
        if self._started or not database or not hasattr(manifest, "nodes"):
            return
        self._started = True
        invocation, outcome = self.invocation, self._outcome
        project = invocation.project = Project(self.session, self.gate, database.adapter.config, manifest)
        invocation.selected = [project.nodes[key] for key in sorted(selected or ()) if key in project.nodes]
        _announce(project)
        stop: Finding | None = Finding("plugin_failed", "error", "The guards did not finish.")
        try:
            with self._cancellation.catching(), self._connection():
                cancelling.check()
                outcome.findings += self.session.plugins.findings("dex_before_invoke", invocation=invocation)
                if not (guards_only or has_errors(outcome.findings)) and (selected is None or invocation.selected):
                    self._prepare(project)
            stop = next((f for f in outcome.findings if f.severity == "error" or f.code == "cost_unconfirmed"), None)
        except DexError as error:
            outcome.error = str(error)
        finally:
            stop = self.gate.closed = CANCELED if self._cancellation.requested else stop
        if stop:
            raise Refused([replace(stop, severity="error")], "nothing was run, for the reasons below.")
        self.admitted = True

    def _prepare(self, project: Project) -> None:
        invocation, plugins, findings = self.invocation, self.session.plugins, self._outcome.findings
        spending, self._deferral = self.gate.spending, self._defer(project, invocation)
        _announce(project)  # Moving a node renews the graph.
        if not invocation.read_only:
            findings += plugins.findings("dex_validate", project=project, nodes=invocation.selected, change=None)
            findings += [] if has_errors(findings) else plugins.findings("dex_preflight", invocation=invocation)
        priced = [node for node in invocation.selected if node.kind in PRICED and node.materialized != "ephemeral"]
        scans = invocation.command in SCANNING and (priced or not invocation.selected)
        if scans and not has_errors(findings):
            with swapped(project, "may_scan", False):
                if objection := spending.authorize(lambda: estimate_nodes(project, priced, project.runnable_sql)):
                    findings.append(objection)
                    return
        if not invocation.read_only and not has_errors(findings):
            invocation.columns_before = self._catalog([node for node in invocation.selected if _is_built(node)]) or {}
            findings += plugins.findings("dex_start", invocation=invocation)

    def _after(self) -> None:
        invocation, outcome, before = self.invocation, self._outcome, self.invocation.columns_before
        if self._cancellation.requested:
            self.gate.closed = CANCELED
        invocation.stopped = bool(self.gate.closed) or any(
            finding.code == "budget_spent" for finding in outcome.findings
        )
        if self.gate.database:
            self.gate.database.forget_columns()
        if self._deferral:
            self._deferral.begin()
        with self._connection():
            if invocation.project and before and not self.gate.closed:
                built = [r.node for r in invocation.results if r.status == "success" and r.node.id in before]
                if after := self._catalog(built):
                    outcome.findings += self.session.plugins.findings(
                        "dex_diff",
                        project=invocation.project,
                        before=before,
                        after=after,
                        change=None,
                        data=outcome.data,
                    )
            if invocation.project and not invocation.read_only and not self.gate.closed and self.gate.spending.cost:
                done = [
                    result.node for result in invocation.results if result.status in ("success", "pass", "fail", "warn")
                ]
                self.gate.spending.remember(done)
            outcome.findings += self.session.plugins.findings("dex_after_invoke", invocation=invocation)

    def _catalog(self, nodes: list[Node]) -> dict[str, list[Column]] | None:
        assert self.gate.database
        try:
            return self.gate.database.catalog(nodes)
        except QueryError as error:
            self.invocation.warnings.append(f"Column changes are not reported: {error}")
            return None

    @contextmanager
    def _connection(self) -> Iterator[None]:
        """Close what our own queries opened on this thread, unless dbt is in the middle of using it."""
        connections = self.gate.database.adapter.connections if self.gate.database else None
        in_use = connections and connections.get_if_exists() is not None
        try:
            yield
        finally:
            if connections and not in_use:
                with suppress(Exception):
                    connections.release()
                connections.clear_thread_connection()

    def _results(self, results: Any) -> list[NodeResult]:
        converted = []
        for result in results if isinstance(results, list) else ():
            if resource := getattr(result, "node", None):
                sql = f"{getattr(resource, 'compiled_code', None) or ''} {getattr(resource, 'relation_name', '')}"
                message = self._redact(result.message or "", sql)
                failures = getattr(result, "failures", None)
                converted.append(
                    NodeResult(Node(resource), str(result.status), message, failures, result.execution_time)
                )
        return converted

    def _redact(self, message: str, sql: str | None) -> str:
        return self.gate.database.redact(message, sql) if self.gate.database else message


def _announce(project: Project) -> None:
    """This tells the package's macros that the wrapper enforces the caps."""
    project.manifest.flat_graph["dbt_dex"] = None


def _while_parsing(error: BaseException) -> bool:
    return any(frame.f_code.co_name == "get_full_manifest" for frame, _ in walk_tb(error.__traceback__))


def _is_built(node: Node) -> bool:
    return node.kind in ("model", "seed", "snapshot")


def refusals_of_target(session: Session, project: Project) -> list[Finding]:
    """Ask the guards about the target first, so that a wrong one fails every change and not only some."""
    invocation = Invocation("build", [], False, session.config, session.root, project)
    return [f for f in session.plugins.findings("dex_before_invoke", invocation=invocation) if f.severity == "error"]


def run_without_project(args: list[str]) -> tuple[int, str | None]:
    """For `init` and help texts, which send nothing to a warehouse but a connection test."""
    with chdir(Path.cwd()), declared.PROGRAM_NAME.applied(lambda _: "dbt-dex"):  # For usage lines.
        result = dbtRunner().invoke(args)
    return int(not result.success), dbt_message(result.exception) if result.exception else None
