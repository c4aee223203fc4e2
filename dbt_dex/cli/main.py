"""Picks between our commands and dbt's, then prints the report as text or as JSON."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout

import click

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope, Spend
from dbt_dex.cli.completion import REQUEST, complete
from dbt_dex.cli.publishing import Publisher
from dbt_dex.cli.tree import Options, cli, commands_in
from dbt_dex.command import cancelable, commands
from dbt_dex.reports.console import commands_defused, defused_json
from dbt_dex.settings import dbt_args


@cancelling.command()
def main(argv: Sequence[str]) -> int:
    if argv and argv[0] == REQUEST:
        sys.stdout.writelines(f"{line}\n" for line in complete(cli, argv[1:]))
        return 0
    words, values = dbt_args.split_values(argv)
    args = [word for word in words if word not in ("--json", "--diff")]
    as_json = "--json" in words or os.environ.get("DBT_DEX_JSON", "").lower() in ("1", "true", "yes")
    if os.environ.get("NO_COLOR"):
        os.environ.setdefault("DBT_USE_COLORS", "false")
    stdout, stderr, publisher = sys.stdout, sys.stderr, Publisher(cli)
    cancellation = cancelling.current()

    def work() -> Report:
        with cancelling.uninterrupted():  # An earlier run's reports must go, however early the cancel.
            rest = publisher.take_flag(args)
        return _dispatch([*rest, *values], as_json, publisher.wanted)

    try:
        # With --json, whatever else is printed, by dbt, a macro or a plugin, goes to stderr.
        with commands_defused(), redirect_stdout(sys.stderr) if as_json else nullcontext():
            report = _answer(lambda: cancelable(work))
            if not cancellation.requested:
                with cancellation.catching():
                    report.errors += _answer(lambda: publisher.publish(report)).errors
            if cancellation.requested:
                _publish_canceled(publisher, report)
            if not as_json:
                from dbt_dex.reports.text import show

                with cancellation.catching():  # A pager may never read on.
                    show(report, whole_diffs="--diff" in words)
        if as_json:
            with cancellation.catching():
                print(defused_json(json.dumps(report.envelope(), default=str)), flush=True)
        if cancellation.requested and not report.canceled:
            with commands_defused(), redirect_stdout(stderr):
                _publish_canceled(publisher, report)
            print(f"error: {report.errors[0]}", file=stderr)
        for line in publisher.annotations:
            print(line, file=stderr if as_json else stdout, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"error: The command ran, but its answer could not be written: {error.strerror}.", file=stderr)
            return 2
    return report.exit_code


@cancelling.uninterrupted()
def _publish_canceled(publisher: Publisher, report: Report) -> None:
    if not report.canceled:
        report.cancel(cancelling.current().note)
    report.errors += _answer(lambda: publisher.publish(report)).errors


def _answer(work: Callable[[], Report | None]) -> Report:
    try:
        return work() or Report()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "dbt-dex"
        message = "It needs a command." if error.format_message().startswith("Usage:") else error.format_message()
        return Report(errors=[f"{message} Try `{command} --help`."])
    except click.ClickException as error:
        return Report(errors=[error.format_message()])
    except DexError as error:
        return Report(errors=[str(error)])
    except click.Abort:
        return Report().cancel()
    except Exception as error:
        if os.environ.get("DBT_DEX_TRACEBACK"):
            raise
        from dbt_dex.privacy import redact

        cause = redact(f"{type(error).__name__}: {error}")
        return Report(errors=[f"This is a fault in dbt-dex: {cause}. Set DBT_DEX_TRACEBACK=1 to see where."])


def _dispatch(args: list[str], as_json: bool, for_reports: bool) -> Report:
    at_terminal = not as_json and sys.stdin.isatty() and sys.stderr.isatty()
    spend = Spend(ask=_ask if at_terminal else None)
    at = dbt_args.position_of(args, {*dbt_args.COMMANDS, *cli.commands})
    whole = {each.path: each.function for each in commands() if each.takes_dbts_flags}
    if at is not None and args[at] in dbt_args.COMMANDS:
        return whole[""](Scope(spend=spend), *args)
    helping = "--help" in dbt_args.split_values(args)[0]
    if at is not None and (function := whole.get(" ".join(args[at : at + 2]))) and not helping:
        return function(Scope(spend=spend), *args[:at], *args[at + 2 :])
    scope, rest = dbt_args.take_scope(Scope(spend=spend, for_reports=for_reports), args)
    scope, rest = dbt_args.take_production(scope, rest)
    if at is None and (name := next((word for word in rest if not word.startswith("-")), None)):
        from dbt_dex.plugin_host.manager import load_plugins

        load_plugins(scope).hook.dex_add_commands(cli=cli)
        if name in dbt_args.ONLY_DBT_2 and name not in cli.commands:
            from dbt_dex.runs.passthrough import hand_to, users_dbt_2

            if program := users_dbt_2(scope):
                return hand_to(program, Scope(), args)
        if name not in cli.commands:
            raise DexError(f"`{name}` is a command of neither dbt nor dbt-dex.", _nearest_command(name))
    groups = [(), *(path for path, command in commands_in(cli) if isinstance(command, click.Group))]
    rest += ["--help"] if tuple(rest) in groups and not (rest and as_json) else []
    options = Options(scope, scope.spend.confirm, as_json)
    result = cli.main(rest, "dbt-dex", standalone_mode=False, obj=options)
    return result if isinstance(result, Report) else Report(dbt_exit_code=result if isinstance(result, int) else 0)


def _nearest_command(name: str) -> str:
    """People leave out the group, as in `dbt-dex lineage`."""
    if paths := sorted(
        (path for path, _ in commands_in(cli) if path[-1] == name), key=lambda path: (len(path), path[0] != "transform")
    ):
        return f"Did you mean `dbt-dex {' '.join(paths[0])}`?"
    return did_you_mean(name, {*dbt_args.COMMANDS, *cli.commands}) or "Try `dbt-dex --help`."


def _ask(question: str) -> str:
    try:
        return str(click.prompt(question, default="", show_default=False, prompt_suffix=" ", err=True))
    except click.Abort:
        raise KeyboardInterrupt from None
