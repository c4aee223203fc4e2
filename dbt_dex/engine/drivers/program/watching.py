"""Follows a run of dbt 2 by its events: it counts the statements, holds them to what was judged, and takes results."""

from collections.abc import Callable, Collection
from dataclasses import replace

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import NodeResult
from dbt_dex.engine.dbt2.events import Event, Events
from dbt_dex.engine.drivers.program.manifest import Manifest
from dbt_dex.engine.runner import Run
from dbt_dex.sql.effects import read_effects

_TEST_STATUSES = {"WARNED": "warn", "FAILED": "fail"}
_FRESHNESS_STATUSES = {"WARNED": "warn", "FAILED": "error"}


class Watcher:
    def __init__(self, run: Run, manifest: Manifest, judged: Collection[str], events: Events) -> None:
        self._run, self._manifest, self._judged, self._events = run, manifest, judged, events
        self._meter = run.gate.spending.meter
        self._running: dict[str, str] = {}
        self._errors: dict[str | None, str] = {}
        self._sent: dict[str | None, str] = {}
        """By node, the statement that failed, or else its last."""
        self._failed: set[str | None] = set()
        self._all_errors: list[str] = []
        self._began = False

    @property
    def failed_sql(self) -> str:
        """What an error may quote without giving a row away."""
        return " ".join(self._sent[key] for key in list(self._failed) if not (key or "").startswith("seed."))

    def mask(self, text: str, may_quote_rows: bool) -> str:
        about_usage = text.startswith("error: ") and not self._began
        return self._run.redact(text, self.failed_sql if may_quote_rows and not about_usage else None)

    @property
    def errors(self) -> list[tuple[str, str]]:
        """Each as dbt 2 has it, and masked."""
        return [(text, self.mask(text, True)) for text in self._all_errors]

    def look(self, stop: Callable[[], None]) -> None:
        for event in self._events.new("QueryExecuted", "NodeProcessed", "HookProcessed", "LogMessage"):
            if event.kind == "QueryExecuted":
                self._starting(event, stop) if event.starts else self._ended(event)
            elif event.error:
                self._errors.setdefault(event.node, event.error)
                self._all_errors.append(event.error)
            elif event.kind != "LogMessage" and not event.starts:
                self._take_result(event)

    def close(self) -> str | None:
        """Returns an error that no node has."""
        for span in list(self._running):
            self._meter.ended(span, None, failed=True)
        told = {result.node.id for result in self._run.invocation.results}
        untold = (text for key, text in self._errors.items() if self._id(key) not in told)
        return next((self._run.redact(text.partition("\n   0: ")[0], self.failed_sql) for text in untold), None)

    def _starting(self, event: Event, stop: Callable[[], None]) -> None:
        sql, key, gate = str(event.get("sql") or ""), event.node, self._run.gate
        assert gate.database
        self._running[event.span], self._began = sql, True
        self._meter.began(event.span, self._id(key), stop)
        effects = read_effects(sql, gate.database.warehouse.dialect)
        if not effects.writes:
            return
        node = self._manifest.known(key) if key else None
        refusals = [each for each in gate.opinions(sql, node, effects) if each.severity == "error"]
        if key in self._manifest.entries and key not in self._judged and not str(key).startswith("operation."):
            message = f"dbt 2 ran `{key}`, which it had not listed."
            refusals.append(Finding("plugin_failed", "error", message, node=self._id(key)))
        for refusal in refusals:
            stop()
            message = f"dbt 2 was stopped, but this was already sent. {refusal.message}"
            fix = "Check that relation. With DBT_DEX_DBT=library, each statement is judged before it is sent."
            gate.closed = replace(refusal, message=message, fix=fix)
            gate.report(gate.closed)

    def _ended(self, event: Event) -> None:
        if (sql := self._running.pop(event.span, None)) is None:
            return
        failed = _last_word(event.get("query_outcome")) in ("ERROR", "CANCELED")
        if failed:
            self._sent[event.node] = sql
            self._failed.add(event.node)
        self._meter.ended(event.span, event.seconds, failed=failed)

    def _take_result(self, event: Event) -> None:
        node, status = self._manifest.node(event.node or ""), _status(event)
        if not node or node.materialized == "ephemeral" or not (event.node in self._judged or node.kind == "operation"):
            return
        if event.kind == "NodeProcessed" and _last_word(event.get("node_skip_reason")) == "OP":
            return
        said = f"{node.code} {node.relation_name} {'' if node.kind == 'seed' else self._sent.get(event.node, '')}"
        error = self._errors.get(event.node) or (event.failure if node.kind == "operation" else None) or ""
        message = self._run.redact(error.partition("\n   0: ")[0], said)
        stopped = self._run.gate.closed or self._run.cancellation.requested
        message = message or ("It was canceled." if stopped and status == "error" else "")
        tested = event.get("node_test_detail")
        failures = None if tested is None else int(tested.get("failing_rows", 0))
        seconds = int(event.get("duration_ms") or 1000 * event.seconds) / 1000
        self._run.invocation.results.append(NodeResult(node, status, message, failures, seconds))

    def _id(self, key: str | None) -> str | None:
        node = self._manifest.node(key) if key else None
        return node.id if node else key


def _status(event: Event) -> str:
    """In dbt 1's words."""
    outcome = _last_word(event.get("node_outcome") or event.get("hook_outcome"))
    if outcome == "SKIPPED":
        return "skipped"
    if (tested := event.get("node_test_detail")) is not None and (outcome == "SUCCESS" or tested.get("test_outcome")):
        return _TEST_STATUSES.get(_last_word(tested.get("test_outcome")), "pass")
    if (fresh := event.get("node_freshness_outcome")) is not None:
        return _FRESHNESS_STATUSES.get(_last_word(fresh.get("node_freshness_outcome")), "pass")
    return "success" if outcome == "SUCCESS" else "error"


def _last_word(constant: object) -> str:
    return str(constant).rpartition("_")[2]
