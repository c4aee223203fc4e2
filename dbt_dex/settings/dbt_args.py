"""The little that dbt-dex must know about dbt's command line, without importing dbt."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.scope import Scope

_GROUPS = ("docs", "source")
READ_ONLY = frozenset(
    {"clean", "compile", "debug", "deps", "docs generate", "docs serve", "init", "list", "ls", "parse", "show"}
    | {"source freshness", "source snapshot-freshness"}
)
WRITING = frozenset({"build", "clone", "retry", "run", "run-operation", "seed", "snapshot", "test"})
SCANNING = WRITING | {"show", "source freshness", "source snapshot-freshness"}
RUNNING_NO_CODE = frozenset({"clean", "debug", "deps", "docs serve", "list", "ls", "parse"})
COMMANDS = frozenset(command.split()[0] for command in READ_ONLY | WRITING)
ONLY_DBT_2 = frozenset({"fmt", "format", "license", "lint", "login", "man", "system"})
"""None of them runs a project's code in the warehouse."""

SCOPE_FLAGS = {
    "--project-dir": "project_dir",
    "--profiles-dir": "profiles_dir",
    "--profile": "profile",
    "--target": "target",
    "-t": "target",
    "--vars": "vars",
}
SPEND_FLAGS = {"--budget": "budget", "--session-ceiling": "session_ceiling"}
SPEND_SWITCHES = {"--confirm": "confirm", "--no-session-ceiling": "no_session_ceiling"}
MEASURE_SWITCHES = ("--verify", "--no-verify", "--attribute-rows", "--no-attribute-rows")
_FROM_WORKING_DIRECTORY = ("--log-path", "--record-timing-info", "-r", "--partial-parse-file-path")
_FREE_TEXT = ("--vars", "--args", "--inline", "--sql")
_GLOBAL_WITH_VALUE = {*SCOPE_FLAGS, *_FROM_WORKING_DIRECTORY, "--state", "--defer-state", *SPEND_FLAGS}


def position_of(args: Sequence[str], commands: Collection[str]) -> int | None:
    """Where the command's name is. Global flags may come first, and their values may look like commands."""
    for at, word in enumerate(args):
        after_flag = at > 0 and args[at - 1].startswith("-") and "=" not in args[at - 1]
        if word in commands and not (after_flag and args[at - 1] in _GLOBAL_WITH_VALUE):
            return at
        if not word.startswith("-") and not after_flag:
            return None
    return None


def command_of(args: Sequence[str]) -> str | None:
    at = position_of(args, COMMANDS)
    if at is None or args[at] not in _GROUPS:
        return None if at is None else args[at]
    return next((f"{args[at]} {word}" for word in args[at + 1 :] if f"{args[at]} {word}" in READ_ONLY), args[at])


def split_values(args: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words before `--`, and the rest, which are values whatever they look like."""
    end = args.index("--") if "--" in args else len(args)
    return list(args[:end]), list(args[end:])


def with_short_flags_apart(args: Sequence[str]) -> list[str]:
    """`-ftprod` as `-f -t prod`, which is how dbt reads it."""
    words, values = split_values(args)
    apart = []
    for at, word in enumerate(words):
        joined = re.fullmatch(r"-([dfqx]*)(?:([mst])=?(.*))?", word, re.DOTALL)
        if len(word) > 2 and joined and not (at and words[at - 1] in _FREE_TEXT):
            apart += [*(f"-{letter}" for letter in joined[1] + (joined[2] or "")), *filter(None, [joined[3]])]
        else:
            apart.append(word)
    return apart + values


def take_flags(args: Sequence[str], flags: Collection[str]) -> tuple[list[str], list[str]]:
    """Some flags, each with the words that follow it up to the next flag, and the other words."""
    words, values = split_values(args)
    command = position_of(words, COMMANDS)
    taken, rest, taking = list[str](), list[str](), False
    for at, word in enumerate(words):
        taking = word.partition("=")[0] in flags if word.startswith("-") else taking and at != command
        (taken if taking else rest).append(word)
    return taken, rest + values


def with_flags(args: Sequence[str], flags: Sequence[str]) -> list[str]:
    words, values = split_values(args)
    return [*words, *flags, *values]


def as_selector(fqn: Sequence[str], path: str | None) -> str:
    """For one node. Its `path` tells it from a folder of the same name."""
    parts = [f"fqn:{'.'.join(fqn)}", *([f"file:{PureWindowsPath(path).name}"] if path else [])]
    # A space or a comma would end the selector. `?` matches any one character.
    return ",".join(re.sub(r"[\s,+*\[\]]", "?", part) for part in parts)


def needs_project(args: Sequence[str]) -> bool:
    return not ({"--help", "-h"} & set(args[-1:]) or command_of(args) in ("init", *_GROUPS))


def take_scope(scope: Scope, args: Sequence[str]) -> tuple[Scope, list[str]]:
    """Move the shared flags into a `Scope`, and make paths absolute, since the working directory changes."""
    rest, words = [], iter(args)
    for word in words:
        if word == "--":
            rest += [word, *words]
            break
        flag, equals, value = word.partition("=")
        if word in MEASURE_SWITCHES:
            scope = replace(scope, measure=not word.startswith("--no-"))
            continue
        if word in SPEND_SWITCHES:
            scope = _spending(scope, SPEND_SWITCHES[word], True)
            continue
        if flag not in (*SCOPE_FLAGS, *SPEND_FLAGS, *_FROM_WORKING_DIRECTORY):
            rest.append(word)
            continue
        given = value if equals else next(words, None)
        if given is None:
            raise DexError(f"{flag} needs a value.")
        if flag in SCOPE_FLAGS:
            scope = replace(scope, **_named(SCOPE_FLAGS[flag], given))
        elif flag in SPEND_FLAGS:
            scope = _spending(scope, SPEND_FLAGS[flag], given)
        else:
            rest += [flag, str(Path(given).absolute())]
    return scope, rest


def take_values(args: Sequence[str], flags: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """The values of some flags, and the other words."""
    before, after = split_values(args)
    values, rest, words = {}, [], iter(before)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag not in flags:
            rest.append(word)
        elif (given := value if equals else next(words, None)) is None:
            raise DexError(f"{flag} needs a value.")
        else:
            values[flag] = given
    return values, rest + after


def take_production(scope: Scope, args: Sequence[str]) -> tuple[Scope, list[str]]:
    """For our own commands. In dbt's, these flags are dbt's."""
    values, rest = take_values(args, ["--state"])
    words, after = split_values(rest)
    state = str(Path(values["--state"]).expanduser().absolute()) if values else scope.state
    scope = replace(scope, state=state, defer=scope.defer and "--no-defer" not in words)
    return scope, [word for word in words if word != "--no-defer"] + after


def _spending(scope: Scope, name: str, value: object) -> Scope:
    return replace(scope, spend=replace(scope.spend, **_named(name, value)))


def _named(name: str, value: object) -> dict[str, Any]:
    return {name: value}


def without_values(args: Sequence[str]) -> list[str]:
    """The arguments as they may be stored: free text can hold secrets."""
    hidden = ["..." if at and args[at - 1] in _FREE_TEXT else word for at, word in enumerate(args)]
    return [
        f"{word.partition('=')[0]}=..." if word.startswith(tuple(f"{f}=" for f in _FREE_TEXT)) else word
        for word in hidden
    ]
