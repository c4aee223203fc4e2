"""Records a dbt run in the history, starting before dbt does, so that even a crash leaves a record."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import CANCELED
from dbt_dex.base.nodes import NodeResult
from dbt_dex.base.report import Report
from dbt_dex.files import state
from dbt_dex.privacy import redact
from dbt_dex.runs import freshness
from dbt_dex.runs.history import RUN_ID, History, Record, blank, holding, new_id
from dbt_dex.settings.dbt_args import READ_ONLY, command_of, without_values

if TYPE_CHECKING:
    from dbt_dex.engine.runner import Deferring, Driver, Run
    from dbt_dex.engine.session import Session
    from dbt_dex.engine.throwaway import Only

DETACHED_AS = "DBT_DEX_DETACHED_AS"
"""Tells a detached process which run it is."""
_LOOK_EVERY, _SAVE_EVERY = 0.1, 2.0
_MOST_FINDINGS = 200


def install_packages(session: Session) -> Report | None:
    """Install the packages if some are missing. Returns a report only of failure."""
    from dbt_dex.engine.parsing import packages

    if not packages.missing(session.root):
        return None
    with recording(session.root, ["deps"], session.config.keep_runs) as run:
        installed = run.dbt(session, ["deps"])
    return None if installed.ok else installed


@contextmanager
def recording(
    root: Path, args: Sequence[str], keep: int, *, trigger: str = "manual", job: str | None = None
) -> Iterator[Recording]:
    """Whatever happens inside is one run, which `runs cancel` can stop. Give `conclude` its report."""
    state.state_dir(root, "runs")
    detached = os.environ.pop(DETACHED_AS, "")
    history, run_id = History(root), detached if RUN_ID.fullmatch(detached) else new_id()
    record: Record = {
        "run_id": run_id,
        "command": command_of(args) or args[0],
        "args": _storable(args),
        "pid": os.getpid(),
    }
    record |= blank() | {"status": "running", "started_at": state.now(), "trigger": trigger, "job": job}
    record["log"] = str(history.file(run_id, "log")) if run_id == detached else None
    with cancelling.command() as cancellation, ExitStack() as stack:
        run = Recording(history, record, cancellation)
        stack.callback(history.prune, keep)
        stack.callback(history.remove, run_id, ("lock", "cancel"))
        stack.enter_context(holding(history.file(run_id, "lock")))
        stack.callback(run.close)
        try:
            run.save()
            with run.watched():
                yield run
        except (Exception, KeyboardInterrupt) as error:
            if cancellation.requested or isinstance(error, KeyboardInterrupt):
                record |= {"status": "canceled", "message": CANCELED.message}
            else:
                cause = str(error) if isinstance(error, DexError) else f"{type(error).__name__}: {error}"
                record |= {"status": "failed", "message": redact(cause)}
            raise


class Recording:
    def __init__(self, history: History, record: Record, cancellation: cancelling.Cancellation) -> None:
        self._history, self.record, self._cancellation = history, record, cancellation
        self.worth_keeping = True
        self._run: Run | None = None
        self._report: Report | None = None
        self._logged: set[str] = set()
        self._saving = threading.Lock()

    def follow(self, run: Run | None) -> None:
        """Show this run's progress in the record."""
        with self._saving:
            self._note_progress()
            self._run = run

    def dbt(
        self, session: Session, args: Sequence[str], defer: Deferring | None = None, only: Only | None = None
    ) -> Report:
        from dbt_dex.engine.drivers.choosing import with_either_dbt
        from dbt_dex.engine.project import Invocation
        from dbt_dex.engine.runner import Run

        command = command_of(args) or ""
        self.record["args"] = self.record["args"] if defer else _storable(args)

        def attempt(driver: Driver, args: Sequence[str]) -> Run:
            invocation = Invocation(command, list(args), command in READ_ONLY, session.config, session.root)
            run = Run(session, invocation, driver, defer)
            self.follow(run)
            try:
                run.execute([*args, *session.scope.dbt_flags(), *session.location_flags()])
            finally:
                if run.admitted and not invocation.read_only:
                    with cancelling.uninterrupted():  # What it touched and did not finish must stop looking fresh.
                        freshness.remember(invocation, self.record["started_at"])
            return run

        run = with_either_dbt(session, args, only, attempt)
        invocation, outcome = run.invocation, run.outcome
        errors = [outcome.error] if outcome.error else []
        report = Report(outcome.data, outcome.findings, [], outcome.cost, invocation.warnings, errors, view="run")
        report.dbt_exit_code = outcome.exit_code
        report.needs_confirmation = any(finding.code == "cost_unconfirmed" for finding in report.findings)
        return self.conclude(report, outcome.note)

    def conclude(self, report: Report, if_canceled: str = "") -> Report:
        """Take the run's status from a report, and add the run's id to that."""
        if self._cancellation.requested:
            report.cancel(if_canceled)
        record, codes = self.record, {finding.code for finding in report.findings}
        if report.canceled or report.needs_confirmation:
            status = "canceled"
        else:
            status = "succeeded" if report.ok else "timeout" if codes & {"budget_spent", "statement_cap"} else "failed"
        findings = sorted(report.findings, key=lambda finding: finding.severity != "error")
        problems = [*report.errors, *(finding.message for finding in findings if finding.severity == "error")]
        problems += [f"Not confirmed. {finding.message}" for finding in findings if finding.code == "cost_unconfirmed"]
        self.follow(None)
        with self._saving:
            record |= {
                "nodes": report.data.get("nodes", record["nodes"]),
                "status": status,
                "message": redact(problems[0]) if problems else None,
                "cost": report.cost,
                "findings": [asdict(finding) for finding in findings[:_MOST_FINDINGS]],
                "warnings": report.warnings,
            }
        self._report = report
        report.data = {key: record[key] for key in ("run_id", "command", "target", "status", "nodes")} | report.data
        return report

    def save(self) -> None:
        with self._saving:
            self._note_progress()
            # Only `close` may say that it has ended: whoever waits for that goes on to use the warehouse.
            stored = self.record if self.record["ended_at"] else self.record | {"status": "running"}
            state.save(self._history.file(self.record["run_id"]), state.sealed(stored, "cost"))

    @cancelling.uninterrupted()
    def close(self) -> None:
        record = self.record
        if not self.worth_keeping:
            self._history.remove(record["run_id"], ("json", "log"))
            return
        record |= {"status": "failed" if record["status"] == "running" else record["status"], "ended_at": state.now()}
        findings = [f"{each['severity']}[{each['code']}] {each['message']}" for each in record["findings"]]
        ending = f"{record['status']}: {record['message']}" if record["message"] else record["status"]
        try:
            self.follow(None)
            self._log([*findings, ending])
            self.save()
        except OSError as error:
            if not self._report:
                raise
            # What the run did to the warehouse matters more than its record.
            self._report.warnings.append(f"The end of this run could not be recorded: {error.strerror}.")

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Keep the record current, and look out for `runs cancel`."""
        over = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(over,), daemon=True)
        try:
            watcher.start()
            yield
        finally:
            over.set()
            if watcher.is_alive():
                watcher.join(10)

    def _watch(self, over: threading.Event) -> None:
        request, saved, saved_at = self._history.file(self.record["run_id"], "cancel"), (False, 0), 0.0
        while not over.wait(_LOOK_EVERY) and self.record["status"] == "running":
            run = self._run
            if request.exists():
                self._cancellation.request()
            progress = (run.admitted, len(run.invocation.results)) if run else saved
            if progress != saved and (progress[0] != saved[0] or time.monotonic() - saved_at > _SAVE_EVERY):
                with suppress(OSError):  # The last save reports a full disk.
                    self.save()
                saved, saved_at = progress, time.monotonic()

    def _note_progress(self) -> None:
        if not self._run:
            return
        invocation = self._run.invocation
        nodes = [node_entry(result) for result in list(invocation.results)]
        ended = {node["node"] for node in nodes}
        self.record |= {
            "target": invocation.project.target if invocation.project else None,
            "admitted": self._run.admitted,
            "nodes": nodes,
            "pending": [n.id for n in invocation.selected if n.id not in ended and n.materialized != "ephemeral"],
        }
        self._log([f"{n['status']} {n['node']} ({n['seconds']} s)" for n in nodes if n["node"] not in self._logged])
        self._logged |= ended

    def _log(self, lines: Sequence[str]) -> None:
        """Our own masked lines: dbt's console output can quote secrets and rows."""
        if self.record["log"]:
            with Path(self.record["log"]).open("a", encoding="utf-8") as log:
                log.writelines(f"{state.now()[:19]}Z {redact(' '.join(line.split()))}\n" for line in lines)


def _storable(args: Sequence[str]) -> list[str]:
    return [redact(word) for word in without_values(args)]


def node_entry(result: NodeResult) -> Record:
    seconds = round(result.seconds, 3)
    return {"node": result.node.id, "status": result.status, "failures": result.failures, "seconds": seconds}
