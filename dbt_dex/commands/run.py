"""Any dbt command, guarded. `transform build` and `transform deps` are this too."""

from __future__ import annotations

import os
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from dbt_dex import state
from dbt_dex.commands import project_command, reporting
from dbt_dex.dbt_args import READ_ONLY, command_of, needs_project, take_scope, without_values
from dbt_dex.report import Report
from dbt_dex.scope import Scope

if TYPE_CHECKING:
    from dbt_dex.engine.session import Session


@reporting
def dbt(scope: Scope, args: Sequence[str]) -> Report:
    if not needs_project(args):
        from dbt_dex.engine.runner import run_without_project

        exit_code, error = run_without_project(list(args))
        return Report({"command": command_of(args)}, errors=[error] if error else [], dbt_exit_code=exit_code)
    scope, rest = take_scope(scope, args)
    return _in_project(scope, rest)


@project_command
def _in_project(scope: Scope, args: list[str]) -> Report:
    from dbt_dex.engine import packages
    from dbt_dex.engine.session import open_session

    with open_session(scope) as session:
        if command_of(args) not in ("deps", "clean", "debug", "docs serve") and packages.missing(session.root):
            installed = _recorded(session, ["deps"])
            if not installed.ok:
                return installed
        return _recorded(session, args)


def _recorded(session: Session, args: list[str]) -> Report:
    """Run dbt, leaving a record of the run from before it starts, so that even a crash is on file."""
    from dbt_dex.engine.gate import Invocation
    from dbt_dex.engine.runner import Run

    command = command_of(args) or ""
    run_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    file = state.state_dir(session.root, "runs") / f"{run_id}.json"
    record: dict[str, Any] = {"run_id": run_id, "command": command, "args": without_values(args), "pid": os.getpid()}
    record |= {"status": "running", "started_at": state.now()}
    state.save(file, record)

    invocation = Invocation(command, args, command in READ_ONLY, session.config, session.root)
    report, status = Report(view="run"), "failed"
    try:
        outcome = Run(session, invocation).execute([*args, *session.scope.dbt_flags(), *session.location_flags()])
        errors = [outcome.error] if outcome.error else []
        report = Report(outcome.data, outcome.findings, [], outcome.cost, invocation.warnings, errors, view="run")
        report.dbt_exit_code = outcome.exit_code
        codes = {finding.code for finding in report.findings}
        report.needs_confirmation = "cost_unconfirmed" in codes
        if outcome.canceled or report.needs_confirmation:
            status = "canceled"
        else:
            status = "succeeded" if report.ok else "timeout" if codes & {"budget_spent", "statement_cap"} else "failed"
    except KeyboardInterrupt:
        status = "canceled"
        raise
    finally:
        nodes = [
            {
                "node": result.node.id,
                "status": result.status,
                "failures": result.failures,
                "seconds": round(result.seconds, 3),
            }
            for result in invocation.results
        ]
        target = invocation.project.target if invocation.project else None
        problems = [*report.errors, *(finding.message for finding in report.findings if finding.severity == "error")]
        record |= {
            "status": status,
            "target": target,
            "nodes": nodes,
            "cost": report.cost,
            "message": next(iter(problems), None),
        }
        state.save(file, {**record, "ended_at": state.now()})
    report.data = {key: record[key] for key in ("run_id", "command", "target", "status", "nodes")} | report.data
    return report
