"""Starts, finds and ends workers. A worker holds a lock on a file that names its process group."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbt_dex.worker.address import folder
from dbt_dex.worker.client import PATIENCE_SECONDS, ask


def start(path: str, environment: dict[str, str]) -> socket.socket | None:
    """Start a worker, unless there is one, and do not wait. Returns the socket on which it is told what to load."""
    told, tell = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    tell.setblocking(False)
    with suppress(OSError), told, open(f"{path}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock.truncate(0)
        python = [sys.executable, *subprocess._args_from_interpreter_flags(), "-P"]  # type: ignore[attr-defined]
        descriptors = [lock.fileno(), told.fileno(), tell.fileno()]
        worker = subprocess.Popen(
            [*python, "-m", "dbt_dex.worker", path, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            pass_fds=descriptors,
            start_new_session=True,
        )
        lock.write(str(worker.pid))
        worker.returncode = 0  # It outlives us on purpose.
        return tell
    tell.close()
    return None


def running() -> list[str]:
    """The sockets of this user's workers, one for each Python environment."""
    paths = (str(lock.with_suffix("")) for lock in sorted(Path(folder()).glob("*.lock")))
    return [path for path in paths if _group(path)]


def status(path: str) -> dict[str, Any]:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            return dict(json.loads(ask(connection, path, {}, [])))
    except (OSError, ValueError) as error:
        return {"pid": _group(path), "state": "hung" if isinstance(error, TimeoutError) else "starting"}


def end(path: str) -> None:
    """Commands that are running have process groups of their own, and go on."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    with suppress(OSError):
        if group := _group(path):
            Path(path).unlink(missing_ok=True)
            os.killpg(group, signal.SIGKILL)
        while _group(path) == group and group and time.monotonic() < deadline:
            time.sleep(0.005)


def _group(path: str) -> int | None:
    with suppress(OSError, ValueError), open(f"{path}.lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read())
    return None
