"""The project's dbt adapter as our own work uses it: logging in, cancelling, and telling a lost connection."""

import contextvars
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, TypeVar

from dbt_common.exceptions import DbtRuntimeError

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError, QueryError, Unreachable
from dbt_dex.base.findings import CANCELED
from dbt_dex.engine.patches import declared
from dbt_dex.engine.warehouse.masking import mask_errors
from dbt_dex.plugin_host.manager import Plugins
from dbt_dex.privacy import is_secret_name, redact
from dbt_dex.warehouses.description import Warehouse

Item = TypeVar("Item")
_WORTH_A_LOGIN = 3.0  # Seconds of work for each extra thread.


class Connection(ABC):
    def __init__(self, adapter: Any, plugins: Plugins) -> None:
        self.adapter = adapter
        self.type: str = adapter.type()
        self.warehouse: Warehouse = plugins.hook.dex_warehouse(adapter_type=self.type) or Warehouse()
        self.profile: Mapping[str, Any] = adapter.config.credentials.to_dict(omit_none=True)
        self.thread = threading.local()
        """Tells the gate whose statement this thread is sending."""
        self.cancellation = cancelling.current()
        self.judged_as: str | None = None
        """What the gate reads in place of the next statement, which wraps it in SQL of our own."""
        self._unreachable: str | None = None
        self._answered = False
        mask_errors(adapter, self.thread, self.redact)
        declared.ERROR_HANDLER.install(self._noting_cuts, adapter.connections)

    def on_threads(self, work: Callable[[Item], object], items: Sequence[Item]) -> None:
        """Do work that waits on the warehouse. More of the target's threads join once the rest looks slow."""
        pending, helpers, started = deque(items), list[Future[None]](), time.monotonic()

        def take() -> bool:
            try:
                item = pending.popleft()
            except IndexError:
                return False
            work(item)
            return True

        def assist() -> None:
            try:
                while take():
                    pass
            finally:
                self.adapter.connections.release()

        with ThreadPoolExecutor(self.adapter.config.threads) as pool:
            try:
                while take():
                    left = (time.monotonic() - started) * len(pending) / (len(items) - len(pending))
                    # On a free warehouse a login costs nothing.
                    worth = left / _WORTH_A_LOGIN if self.warehouse.metered else len(pending) / 4
                    for _ in range(len(helpers) + 1, int(min(self.adapter.config.threads, len(pending), worth))):
                        helpers.append(pool.submit(contextvars.copy_context().run, assist))
            finally:
                pending.clear()
        for helper in helpers:
            helper.result()

    def redact(self, message: str, sql: str | None = None) -> str:
        return redact(message, self._secrets, sql)

    def why_unreachable(self) -> str | None:
        """Ask the warehouse a trivial question, to tell a lost connection from a bad query."""
        if self._unreachable is None:
            try:
                self.connect()
                with self.stoppable(), self.unmetered():
                    self.adapter.execute("select 1", fetch=True)
                self._answered = True
            except Exception as error:
                # After a failed login the adapter has no handle, and fails on that.
                failed = getattr(self.adapter.connections.get_if_exists(), "state", None) == "fail"
                self._give_up(getattr(self.thread, "failed_login", error) if failed else error)
        return self._unreachable

    @property
    def cut(self) -> str | None:
        """Why the connection was lost, if it was. A table that has seemed missing since then may well exist."""
        return self._unreachable if self._answered else None

    def require_reachable(self) -> None:
        """Once it is known not to be, each further login would only wait for its timeout."""
        if self._unreachable:
            raise Unreachable(self._unreachable)

    def require_unbroken(self) -> None:
        if self.cut:
            raise DexError(f"The command stopped half way: {self.cut}.", "Run it again.")

    def _give_up(self, error: Exception) -> None:
        cause = " ".join(self._text_of(error).split()).rstrip(".")
        self._unreachable = self._unreachable or f"the warehouse is out of reach ({cause})"

    def _noting_cuts(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        """For a macro's query on our connection. A driver that reconnects would answer the trivial question."""

        @contextmanager
        def noting(*args: Any, **kwargs: Any) -> Iterator[None]:
            try:
                with handler(*args, **kwargs):
                    yield
            except Exception as error:
                connection = self.adapter.connections.get_if_exists()
                if connection and connection.name == "dbt-dex" and self.warehouse.is_cut(str(error)):
                    self._give_up(error)
                raise

        return noting

    @contextmanager
    def unmetered(self, *, judged: bool = True) -> Iterator[None]:
        """For statements that scan nothing. Unless `judged`, they skip the guards too: a cancel, a dry run."""
        outer = vars(self.thread).copy()
        self.thread.free, self.thread.unjudged = True, not judged or outer.get("unjudged", False)
        try:
            yield
        finally:
            self.thread.free, self.thread.unjudged = outer.get("free", False), outer.get("unjudged", False)

    def handle(self) -> Any:
        """The driver's own connection, for this thread."""
        self.connect()
        return self.adapter.connections.get_thread_connection().handle

    def connect(self) -> None:
        """Give this thread a connection, which opens when first used."""
        connection = self.adapter.connections.get_if_exists()
        if connection is None or connection.state == "closed":
            self.adapter.acquire_connection("dbt-dex")

    @contextmanager
    def querying(self, *, metered: bool = False) -> Iterator[None]:
        """For calls into the adapter: connects, and raises only `QueryError`, or `KeyboardInterrupt` on a cancel."""
        self.require_reachable()
        try:
            self.connect()
            with self.stoppable(), self._own(), nullcontext() if metered else self.unmetered():
                yield
            self._answered = True
        except Exception as error:
            if self.warehouse.is_cut(str(error)):
                self._give_up(error)
            # Some drivers hold a failed transaction open, and refuse all else until it is rolled back.
            connection = self.adapter.connections.get_if_exists()
            if connection and connection.state == "open":
                with suppress(Exception):
                    connection.handle.rollback()
            reason = self.why_unreachable()
            raise (Unreachable(reason) if reason else QueryError(self._text_of(error, values=metered))) from error

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Around whatever this thread sends. A cancel keeps it from starting, or stops it in the warehouse."""
        thread, cancellation = self.thread, self.cancellation
        if cancelling.shielded() or getattr(thread, "stoppable", False):
            yield
            return
        cancelling.check()
        if cancellation.requested:
            raise DbtRuntimeError(CANCELED.message)  # This thread is one of dbt's.
        connection, context = self.adapter.connections.get_if_exists(), contextvars.copy_context()
        try:
            thread.stoppable = True
            with cancellation.stopped_by(lambda: context.run(self.stop, connection)):
                yield
        except Exception:
            cancelling.check()
            raise
        finally:
            thread.stoppable = False

    @abstractmethod
    def stop(self, connection: Any) -> None:
        """For a thread other than the statement's, with a copy of its context."""

    @contextmanager
    def _own(self) -> Iterator[None]:
        outer, self.thread.own = getattr(self.thread, "own", False), True
        try:
            yield
        finally:
            self.thread.own = outer

    def _text_of(self, error: Exception, *, values: bool = False) -> str:
        """A query that read rows can fail with one of their `values` in its message."""
        return self.redact(str(getattr(error, "msg", None) or error).strip(), "" if values else None)

    @cached_property
    def _secrets(self) -> list[str]:
        def within(value: Any, secret: bool) -> list[str]:
            if isinstance(value, Mapping):
                return [text for key, inner in value.items() for text in within(inner, is_secret_name(str(key)))]
            if isinstance(value, list):
                return [text for inner in value for text in within(inner, secret)]
            return [value] if secret and isinstance(value, str) else []

        return within(self.profile, False)
