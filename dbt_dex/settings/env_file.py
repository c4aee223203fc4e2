"""From 1.12, dbt reads the nearest `.env` as it is imported. Reading it first gives a command one environment."""

import os
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from dbt_dex.settings.dbt_args import position_of

# A branch must not steer its own review, and a server would hand on the values that it started with.
_LEFT_TO_DBT = ("ci", "mcp")


def read_env_file(args: Sequence[str]) -> None:
    try:
        here = Path.cwd()
    except OSError:
        return
    nearby = any(os.path.exists(folder / ".env") for folder in (here, *here.parents))
    if nearby and position_of(args, _LEFT_TO_DBT) is None and _dbt_reads_it():
        dotenv = import_module("dotenv")
        try:
            dotenv.load_dotenv(dotenv.find_dotenv(usecwd=True), override=False)
        except (OSError, ValueError):
            return  # dbt says so, if the command needs dbt.
        if hasattr(time, "tzset"):
            time.tzset()


def _dbt_reads_it() -> bool:
    from importlib.metadata import distributions

    return any(not found.version.startswith("1.11.") for found in distributions(name="dbt-core"))
