"""One command's use of dbt. dbt keeps its state in globals, so sessions take turns and clean up after themselves."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from dbt.adapters.factory import reset_adapters
from dbt.deprecations import reset_deprecations
from dbt_common.events.event_manager_client import cleanup_event_logger

from dbt_dex.base import cancelling
from dbt_dex.base.scope import Scope
from dbt_dex.base.swapping import swapped
from dbt_dex.engine import rare_garbage_collection
from dbt_dex.engine.parse_cache import discard_unsafe_caches
from dbt_dex.engine.patches import declared
from dbt_dex.engine.patches.dbt_2_settings import dbt_2_settings, dbt_2_values
from dbt_dex.engine.patches.profile_errors import naming_keys_in_place_of_values
from dbt_dex.engine.patches.shortcuts import shortcuts
from dbt_dex.plugin_host.manager import Plugins
from dbt_dex.settings.config import Config
from dbt_dex.settings.dbt_program import Program, find_dbt_2, read_as_dbt_2_does

_ONE_AT_A_TIME = threading.RLock()


@dataclass
class Session:
    scope: Scope
    root: Path
    profiles_dir: Path
    config: Config
    plugins: Plugins
    scratch: Path
    at_exit: ExitStack
    policy_vars: Mapping[str, Any] | None = None
    """Vars from which the guards take their policy, in place of the project's own."""
    writes_files: bool = True
    """`ci` leaves out every write to a file, so there a path that production has too does no harm."""

    @cached_property
    def dbt_2(self) -> Program | None:
        """The user's dbt, where that is dbt 2."""
        return find_dbt_2(self.config)

    def location_flags(self, root: Path | None = None) -> list[str]:
        profiles = ["--profiles-dir", str(self.profiles_dir)] if self.profiles_dir.is_dir() else []
        return ["--project-dir", str(root or self.root), *profiles]

    def quiet_flags(self) -> list[str]:
        """For the dbt commands that are ours: no console output, no log and no telemetry."""
        logs = ["--log-level", "none", "--log-level-file", "none", "--log-path", str(self.scratch)]
        return [*logs, "--no-print", "--no-send-anonymous-usage-stats"]

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))


@contextmanager
def open_session(scope: Scope, config: Config | None = None, plugins: Plugins | None = None) -> Iterator[Session]:
    """The config and the plugins are the project's own, unless others are given."""
    with _ONE_AT_A_TIME, ExitStack() as stack:
        root, environment = scope.root(), dict(os.environ)
        stack.callback(_forget_variables, environment)
        if not config:  # `ci` gives one, and a branch must not steer its own review.
            config = Config.load(root)
            read_as_dbt_2_does(config, [Path.cwd(), root])
        profiles_dir = scope.profiles()
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="dbt-dex-", ignore_cleanup_errors=True)))
        stack.enter_context(chdir(scope.workdir()))
        stack.enter_context(rare_garbage_collection())
        discard_unsafe_caches(root)
        stack.enter_context(shortcuts(root))
        # Under `| head`, each later line of dbt's would print a traceback.
        stack.enter_context(swapped(logging, "raiseExceptions", False))
        stack.enter_context(declared.CLOSING_EVENTS.applied(_unless_canceled))
        stack.enter_context(naming_keys_in_place_of_values())
        stack.callback(_release)
        session = Session(
            scope.with_default_target(config.dbt_target),
            root,
            profiles_dir,
            config,
            plugins or Plugins(root, config),
            scratch,
            stack,
        )
        stack.enter_context(dbt_2_settings(lambda: session.dbt_2))
        stack.enter_context(dbt_2_values(lambda: session.dbt_2))
        yield session


def _unless_canceled(fire_event: Callable[..., None]) -> Callable[..., None]:
    """dbt's closing words would show the interrupt as a crash, on standard output if its log is not set up yet."""
    return lambda *args, **kwargs: None if cancelling.current().requested else fire_event(*args, **kwargs)


def release_files() -> None:
    """dbt-duckdb keeps its file open, and so locked, after a command."""
    if duckdb := sys.modules.get("dbt.adapters.duckdb.connections"):
        opened = duckdb.DuckDBConnectionManager._ENV
        duckdb.DuckDBConnectionManager.close_all_connections()
        # With a cursor still about, it would leave the file to the garbage collector.
        if close := getattr(opened, "close", None):
            with suppress(Exception):
                close()


@cancelling.uninterrupted()
def _release() -> None:
    reset_adapters()
    reset_deprecations()
    cleanup_event_logger()
    release_files()


def _forget_variables(environment: dict[str, str]) -> None:
    """Those of a project's .env file, which we or dbt 1.12 have loaded into the process."""
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
