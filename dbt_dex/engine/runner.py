"""Runs one dbt command with the guards, the budget and the plugins' hooks around it, whichever dbt does the work."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import CANCELED, Finding, has_errors
from dbt_dex.base.nodes import Column, Node
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.cost.estimates import estimate_nodes
from dbt_dex.engine.gate import Gate, Refused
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


class Driver(Protocol):
    """One dbt, for one command."""

    def invoke(self, run: "Run", args: list[str]) -> None:
        """Call `run.admit` before anything is sent, run the command, and fill in the results and `run.outcome`."""

    def before_statement(self) -> None:
        """Called before each statement of this process, on whichever thread."""

    def foresee(self, project: Project) -> list[Finding]:
        """Judge the statements that will not pass the gate. It is asked before any cost is agreed."""


class Run:
    def __init__(
        self, session: Session, invocation: Invocation, driver: Driver, defer: Deferring | None = None
    ) -> None:
        self.session, self.invocation, self._driver = session, invocation, driver
        self._defer = defer or defer_missing
        self.deferral: Deferral | None = None
        self.gate = Gate(invocation, session.plugins, ready=self._ready)
        self.outcome = Outcome(data=invocation.data)
        self.started = False
        """Whether the guards have been asked."""
        self.admitted = False
        """Whether they and the cost handshake have let the command start."""
        self.cancellation, self.executing = cancelling.current(), False

    def execute(self, args: list[str]) -> Outcome:
        """A cancel is for the caller to ask about. The outcome then says only what it cost."""
        cancellation = self.cancellation
        with cancellation.catching(), swapped(self, "executing", True):
            cancelling.check()
            self._driver.invoke(self, args)
            self.outcome.findings += self.gate.findings
        finished = not cancellation.requested
        with cancellation.catching():
            self._after()
        if finished and cancellation.requested:
            self.outcome.note = "dbt had finished, but the checks that follow it had not."
        with self._connection():
            self.outcome.cost = self.gate.settle()
        return self.outcome

    def _ready(self) -> None:
        if self.executing and self.cancellation.requested:
            self.gate.closed = CANCELED
        self._driver.before_statement()

    def admit(self, project: Project, selected: Iterable[str] | None, *, guards_only: bool = False) -> None:
        """Guard, validate and agree on cost. Raises `Refused` if the command may not start."""
        self.started = True
        invocation, outcome = self.invocation, self.outcome
        invocation.project = project
        invocation.selected = [project.nodes[key] for key in sorted(selected or ()) if key in project.nodes]
        project.selected = invocation.selected
        _announce(project)
        stop: Finding | None = Finding("plugin_failed", "error", "The guards did not finish.")
        try:
            with self.cancellation.catching(), self._connection():
                cancelling.check()
                outcome.findings += self.session.plugins.findings("dex_before_invoke", invocation=invocation)
                if not (guards_only or has_errors(outcome.findings)) and (selected is None or invocation.selected):
                    self._prepare(project)
            stop = next((f for f in outcome.findings if f.severity == "error" or f.code == "cost_unconfirmed"), None)
        except DexError as error:
            outcome.error = str(error)
        finally:
            stop = self.gate.closed = CANCELED if self.cancellation.requested else stop
        if stop:
            raise Refused([replace(stop, severity="error")], "nothing was run, for the reasons below.")
        self.admitted = True

    def _prepare(self, project: Project) -> None:
        invocation, plugins, findings = self.invocation, self.session.plugins, self.outcome.findings
        spending, self.deferral = self.gate.spending, self._defer(project, invocation)
        _announce(project)  # Moving a node renews the graph.
        if not invocation.read_only and not has_errors(findings):
            findings += plugins.findings("dex_validate", project=project, nodes=invocation.selected, change=None)
            findings += [] if has_errors(findings) else plugins.findings("dex_preflight", invocation=invocation)
        findings += [] if has_errors(findings) else self._driver.foresee(project)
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
        invocation, outcome, before = self.invocation, self.outcome, self.invocation.columns_before
        if self.cancellation.requested:
            self.gate.closed = CANCELED
        invocation.stopped = bool(self.gate.closed) or any(
            finding.code == "budget_spent" for finding in outcome.findings
        )
        if self.gate.database:
            self.gate.database.forget_columns()
        if self.deferral:
            self.deferral.begin()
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

    def redact(self, message: str, sql: str | None) -> str:
        return self.gate.database.redact(message, sql) if self.gate.database else message


def _announce(project: Project) -> None:
    """This tells the package's macros that the wrapper enforces the caps."""
    project.manifest.flat_graph["dbt_dex"] = None


def _is_built(node: Node) -> bool:
    return node.kind in ("model", "seed", "snapshot")


def refusals_of_target(session: Session, project: Project) -> list[Finding]:
    """Ask the guards about the target first, so that a wrong one fails every change and not only some."""
    invocation = Invocation("build", [], False, session.config, session.root, project)
    return [f for f in session.plugins.findings("dex_before_invoke", invocation=invocation) if f.severity == "error"]
