"""Shell completion. Each shell's script passes the words so far, and reads back one candidate a line.

Click's own completion would not do: dbt's commands and the shared flags are not in its tree.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import click

from dbt_dex.base.errors import DexError
from dbt_dex.base.scope import Scope
from dbt_dex.command import commands
from dbt_dex.files.completions import Candidates, values_for
from dbt_dex.settings import dbt_args

REQUEST = "__complete"
SHARED_VALUES = (*dbt_args.SCOPE_FLAGS, *dbt_args.SPEND_FLAGS, "--report-dir")
SHARED = (*SHARED_VALUES, *dbt_args.SPEND_SWITCHES, *dbt_args.MEASURE_SWITCHES, "--json", "--diff", "--help")
_SELECTING = "build clone compile list ls run seed show snapshot test generate freshness"
DBT_FLAGS = {
    "--select": _SELECTING,
    "--exclude": _SELECTING,
    "--selector": _SELECTING,
    "--state": _SELECTING,
    "--defer": _SELECTING,
    "--fail-fast": "build clone retry run seed snapshot test",
    "--threads": "build clone compile retry run seed snapshot test",
    "--full-refresh": "build clone compile retry run seed show",
    "--empty": "build compile run",
    "--store-failures": "build test",
    "--inline": "compile show",
    "--limit": "show",
    "--args": "run-operation",
}
"""The flags of dbt that people type, with the commands that take them."""
_SELECTORS = ("--select", "-s", "--exclude", "--models", "-m")
# A shell puts a candidate on the line as it is, and a file in a cloned project can have any name.
_PLAIN = re.compile(r"[\w.,+@/:=-]+")


def complete(cli: click.Group, words: Sequence[str]) -> Iterator[str]:
    """Each candidate for the last word, with a tab before its description. With none, the shell offers files."""
    *earlier, word = words or [""]
    start = ""
    if word.startswith("--") and "=" in word:
        flag, _, word = word.partition("=")
        earlier, start = [*earlier, flag], f"{flag}="
    # What comes before a name in `+orders`, `2+orders`, `@orders` or `orders,customers`.
    if lead := re.match(r"(?:.*,)?(?:\d*\+|@)?", word):
        start, word = start + lead[0], word[lead.end() :]
    with suppress(DexError, OSError):
        for value, description in _candidates(cli, earlier, word).items():
            if value.startswith(word) and _PLAIN.fullmatch(start + value):
                text = "".join(filter(str.isprintable, " ".join(description.split())))
                yield f"{start}{value}\t{text}".rstrip()


def _candidates(cli: click.Group, earlier: list[str], word: str) -> Candidates:
    waiting = earlier[-1] if earlier and earlier[-1] in SHARED_VALUES else None
    scope, rest = dbt_args.take_scope(Scope(), earlier[:-1] if waiting else earlier)
    if waiting:
        return values_for(scope, dbt_args.SCOPE_FLAGS.get(waiting, ""))
    rest = [each for at, each in enumerate(rest) if "--report-dir" not in rest[max(at - 1, 0) : at + 1]]
    rest = [each for each in rest if each not in ("--json", "--diff")]
    if rest[:2] in (["transform", "build"], ["transform", "deps"]):
        rest = rest[1:]
    if command := dbt_args.command_of(rest):
        return _of_dbt(scope, command, rest, word)
    return _ours(cli, scope, rest, word)


def _of_dbt(scope: Scope, command: str, rest: list[str], word: str) -> Candidates:
    if word.startswith("-"):
        own = [flag for flag, takers in DBT_FLAGS.items() if command.split()[-1] in takers.split()]
        detach = ["--detach"] if command in dbt_args.WRITING else []
        own += ["--changed", "--base", "--dry-run"] if command == "build" else []
        return dict.fromkeys([*own, "--quiet", *detach, *_long(SHARED)], "")
    if below := [name.split()[1] for name in sorted(dbt_args.READ_ONLY) if name.startswith(f"{command} ")]:
        return dict.fromkeys(below, "")
    last_flag = next((each for each in reversed(rest) if each.startswith("-")), None)
    return values_for(scope, "model") if last_flag in _SELECTORS else {}


def _ours(cli: click.Group, scope: Scope, rest: list[str], word: str) -> Candidates:
    command: click.Command = cli
    path: list[str] = []
    given: list[str] = []
    waiting = None
    for each in rest:
        if waiting:
            waiting = None
        elif each.startswith("-"):
            waiting = next((option for option in _options(command) if each in option.opts and not option.is_flag), None)
        elif not isinstance(command, click.Group):
            given.append(each)
        elif each in command.commands:
            command, path = command.commands[each], [*path, each]
        else:
            return {}
    if not waiting and word.startswith("-"):
        own = {flag: option.help or "" for option in _options(command) for flag in _long(option.opts)}
        return own | dict.fromkeys(_long(SHARED), "")
    if not waiting and isinstance(command, click.Group):
        names = {name: child.get_short_help_str() for name, child in command.commands.items()}
        return dict(sorted((names if path else names | {name: f"dbt {name}" for name in dbt_args.COMMANDS}).items()))
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    left = arguments[len(given) :] or [argument for argument in arguments if argument.nargs == -1]
    parameter = waiting or next(iter(left), None)
    if not parameter:
        return {}
    if isinstance(parameter.type, click.Choice):
        return dict.fromkeys(map(str, parameter.type.choices), "")
    values = next(each.completes for each in commands() if each.path == " ".join(path)).get(parameter.name or "")
    if values:
        return dict(values(scope, given)) if callable(values) else dict.fromkeys(values, "")
    return values_for(scope, parameter.name or "")


def _options(command: click.Command) -> list[click.Option]:
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def _long(flags: Sequence[str]) -> list[str]:
    return [flag for flag in flags if flag.startswith("--")]
