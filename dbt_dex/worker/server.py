"""The worker: it accepts, forks and does nothing else, so it has one thread and never keeps a client waiting.

Loading is done by a fork of it too, which then takes its place.
"""

import gc
import json
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from dbt_dex.worker import child, preload
from dbt_dex.worker.address import idle_seconds

_TICK_SECONDS = 5
# dbt's decoder keeps a little of each parse that it reads, so a worker that is never idle retires.
_MOST_LOADS = 400


class Server:
    def __init__(self, path: str, lock: int, told: int, tell: int) -> None:
        """The last two are the ends of the socket on which commands say what they have needed."""
        self._path, self._lock = path, lock
        self._origins = preload.Origins()
        self._idle_seconds = idle_seconds()
        self._used_at = time.monotonic()
        self._loads = 0
        self._needs: dict[str, Any] = {}
        self._steps: list[Callable[[], None]] = []
        self._successor: int | None = None
        """While one is loading, the pipe on which it will say that it is ready."""
        self._listener = socket.socket(socket.AF_UNIX)
        self._told, self._tell = socket.socket(fileno=told), socket.socket(fileno=tell)
        for end in (self._told, self._tell):
            end.set_inheritable(False)
            end.setblocking(False)

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        gc.disable()
        self._load(preload.code)
        Path(self._path).unlink(missing_ok=True)
        self._listener.bind(self._path)
        self._listener.listen(128)
        self._listener.setblocking(False)
        while time.monotonic() - self._used_at < self._idle_seconds and os.path.exists(self._path):
            if self._steps and self._successor is None:
                if self._loads >= _MOST_LOADS:
                    break
                self._hand_over(self._steps.pop(0))
                continue
            news = self._told.fileno() if self._successor is None else self._successor
            ready = select.select([self._listener, news], [], [], min(_TICK_SECONDS, self._idle_seconds))[0]
            if self._listener in ready:
                self._accept()
            elif ready and self._successor is None:
                self._want(json.loads(self._told.recv(65536)))
            elif ready:
                if os.read(news, 1):
                    os._exit(0)
                os.close(news)  # It could not load that, so commands go on loading it themselves.
                self._successor = None
        Path(self._path).unlink(missing_ok=True)
        os.killpg(0, signal.SIGKILL)

    def _want(self, needs: dict[str, Any]) -> None:
        from dbt_dex.engine.patches import warm

        self._used_at = time.monotonic()
        self._needs = (self._needs if needs.get("project") == self._needs.get("project") else {}) | needs
        self._steps = warm.steps(self._needs)

    def _load(self, step: Callable[[], None]) -> None:
        self._loads += 1
        with self._origins.watching():
            step()
        gc.unfreeze()
        gc.collect()
        gc.freeze()  # A child that scanned these objects would have to copy every page that they are on.

    def _hand_over(self, step: Callable[[], None]) -> None:
        done, tell_done = os.pipe()
        if os.fork():
            os.close(tell_done)
            self._successor = done
            return
        os.close(done)
        try:
            self._load(step)
        except BaseException:
            os._exit(1)
        with suppress(OSError):
            os.write(tell_done, b"1")
        os.close(tell_done)

    def _accept(self) -> None:
        try:
            connection = self._listener.accept()[0]
        except BlockingIOError:  # For a moment, a worker and its successor both listen.
            return
        with connection:
            if not os.fork():
                self._answer(connection)

    def _answer(self, connection: socket.socket) -> NoReturn:
        try:
            self._listener.close()
            for descriptor in filter(None, (self._lock, self._successor)):
                os.close(descriptor)
            request, descriptors = child.receive(connection)
            if not request:
                connection.sendall(json.dumps(self._status()).encode())
            elif self._origins.hold_in(child.take_environment(request)):
                self._told.close()
                child.run(connection, request, descriptors, self._tell)
            else:
                Path(self._path).unlink(missing_ok=True)
                os.killpg(0, signal.SIGKILL)
        finally:
            os._exit(0)

    def _status(self) -> dict[str, Any]:
        busy = self._steps or self._successor is not None or select.select([self._told], [], [], 0)[0]
        return {
            "pid": os.getppid(),
            "state": "loading" if busy else "ready",
            "python": sys.executable,
            "project": self._needs.get("project"),
            "leaves_in_seconds": round(self._used_at + self._idle_seconds - time.monotonic()),
        }
