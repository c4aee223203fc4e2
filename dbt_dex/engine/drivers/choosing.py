"""Which dbt runs a command: the user's dbt 2 wherever all that it will send can be judged first, and else dbt 1."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from dbt_dex.base.errors import DexError
from dbt_dex.engine.drivers.deputy import Deputy
from dbt_dex.engine.drivers.folders import by_dbt_2, last_results
from dbt_dex.engine.drivers.library import Library
from dbt_dex.engine.drivers.program import NeedsTheGate
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.runner import Run
from dbt_dex.engine.session import Session
from dbt_dex.engine.throwaway import Only, step_aside
from dbt_dex.settings.allowance import Allowance
from dbt_dex.settings.dbt_args import RUNNING_NO_CODE, command_of, take_flags

# They change nothing that is built.
_ONLY_FOR_DBT_2 = (
    *("--static-analysis", "--otel-file-name", "--otel-parquet-file-name", "--show", "--no-manage-state"),
    *("--write-metadata", "--write-index", "--write-lineage", "--no-version-check"),
)


def with_either_dbt(session: Session, args: Sequence[str], only: Only | None, start: Callable[..., Run]) -> Run:
    """`start` is given a driver and the arguments, and runs the command."""
    if not session.dbt_2:
        return start(Library(only), args)
    from dbt_dex.engine.drivers.program.driver import Program

    command = command_of(args) or ""
    if reason := _needs_the_gate(session, command):
        project = Parser(session, command).parse({}).project
    else:
        program = Program(only)
        try:
            return start(program, args)
        except NeedsTheGate as need:
            reason, project = str(need), program.project
    if project:
        project.gate.settle()
        step_aside(project)
    if command == "retry" and by_dbt_2(last_results(args, session.root)):
        cause = f"dbt 1 would have to run this, since {reason}, and it cannot go on from dbt 2's results."
        raise DexError(cause, "Run the command again, with --select for what is left.")
    note = f"dbt 1 runs this in place of dbt 2, since {reason}."
    with suppress(OSError):
        print(note, file=sys.stderr, flush=True)
    run = start(Deputy(only, project, reason) if project else Library(only), take_flags(args, _ONLY_FOR_DBT_2)[1])
    run.outcome.data["not_by_dbt_2"] = reason
    return run


def _needs_the_gate(session: Session, command: str) -> str | None:
    if command in RUNNING_NO_CODE:
        return None
    if command == "run-operation":
        return "a macro decides what it sends only as it runs"
    if Allowance.current():
        return "each statement that is sent for an agent is judged"
    if names := session.plugins.others_with("dex_before_statement"):
        return f"the plugin `{names[0]}` judges each statement"
    return None
