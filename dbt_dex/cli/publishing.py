"""Publishes a report: to `--report-dir`, and as GitHub Actions annotations and step summary."""

from contextlib import suppress
from pathlib import Path

import click

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.reports.console import under_actions
from dbt_dex.settings import dbt_args

FLAG = "--report-dir"


class Publisher:
    """Learns from the command line what is wanted before the command runs, so that a failure is reported too."""

    def __init__(self, cli: click.Group) -> None:
        self.folder: Path | None = None
        self.annotations: list[str] = []
        self._cli, self._scope, self._line = cli, Scope(), list[str]()

    @property
    def wanted(self) -> bool:
        return self.folder is not None

    def take_flag(self, args: list[str]) -> list[str]:
        rest, words, given = [], iter(args), None
        for word in words:
            flag, equals, value = word.partition("=")
            if flag != FLAG:
                rest.append(word)
            elif not (given := value if equals else next(words, "")) or (given.startswith("-") and not equals):
                raise DexError(f"{FLAG} needs a folder.", f"For example: {FLAG} target/reports")
        if not rest or {"--help", "-h", "--version"} & set(rest):
            return rest
        self._line = rest
        with suppress(DexError):  # The command itself will say what is wrong with its flags.
            self._scope, self._line = dbt_args.take_scope(self._scope, rest)
        if given:
            from dbt_dex.reports.files import prepare

            self.folder = prepare(given)
        return rest

    def publish(self, report: Report) -> None:
        command = dbt_args.command_of(self._line) or _command_in(self._line, self._cli)
        if not (self.folder or (command == "ci" and under_actions())):
            return
        from dbt_dex.reports import actions
        from dbt_dex.reports.writing import digest_of, write_reports

        if self.folder:
            digest = write_reports(self._scope, report, self.folder, command)
            click.echo(f"Reports are in {self.folder}. Open report.html.", err=True)
        else:
            digest = digest_of(self._scope, report, command)
        if under_actions():
            self.annotations = actions.annotations(digest)
            actions.add_step_summary(digest)


def _command_in(words: list[str], command: click.Command) -> str:
    """Only the names of commands: the other words are free text."""
    names = []
    for word in words:
        if isinstance(command, click.Group) and word in command.commands:
            command = command.commands[word]
            names.append(word)
        elif not word.startswith("-"):
            break
    return " ".join(names)
