"""Keeps one login for all of a command's own queries. dbt would close it after each parse and each step of a run."""

import copy
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dbt.adapters.exceptions import FailedToConnectError

from dbt_dex.engine.patches import declared
from dbt_dex.engine.warehouse.database import DbtDatabase

# Gateways drop an idle connection without a word, some after four minutes.
_MOST_IDLE_SECONDS = 180.0
BUSY_SECONDS = 15.0
"""How long to wait for one holder of a database file. A queue that moves is waited for to its end."""


class Logins:
    def __init__(
        self, database: DbtDatabase, overrides: Callable[[], dict[str, Any]], may_keep: Callable[[], bool]
    ) -> None:
        """`overrides` are laid over the profile. `may_keep` says whether someone will call `close` in the end."""
        self._database, self._overrides, self._may_keep = database, overrides, may_keep
        self._connections = connections = database.adapter.connections
        self._open = declared.OPEN.install(lambda _: self._opening, connections)
        self._close = declared.CLOSE.install(lambda _: self._closing, connections)
        self._clear = declared.CLEAR.install(lambda _: self._clearing, connections)
        self._lock = threading.Lock()
        self._spare: tuple[Any, float] | None = None
        self._closed = False
        self._busy_since: dict[str, float] = {}

    def close(self) -> None:
        self._closed = True
        for connection in (self._take_spare(), *list(self._connections.thread_connections.values())):
            if connection and connection.state == "open":
                with suppress(Exception):
                    self._close(connection)

    def _opening(self, connection: Any) -> Any:
        if connection.state == "open":
            return connection
        warehouse, name = self._database.warehouse, connection.name or ""
        # dbt's listings borrow our login, which pays for it. Nodes, hooks and cancels keep sessions of their own.
        shared = warehouse.metered and (name == "dbt-dex" or name.startswith("list_")) and self._may_keep()
        if shared and (spare := self._take_spare()):
            # Adapters keep more than the handle there, such as the id by which they cancel.
            vars(connection).update(vars(spare), name=name)
            return connection
        if overrides := self._overrides():
            # The profile itself stays as it is: a change there would make dbt parse the whole project again.
            connection.credentials = copy.copy(connection.credentials)
            vars(connection.credentials).update(overrides)
        connection.dex_shared = shared
        self._open_when_free(connection)
        warehouse.after_login(self._database, connection.handle)
        return connection

    def _open_when_free(self, connection: Any) -> None:
        while True:
            try:
                self._open(connection)
                self._busy_since.clear()
                return
            except Exception as error:
                if not (busy := self._database.warehouse.why_busy(str(error))):
                    # A copy, since a statement's error is masked in place, as if it could quote rows.
                    self._database.thread.failed_login = FailedToConnectError(getattr(error, "msg", str(error)))
                    raise
            if not self._busy_since:
                print(f"{busy} Waiting for it.", file=sys.stderr, flush=True)
            if time.monotonic() - self._busy_since.setdefault(busy, time.monotonic()) > BUSY_SECONDS:
                raise FailedToConnectError(f"{busy} Close it there, or let it finish, and run the command again.")
            time.sleep(0.1)

    def _closing(self, connection: Any) -> Any:
        # In the middle of a statement, the adapter is cancelling it or is about to try it on a new connection.
        if not getattr(self._database.thread, "free", False):
            self._put_aside(connection)
        # BigQuery's adapter would close the handle that a failed login never made.
        return connection if connection.state in ("closed", "init", "fail") else self._close(connection)

    def _clearing(self) -> None:
        # Snowflake and ClickHouse do not close what is released.
        connection = self._connections.get_if_exists()
        self._clear()
        if getattr(connection, "dex_shared", False):
            with suppress(Exception):
                self._closing(connection)

    def _put_aside(self, connection: Any) -> None:
        if self._closed or connection.state != "open" or not getattr(connection, "dex_shared", False):
            return
        with suppress(Exception):  # Then it is broken, and is closed like any other.
            self._database.warehouse.end_transaction(connection)  # Its locks would hold up the build.
            connection.transaction_open = False
            with self._lock:
                if not self._spare:
                    self._spare = (copy.copy(connection), time.monotonic())
                    connection.state, connection.handle = "closed", None

    def _take_spare(self) -> Any:
        with self._lock:
            spare, self._spare = self._spare, None
        if spare and time.monotonic() - spare[1] > _MOST_IDLE_SECONDS:
            with suppress(Exception):
                self._close(spare[0])
            return None
        return spare[0] if spare else None
