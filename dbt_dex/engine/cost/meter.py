"""Counts what statements spend, caps each at the server, and stops the run when its allowance is gone."""

import contextvars
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from dbt_dex.base.amounts import Unit, show_amount
from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.files.dbt_package import macros
from dbt_dex.sql.effects import Effects

# Cancelling takes a moment, so the run stops a little early in order to end within its allowance.
_STOP_AT = 0.95
_WATCH_EVERY = 0.02
_CANCEL_EVERY = 0.25
_SERVER_GRACE = 2.0
_PROGRAM_STOPS_IN = 0.1
_TIDY_SECONDS = 5.0
_SETTING_LASTS = 30.0  # ClickHouse forgets a session that is idle for a minute.
# Read once for each command: later, a session would show the cap that an earlier meter set.
_SERVER_LIMITS = WeakKeyDictionary[DbtDatabase, list[tuple[Any, ...]]]()
_TRANSACTIONS = {"begin", "start", "commit", "end", "rollback"}
_TIDYING = _TRANSACTIONS | {"alter", "drop", "grant", "revoke", "comment", "show", "set", "use"}


@dataclass(frozen=True)
class Limits:
    statement_seconds: float = inf
    run_seconds: float = inf
    statement_bytes: float = inf
    run_bytes: float = inf


@dataclass
class Running:
    node: str | None
    connection: Any
    seconds: float
    """Its cap."""
    bytes: float
    """What it is expected to bill, and then what it did."""
    must_finish: bool
    started: float
    stop: Callable[[], None] | None
    grace: float
    """How long the server gets to end it first."""
    cancelled: float = -inf


