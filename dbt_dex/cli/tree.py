"""Click's tree of commands, made from what each feature declares."""

from collections.abc import Iterator
from dataclasses import dataclass
from inspect import getdoc, signature
from typing import Any

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.base.style import styled
from dbt_dex.base.version import __version__
from dbt_dex.command import GROUPS, Command, commands

SHARED_FLAGS = """\b
Flags for every command:
  --project-dir DIR  --profiles-dir DIR  --profile NAME  --target NAME  --vars YAML
  --json                    Print one JSON envelope and nothing else.
  --diff                    Show a change's diffs, however long.
  --report-dir DIR          Also write the answer as HTML, Markdown, JUnit XML and JSON.
  --state DIR               Production's manifest.json, which says where its relations are.
  --no-defer                Read nothing from production.
  --confirm                 Agree to what a command asks about.
  --budget AMOUNT           What it may spend on a metered warehouse, such as 2min or 5GB.
  --session-ceiling AMOUNT  What all commands may spend in a day; or --no-session-ceiling.
  --verify                  Check and compare rows on a metered warehouse too. Or --attribute-rows.
  --no-verify               Check and compare none, on DuckDB either. Or --no-attribute-rows."""
SEE_SHARED_FLAGS = "`dbt-dex --help` has the flags for every command, such as --target and --json."


@dataclass(frozen=True)
class Options:
    """The flags that every command takes, anywhere on the line. It is click's context object."""

    scope: Scope
    confirm: bool
    json: bool


@click.group(epilog=SHARED_FLAGS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="dbt-dex %(version)s")
def cli() -> None:
    """Know what a dbt change will do before it is written, and keep dbt off production.

    \b
    Any dbt command also works, with all its flags, under guard:
      dbt-dex build --select orders+
      dbt-dex build --changed   # what the branch needs; also --base REF and --dry-run
      dbt-dex build --detach    # in the background
    """


def _on_the_line(declared: Command) -> click.Command:
    function = declared.function

    @click.pass_obj
    def run(options: Options, /, **given: Any) -> Report:
        wanted = signature(function).parameters
        terminal = {"confirm": options.confirm, "progress": _progress, "show": None if options.json else _show}
        named: dict[str, Any] = {
            name: value for name, value in (terminal | given).items() if name in wanted and value is not None
        }
        listed = [word for name, each in wanted.items() if each.kind is each.VAR_POSITIONAL for word in named.pop(name)]
        return function(*[options.scope] if "scope" in wanted else [], *listed, **named)

    parameters = vars(function).get("__click_params__", [])[::-1]
    return click.Command(declared.path.split()[-1], callback=run, params=parameters, help=getdoc(function))


def _group(path: str) -> click.Group:
    if not path:
        return cli
    parent, _, name = path.rpartition(" ")
    made = click.Group(name, help=GROUPS[path], epilog=SHARED_FLAGS if path == "transform" else None)
    found = _group(parent).commands.setdefault(name, made)
    assert isinstance(found, click.Group)
    return found


def _progress(step: str) -> None:
    click.echo(styled(f"{step} ...", dim=True), err=True)


def _show(shown: Report | str) -> None:
    from dbt_dex.reports.text import show

    show(shown) if isinstance(shown, Report) else click.echo(shown)


def commands_in(group: click.Group, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], click.Command]]:
    """Every command and group below a group, with the words that name it."""
    for name, command in sorted(group.commands.items()):
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands_in(command, (*path, name))


for declared in commands():
    if declared.path:
        _group(declared.path.rpartition(" ")[0]).add_command(_on_the_line(declared))
for _, command in commands_in(cli):
    # Click would cut a summary off at the end of its line.
    command.short_help = command.get_short_help_str(limit=200)
    command.epilog = command.epilog or SEE_SHARED_FLAGS
