"""The only code that imports dbt. Importing this package checks dbt's version and loads it."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from multiprocessing.context import SpawnContext
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.engine.patches import declared, generated_code

SUPPORTED = ("1.11", "1.12")


def dbt_version() -> str:
    fix = "Install it beside dbt-dex, with your adapter: pip install 'dbt-core>=1.11,<1.13' dbt-duckdb"
    try:
        installed = version("dbt-core")
    except PackageNotFoundError:
        raise DexError("dbt is not installed in this environment.", fix) from None
    if ".".join(installed.split(".")[:2]) not in SUPPORTED:
        raise DexError(f"dbt-core {installed} is not supported; dbt-dex needs {' or '.join(SUPPORTED)}.", fix)
    return installed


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


dbt_version()
with rare_garbage_collection(), generated_code.while_importing():
    declared.LOCKS.install(lambda _: _ThreadLocks())
    import dbt.cli.main  # noqa: F401
