"""The only code that imports dbt. Importing this package checks dbt's version and loads it."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import SpawnContext
from typing import Any

from dbt_dex.base import needs
from dbt_dex.engine.patches import declared, fit, generated_code
from dbt_dex.engine.patches.versions import dbt_version as dbt_version


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """dbt makes millions of long-lived objects, and scanning them again and again is a third of its time."""
    usual = gc.get_threshold()
    gc.set_threshold(150_000, 5, 100)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class _ThreadLocks(SpawnContext):
    """dbt runs only threads. Its own locks are the system's: they need a helper process, and forks would share them."""

    Lock: Any = staticmethod(threading.Lock)
    RLock: Any = staticmethod(threading.RLock)


LOADED_VERSION = dbt_version()
needs.note()
with rare_garbage_collection(), fit.loading(LOADED_VERSION), generated_code.while_importing():
    declared.LOCKS.install(lambda _: _ThreadLocks())
    import dbt.cli.main  # noqa: F401
