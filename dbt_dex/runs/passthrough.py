"""Runs any dbt command under the guards. `transform build` and `transform deps` use it too."""

import subprocess
import sys
from collections.abc import Sequence

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import settling
from dbt_dex.settings.config import Config
from dbt_dex.settings.dbt_args import (
    WRITING,
    command_of,
    needs_project,
    split_values,
    take_production,
    take_scope,
    with_flags,
    with_short_flags_apart,
)
from dbt_dex.settings.dbt_program import Program, find_dbt_2


def dbt(scope: Scope, args: Sequence[str]) -> Report:
    if not args:
        raise DexError("No dbt command was given.", "Name one, such as `build`.")
    args = with_short_flags_apart(args)
    if not needs_project(args):
        if program := users_dbt_2(take_scope(scope, args)[0]):
            return hand_to(program, scope, args)
        from dbt_dex.engine.drivers.library import run_without_project

        exit_code, error = run_without_project(list(args))
        return Report({"command": command_of(args)}, errors=[error] if error else [], dbt_exit_code=exit_code)
    scope, rest = take_scope(scope, args)
    if "--detach" in split_values(rest)[0]:
        return _detached(scope, rest)
    if "--changed" in split_values(rest)[0]:
        scope, rest = take_production(scope, rest)
    return settling(scope, lambda: _in_project(scope, rest))


def users_dbt_2(scope: Scope) -> Program | None:
    """Outside a project too."""
    try:
        root = scope.root()
    except DexError:
        return find_dbt_2(Config())
    return find_dbt_2(Config.load(root))


def hand_to(program: Program, scope: Scope, args: Sequence[str]) -> Report:
    """For a command that runs none of a project's code in the warehouse. It keeps the terminal, and may ask there."""
    sys.stdout.flush()
    flags = scope.dbt_flags() + (["--project-dir", scope.project_dir] if scope.project_dir else [])
    aside = {} if sys.stdout is sys.__stdout__ else {"stdout": sys.__stderr__}
    code = subprocess.call([program.path, *with_flags(args, flags)], **aside)  # type: ignore[arg-type]
    return Report({"command": command_of(args) or args[0], "dbt": program.version}, dbt_exit_code=code)


def _in_project(scope: Scope, args: list[str]) -> Report:
    from dbt_dex.runs.recording import install_packages, recording

    root = scope.root()
    # The record closes after the session, so that a run which has ended holds no database file.
    with recording(root, args, Config.load(root).keep_runs) as run:
        from dbt_dex.engine.session import open_session

        with open_session(scope) as session:
            failure = command_of(args) not in ("deps", "clean", "debug", "docs serve") and install_packages(session)
            if failure:
                return run.conclude(failure)
            if "--changed" not in split_values(args)[0]:
                return run.dbt(session, args)
            if command_of(args) != "build":
                raise DexError("--changed is for `build`.", "Run `dbt-dex build --changed`.")
            from dbt_dex.runs.changed import build_changed

            return build_changed(session, run, args)


def _detached(scope: Scope, args: list[str]) -> Report:
    from dbt_dex.runs.detaching import detach

    if command_of(args) not in WRITING:
        raise DexError(f"--detach is for commands that build: {', '.join(sorted(WRITING))}.")
    flags, values = split_values(args)
    words = [word for word in flags if word != "--detach"] + values
    if command_of(args) == "build" and not scope.spend.ceiling_confirms:
        words.insert(words.index("build"), "transform")
    return detach(scope, words)
