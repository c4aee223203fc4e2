"""Stops running statements from another thread, when the command is canceled or a cap is reached."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from dbt_common.exceptions import DbtRuntimeError

from dbt_dex.base import cancelling
from dbt_dex.base.findings import CANCELED

if TYPE_CHECKING:
    from dbt_dex.engine.warehouse.database import Database


@contextmanager
def stoppable(database: Database) -> Iterator[None]:
    """Around whatever this thread sends. A cancel keeps it from starting, or stops it in the warehouse."""
    thread, cancellation = database.thread, database.cancellation
    if cancelling.shielded() or getattr(thread, "stoppable", False):
        yield
        return
    cancelling.check()
    if cancellation.requested:
        raise DbtRuntimeError(CANCELED.message)  # This thread is one of dbt's.
    connection, context = database.adapter.connections.get_if_exists(), contextvars.copy_context()
    try:
        thread.stoppable = True
        with cancellation.stopped_by(lambda: context.run(stop, database, connection)):
            yield
    except Exception:
        cancelling.check()
        raise
    finally:
        thread.stoppable = False


def stop(database: Database, connection: Any) -> None:
    """For a thread other than the statement's, with a copy of its context."""
    if database.warehouse.can_cancel and connection and connection.state == "open":
        with suppress(Exception, KeyboardInterrupt), database.unmetered(judged=False):
            database.warehouse.cancel(database, connection)
