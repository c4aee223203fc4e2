"""Starts a command in the background, and returns once the guards and the cost confirmation have passed."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryFile

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.runs.history import History, Record, new_id
from dbt_dex.runs.recording import DETACHED_AS
from dbt_dex.settings.dbt_args import split_values


def detach(scope: Scope, args: Sequence[str], view: str = "run") -> Report:
    """A command that ends before it is let run gives its own report, to be shown in that `view`."""
    history, run_id = History(scope.root()), new_id()
    words, values = split_values(args)
    with TemporaryFile() as answer:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dbt_dex", *words, *_flags(scope), "--json", *values],
            stdin=subprocess.DEVNULL,
            stdout=answer,
            stderr=subprocess.DEVNULL,
            env=os.environ | {DETACHED_AS: run_id, "DBT_DEX_WORKER": "0"},
            start_new_session=True,
        )
        # A program that outlives the run must not be left with a zombie.
        reaper = threading.Thread(target=process.wait, daemon=True)
        reaper.start()
        try:
            while reaper.is_alive():
                if record := _admitted(history, run_id):
                    keys = ("run_id", "command", "target", "job", "log")
                    return Report({key: record[key] for key in keys} | {"status": "running"}, view="detached")
                reaper.join(0.05)
        except KeyboardInterrupt:
            process.terminate()
            raise
        answer.seek(0)
        return _report_in(answer.read(), process.returncode, view)


def _admitted(history: History, run_id: str) -> Record | None:
    with suppress(FileNotFoundError):
        record = history.load(run_id)
        return record if record["admitted"] and record["status"] == "running" else None
    return None


def _flags(scope: Scope) -> list[str]:
    spend = scope.spend
    values = {
        "--project-dir": scope.project_dir,
        "--profiles-dir": scope.profiles_dir,
        "--budget": spend.budget,
        "--session-ceiling": spend.session_ceiling,
    }
    switches = {
        "--confirm": spend.confirm,
        "--no-session-ceiling": spend.no_session_ceiling,
        "--verify": scope.measure is True,
        "--no-verify": scope.measure is False,
    }
    given = [f"{flag}={value}" for flag, value in values.items() if value is not None]
    return [*scope.dbt_flags(), *given, *(flag for flag, on in switches.items() if on)]


def _report_in(output: bytes, exit_code: int, view: str) -> Report:
    try:
        envelope = json.loads(output.splitlines()[-1])
    except (ValueError, IndexError) as error:
        cause = f"The detached process ended with code {exit_code} and no answer."
        raise DexError(cause, "Run the command without --detach to see why.") from error
    data, findings = envelope["data"], [Finding(**finding) for finding in envelope["findings"]]
    report = Report(data, findings, [], envelope["cost"], envelope["warnings"], envelope["errors"])
    report.needs_confirmation, report.dbt_exit_code, report.view = exit_code == 3, exit_code, view if data else ""
    return report
