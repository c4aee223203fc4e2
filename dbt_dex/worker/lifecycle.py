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


def start(path: str, needs: dict[str, Any], environment: dict[str, str]) -> None:
    """Start a worker that will load what the last command needed, unless there is one. It does not wait."""
    with suppress(OSError), open(f"{path}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock.truncate(0)
        python = [sys.executable, *subprocess._args_from_interpreter_flags(), "-P"]  # type: ignore[attr-defined]
        worker = subprocess.Popen(
            [*python, "-m", "dbt_dex.worker", path, str(lock.fileno()), json.dumps(needs)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(worker.pid))
        worker.returncode = 0  # It outlives us on purpose.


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
