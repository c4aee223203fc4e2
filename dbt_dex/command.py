"""Declares a command once. The command line, the Python API and the MCP tools are all made from that."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal, ParamSpec

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError, is_disk_full
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope

Arguments = ParamSpec("Arguments")
Values = Callable[[Scope, Sequence[str]], Mapping[str, str]]
"""What a shell may complete an argument to, each with its description, given the arguments before it."""

# The reasons for which an agent gets no tool for a command.
A_PERSONS_DECISION = "It is a person's decision"
ABOUT_DEPLOYMENT = "It is about deployment"
NO_HELP_TO_AN_AGENT = "It says nothing that helps an agent"
COVERED = "Another tool covers it"


@dataclass(frozen=True)
class Offer:
    """A command as an agent's tool. An argument that is not named here is out of the agent's reach."""

    hint: Literal["reads", "plans", "destructive"]
    """Only reads; also stores a plan, which changes no project file; or may overwrite files or dev tables."""
    arguments: str = ""
    """Click's names for them. `verify` is the shared flag."""
    described: Mapping[str, str] = field(default_factory=dict)
    """For arguments whose help is missing, or speaks of a terminal."""
    summary: str | None = None
    """In place of a help text that speaks of flags."""
    required: tuple[str, ...] = ()
    """Where the command would take "the latest", which may be somebody else's, or nothing at all."""
    flags: tuple[str, ...] = ()
    """Always passed."""
    layers: tuple[str, ...] = ()
    """Groups with a twin of the command, which the argument `layer` chooses."""


@dataclass(frozen=True)
class Command:
    path: str
    """Its words on the command line; empty if only Python has it."""
    method: str
    """Its name on `Dex`; empty if only the command line has it."""
    function: Callable[..., Report]
    tool: Offer | str
    """Or the reason why agents get none."""
    completes: Mapping[str, Values | Sequence[str]]
    takes_dbts_flags: bool
    """Whether it gets the rest of the line as it is, so that click never touches it."""


_COMMANDS: list[Command] = []
GROUPS: dict[str, str] = {}
"""The help text of each group of commands, by its words."""


def command(
    path: str,
    *,
    tool: Offer | str,
    method: str | None = None,
    reads_project: bool = True,
    takes_dbts_flags: bool = False,
    completes: Mapping[str, Values | Sequence[str]] | None = None,
) -> Callable[[Callable[Arguments, Report]], Callable[Arguments, Report]]:
    """Put it above click's `argument` and `option` decorators, on a function in a feature's `commands.py`.

    The docstring is the help text. The signature, without a first parameter `scope`, is that of the method on `Dex`,
    which has the function's name. The command line fills parameters by name, and gives those called `confirm`,
    `progress` and `show` from the terminal. One that `reads_project` runs inside `settling`.
    """

    def declare(function: Callable[Arguments, Report]) -> Callable[Arguments, Report]:
        @wraps(function)
        def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Report:
            work, scope = partial(function, *args, **kwargs), args[0] if args and reads_project else None
            return _reported(partial(settling, scope, work) if isinstance(scope, Scope) else work)

        name = function.__name__ if method is None else method
        _COMMANDS.append(Command(path, name, run, tool, completes or {}, takes_dbts_flags))
        return run

    return declare


@cache
def commands() -> Sequence[Command]:
    """Every feature's commands. Each imports its implementation only when it runs, so `--help` is instant."""
    list(of_each_feature("commands"))
    return _COMMANDS


def of_each_feature(module: str) -> Iterator[ModuleType]:
    for file in sorted(Path(__file__).parent.glob(f"*/{module}.py")):
        yield import_module(f"dbt_dex.{file.parent.name}.{module}")


def settling(scope: Scope, work: Callable[[], Report]) -> Report:
    """Recover any interrupted write first, so that a command never sees a half-applied plan."""
    from dbt_dex.files.journal import recover

    notes = recover(scope.root())
    report = _reported(work)
    report.warnings[:0] = notes
    return report


def _reported(work: Callable[[], Report]) -> Report:
    """Run the work, and turn an error that stops it into a report."""

    def unless_canceled() -> Report:
        cancelling.check()
        return work()

    try:
        return cancelable(unless_canceled)
    except DexError as error:
        return Report(errors=[str(error)])
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        fix = " Free some disk space and run the command again." if is_disk_full(error) else ""
        return Report(errors=[f"{error.strerror or error}{place}.{fix}"])


def cancelable(work: Callable[[], Report]) -> Report:
    """Run the work, and report it as canceled if it was. A program calling the API then gets the signal."""
    with cancelling.command(hand_on=True) as cancellation:
        report = Report()
        with cancellation.catching():
            report = work()
    if cancellation.requested and not report.canceled:
        return Report(cost=report.cost).cancel(cancellation.note)
    return report