class Exhausted(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def can_stop(database: DbtDatabase) -> bool:
    """Whether a statement that runs too long is ended, by the server or else by us."""
    warehouse = database.warehouse
    capped = warehouse.unit == "bytes" or macros().server_timeout(database.type)
    return bool(capped or (warehouse.can_cancel and database.adapter.is_cancelable()))


class Meter:
    def __init__(self, database: DbtDatabase, limits: Limits, report: Callable[[Finding], None]) -> None:
        self._database, self._warehouse, self.limits, self._report = database, database.warehouse, limits, report
        self._timeout = macros().server_timeout(database.type)
        self._by_the_clock = self._warehouse.by_the_clock(database)
        self.by_node: dict[str, float] = {}
        self.by_query: dict[str, float] = {}
        """The seconds that each of our own queries took, if it ran to its end."""
        self._rolls_back = self._warehouse.rolls_back and self._warehouse.has_transactions(database)
        self._lock = threading.RLock()
        self._thread = database.thread
        """Has the node that has `begun` or `written` here. The gate clears both after each node or batch of one."""
        self._running: dict[Hashable, Running] = {}
        self._seconds = self._bytes = self._first_start = self._last_end = 0.0
        self._capped_elsewhere = True
        self._exhausted: Finding | None = None
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=contextvars.copy_context().run, args=(self._watch,), daemon=True)

    def spent(self, unit: Unit) -> float:
        with self._lock:
            now = time.monotonic()
            if unit == "bytes":
                return self._bytes + sum(running.bytes for running in self._running.values())
            if self._by_the_clock:
                return (now if self._running else self._last_end) - self._first_start
            return self._seconds + sum(now - running.started for running in self._running.values())

    @property
    def capped_by_server(self) -> bool:
        return (bool(self._timeout) and self._capped_elsewhere) or self._warehouse.unit == "bytes"

    @property
    def seconds_for_one(self) -> float:
        """The most that a statement may take if it starts now."""
        return min(self.limits.statement_seconds, self.limits.run_seconds - self.spent("seconds"))

    def cap_elsewhere(self, *, by_package: bool) -> dict[str, str]:
        """The variables with which the server caps the statements of another program, where there are any."""
        seconds, found = self.seconds_for_one, {}
        if self._timeout and seconds < inf and not by_package:
            with self._database.querying():
                found = self._warehouse.environment_with(self._database, self._setting(self._timeout, seconds))
        self._capped_elsewhere = bool(found) or by_package
        return found

    def began(self, key: str, node: str | None, stop: Callable[[], None]) -> None:
        """Count and watch a statement that another program has sent. `stop` ends that program."""
        with self._lock:
            grace = _SERVER_GRACE if self.capped_by_server else 0
            self._start(key, Running(node, None, self.seconds_for_one, 0, False, time.monotonic(), stop, grace))
            if self._is_spent():
                self._exhaust("seconds")
                stop()

    def ended(self, key: str, seconds: float | None, *, failed: bool) -> None:
        """`seconds` is that program's own measure: we hear of a statement a little late."""
        with self._lock:
            running = self._running[key]
            if seconds is not None:
                running.started = time.monotonic() - seconds
                self._first_start = min(self._first_start, running.started)
            if failed or running.cancelled > 0:
                self._explain_failure(running)
            self._finish(key)

    def close(self) -> None:
        self._closed.set()

    @contextmanager
    def statement(self, sql: str | None, effects: Effects, node: str | None) -> Iterator[Running | None]:
        """Admit, cap and time one statement. `sql` is `None` for work that is not SQL, such as a Python model."""
        with (
            nullcontext() if effects.verbs == ["rollback"] else self._database.stoppable(),
            self._statement(sql, effects, node) as running,
        ):
            yield running

    @contextmanager
    def _statement(self, sql: str | None, effects: Effects, node: str | None) -> Iterator[Running | None]:
        if (sql and set(effects.verbs) <= _TRANSACTIONS) or threading.get_ident() in self._running:
            yield None
            return
        tidying = bool(sql) and set(effects.verbs) <= _TIDYING
        connection = self._database.adapter.connections.get_if_exists()
        if connection:
            _ = connection.handle  # Logging in is not the statement's time.
        priced = sql and not tidying and min(self.limits.statement_bytes, self.limits.run_bytes) < inf
        expected = 0.0
        with suppress(QueryError):  # Then the statement will fail too, and the server's cap holds either way.
            expected = (self._warehouse.dry_run(self._database, sql) or 0) if sql and priced else 0
        running, most_bytes = self._admit(node, connection, expected, tidying)
        try:
            if sql:
                self._cap(running, most_bytes)
            yield running
            if sql and getattr(self._thread, "own", False):
                self.by_query[sql] = time.monotonic() - running.started
            if node and any(not write.temporary for write in effects.writes):
                self._thread.written = node
        except Exception:
            # BigQuery does not bill a query that fails, but may bill a cancelled one, or the start of a script.
            if len(effects.verbs) <= 1 and running.cancelled < 0 and not self._database.cancellation.requested:
                running.bytes = 0
            self._explain_failure(running)
            if self._exhausted and getattr(self._thread, "own", False):
                raise QueryError("the budget ran out") from None  # The server would say only that it was canceled.
            raise
        finally:
            self._finish(threading.get_ident())

    def _admit(self, node: str | None, connection: Any, expected: float, tidying: bool) -> tuple[Running, float]:
        limits = self.limits
        with self._lock:
            # Stopping a node that has written would leave it half done, unless the warehouse rolls it back.
            must_finish = bool(node) and node == getattr(self._thread, "written", None) and not self._rolls_back
            must_finish |= tidying and [node] == getattr(self._thread, "begun", None) and self._is_spent()
            seconds, size = limits.run_seconds - self.spent("seconds"), limits.run_bytes - self.spent("bytes")
            if must_finish:
                seconds = _TIDY_SECONDS if self._rolls_back else max(limits.run_seconds, _TIDY_SECONDS)
                size = limits.run_bytes
            elif expected > limits.statement_bytes:
                message = f"A statement would scan {show_amount(expected, 'bytes')}, and the cap for one is"
                cap = show_amount(limits.statement_bytes, "bytes")
                raise Exhausted(Finding("statement_cap", "error", f"{message} {cap}.", _RAISE_CAP, node=node))
            elif self._is_spent() or expected > size:
                raise Exhausted(self._exhaust("bytes" if expected > size else "seconds"))
            now, deadline = time.monotonic(), self._database.deadline
            seconds = min(limits.statement_seconds, seconds, deadline[0] - now if deadline else inf)
            stop = partial(self._database.stop, connection) if self._warehouse.can_cancel else None
            grace = _SERVER_GRACE if self._timeout else 0
            running = Running(node, connection, seconds, expected, must_finish, now, stop, grace)
            self._start(threading.get_ident(), running)
            self._thread.begun = [node]
            return running, min(limits.statement_bytes, size)

    def _cap(self, running: Running, most_bytes: float) -> None:
        database, connection, timeout = self._database, running.connection, self._timeout
        if most_bytes < inf:
            self._warehouse.cap_bytes(running.connection, most_bytes)
        if not timeout or running.seconds == inf:
            return
        # A rollback undoes the setting where it is transactional. Elsewhere, a near enough one saves a round trip.
        last_handle, last_cap, since = getattr(connection, "dex_capped", (None, inf, 0))
        stands = connection.handle is last_handle and running.started - since < _SETTING_LASTS
        if self._warehouse.rolls_back or not (stands and 0.9 * last_cap <= running.seconds <= last_cap):
            try:
                setting = self._setting(timeout, running.seconds)
                self._warehouse.set_for_next_statement(database, connection.handle, setting)
            except Exception:
                # Some servers lack the setting, such as a Databricks cluster. The watchdog then does its work.
                if self._warehouse.rolls_back or not self._warehouse.can_cancel:
                    raise
                self._timeout = None
            connection.dex_capped = (connection.handle, running.seconds, running.started)

    def _setting(self, timeout: dict[str, Any], seconds: float) -> str:
        database = self._database
        if database not in _SERVER_LIMITS:
            shown = database.adapter.execute(timeout["show"], fetch=True)[1].rows
            _SERVER_LIMITS.setdefault(database, [tuple(row) for row in shown])
        return str(macros().timeout_sql(timeout, seconds, _SERVER_LIMITS[database]))

    def _start(self, key: Hashable, running: Running) -> None:
        if running.seconds < inf and not self._watchdog.ident:
            self._watchdog.start()
        self._first_start = self._first_start or running.started
        self._running[key] = running

    def _finish(self, key: Hashable) -> None:
        with self._lock:
            running = self._running.pop(key)
            self._last_end = time.monotonic()
            elapsed = self._last_end - running.started
            self._seconds, self._bytes = self._seconds + elapsed, self._bytes + running.bytes
            if running.node:
                amount = running.bytes if self._warehouse.unit == "bytes" else elapsed
                self.by_node[running.node] = self.by_node.get(running.node, 0) + amount

    def _explain_failure(self, running: Running) -> None:
        now, deadline = time.monotonic(), self._database.deadline
        if now - running.started < _STOP_AT * running.seconds or (deadline and now >= deadline[0]):
            return
        if running.seconds < self.limits.statement_seconds:
            self._exhaust("seconds")
        else:
            message = f"A statement was canceled at its cap of {show_amount(running.seconds, 'seconds')}."
            self._report(Finding("statement_cap", "error", message, _RAISE_CAP, node=running.node))

    def _is_spent(self) -> bool:
        return bool(self._exhausted) or self._at_the_limit()

    def _at_the_limit(self) -> bool:
        """Another program's statements go on spending while it stops, and it may run dozens at once."""
        with self._lock:
            theirs = sum(isinstance(key, str) for key in self._running)
            to_come = _PROGRAM_STOPS_IN * (min(theirs, 1) if self._by_the_clock else theirs)
            spent, limit = self.spent("seconds"), self.limits.run_seconds
            return spent >= _STOP_AT * limit or (spent + to_come >= limit and spent >= limit / 2)

    def _exhaust(self, unit: Unit) -> Finding:
        with self._lock:
            if not self._exhausted:
                limit = show_amount(self.limits.run_bytes if unit == "bytes" else self.limits.run_seconds, unit)
                fix = "Select less, or allow more. After a build, `dbt-dex retry` goes on from here."
                self._exhausted = Finding("budget_spent", "error", f"The run was stopped at its limit of {limit}.", fix)
                self._report(self._exhausted)
            return self._exhausted

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_EVERY):
            with self._lock:
                now, spent = time.monotonic(), self._at_the_limit()
                due = [
                    running
                    for running in self._running.values()
                    if (spent and not running.must_finish) or now - running.started > running.seconds + running.grace
                    if now - running.cancelled > _CANCEL_EVERY
                ]
                if due and spent:
                    self._exhaust("seconds")
            for running in due:
                if running.stop:  # Asked again if it still runs: a cancel can arrive before its statement.
                    running.cancelled = now
                    running.stop()


_RAISE_CAP = "Make the query cheaper, or raise `dex_statement_seconds` or `dex_statement_bytes`."
