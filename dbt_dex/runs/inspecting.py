"""The history of runs: list, show, wait and cancel."""

import time
from itertools import islice
from math import inf

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.runs.history import STATUSES, History, Record, summary

_CANCEL_SECONDS = 30


def list_runs(scope: Scope, model: str | None, status: str | None, job: str | None, limit: int, offset: int) -> Report:
    if status not in (None, *STATUSES):
        raise DexError(f"`{status}` is not a status.", f"Choose one of {', '.join(STATUSES)}.")
    if not (0 < limit < 1e9 and 0 <= offset < 1e9):
        raise DexError("--limit must be a number of runs from 1, and --offset one from 0.")
    history = History(scope.root())
    found = [summary(record) for record in islice(history.search(model, status, job), offset, offset + limit + 1)]
    data = {"runs": found[:limit], "offset": offset, "next_offset": offset + limit if found[limit:] else None}
    return Report(data, warnings=history.unreadable[:5], view="runs")


def show(scope: Scope, run_id: str | None = None, *, wait: bool = False, timeout: float | None = None) -> Report:
    """Show a run. The exit code reflects its outcome only if the caller waited for it."""
    if timeout is not None and not (wait and timeout >= 0):
        raise DexError("--timeout goes with --wait, and is a number of seconds.")
    history = History(scope.root())
    record = _awaited(history, history.find(run_id), (inf if timeout is None else timeout) if wait else 0)
    report = Report(record, cost=record["cost"], view="run_record")
    if wait and record["status"] == "running":
        report.findings.append(Finding("run_unfinished", "error", f"The run is still going after {timeout:g} s."))
    elif wait and record["status"] != "succeeded":
        report.dbt_exit_code = 1
    return report


def cancel(scope: Scope, run_id: str | None = None, *, model: str | None = None) -> Report:
    """The run sees the request and stops itself. No signal is sent from here."""
    if (run_id is None) == (model is None):
        raise DexError("Give a run's id, or --model.", "See: dbt-dex runs list --status running")
    history = History(scope.root())
    record = history.load(history.find(run_id)) if model is None else _building(history, model)
    run_id = record["run_id"]
    if record["status"] != "running":
        raise DexError(f"The run {run_id} is not running: its status is {record['status']}.")
    history.file(run_id, "cancel").touch()
    record = _awaited(history, run_id, _CANCEL_SECONDS)
    report = Report(
        summary(record) | {"canceled": record["status"] == "canceled"}, cost=record["cost"], view="canceled"
    )
    if record["status"] == "running":
        message = f"The run was asked to stop, and is still going after {_CANCEL_SECONDS} s."
        fix = f"The request stands. Follow it with: dbt-dex runs show {run_id} --wait"
        report.findings.append(Finding("run_unfinished", "error", message, fix))
    return report


def _building(history: History, model: str) -> Record:
    records = list(history.search(model, "running"))
    if not records:
        raise DexError(f"No run is building `{model}`.", "See: dbt-dex runs list --status running")
    if records[1:]:
        ids = ", ".join(record["run_id"] for record in records)
        raise DexError(f"{len(records)} runs are building `{model}`.", f"Name one: {ids}.")
    return records[0]


def _awaited(history: History, run_id: str, seconds: float) -> Record:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not history.is_alive(run_id) and (record := history.load(run_id))["status"] != "running":
            return record
        time.sleep(0.1)
    return history.load(run_id)
