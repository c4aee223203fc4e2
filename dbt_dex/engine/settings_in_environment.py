"""Keeps the environment's settings for the user's dbt commands from those of a project of our own."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from dbt.cli.main import cli

_OF_THE_PROFILE = ("TARGET", "PROFILE", "PROFILES_DIR", "SEND_ANONYMOUS_USAGE_STATS")


@contextmanager
def without_dbts_settings(but: Collection[str]) -> Iterator[None]:
    given = (option.envvar for command in (cli, *cli.commands.values()) for option in command.params if option.envvar)
    names = (name for each in given for name in ([each] if isinstance(each, str) else each))
    settings = {name.removeprefix("DBT_").removeprefix("ENGINE_") for name in names} - {*_OF_THE_PROFILE}
    variables = {f"DBT_{engine}{name}" for name in (*settings, "DEX_STATE") for engine in ("", "ENGINE_")} - {*but}
    saved = {name: os.environ.pop(name) for name in variables & os.environ.keys()}
    try:
        yield
    finally:
        os.environ.update(saved)
