"""Has a command that runs in process start the worker, so that the very next command finds it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socket import socket

from dbt_dex.base.needs import LISTENERS, NEEDS


@contextmanager
def starting_a_worker(path: str, environment: dict[str, str]) -> Iterator[None]:
    """As soon as the command needs dbt, if there is a processor to spare. Otherwise when it has ended."""
    worker: socket | None = None

    def tell() -> None:
        from dbt_dex.worker.lifecycle import start

        nonlocal worker
        if (worker := worker or start(path, environment)) and NEEDS:
            with suppress(OSError):
                worker.send(json.dumps(NEEDS).encode())

    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    LISTENERS.extend([tell] if processors > 1 else [])
    yield
    LISTENERS.clear()
    if NEEDS:
        tell()
