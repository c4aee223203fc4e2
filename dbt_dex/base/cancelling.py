"""Cancels a command: on SIGINT, SIGTERM or SIGHUP, on a `KeyboardInterrupt`, and on `runs cancel`.

The interrupt alone would not do. A driver may block it or turn it into an error of its own, a library may swallow it,
and it reaches one thread only. So the request is kept, and is checked before each query, stored file and answer.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_ASK_EVERY = 0.25
_ECHO_SECONDS = 2.0  # A closed terminal and `timeout` both send their signal twice.
_STOP_SECONDS = 10.0


class Cancellation:
    """The cancellation state of one command. Any thread may use it."""

    def __init__(self) -> None:
        self.requested = False
        self.note = ""
        """What had been done by then, for the answer."""
        self.received: int | None = None
        """The first signal from outside."""
        self._signals: list[int] = []
        self._earlier_wakeup = -1
        self._stops: dict[Callable[[], None], threading.Event] = {}
        self._catchers = 0
        self._raised_at: float | None = None
        self._caught = self._reminding = False
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def request(self) -> None:
        self.requested = True
        if self._sockets:
            with suppress(OSError):
                self._sockets[1].send(b"\0")

    @contextmanager
    def catching(self) -> Iterator[None]:
        """A cancel interrupts this block, and the caller then checks `requested`. Outside, it is only recorded."""
        if self._sockets and not self._watcher.ident:
            self._watcher.start()
        try:
            try:
                self._catchers += 1
                yield
            finally:
                self._catchers -= 1
        except KeyboardInterrupt:
            self.request()
        except Exception:
            if not self.requested:  # Otherwise it is the interrupt in disguise.
                raise
        self._caught = self.requested

    @contextmanager
    def stopped_by(self, stop: Callable[[], None]) -> Iterator[None]:
        """On a cancel, another thread calls `stop` repeatedly until the block ends, as one call may be too early."""
        asked = self._stops[stop] = threading.Event()
        try:
            yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                self.request()
            if self.requested and self._watcher.is_alive():
                asked.wait(_STOP_SECONDS)  # The driver has stopped waiting, but the server may still be at work.
            raise
        finally:
            del self._stops[stop]

    @contextmanager
    def listening(self) -> Iterator[None]:
        receiver, sender = self._sockets = socket.socketpair()
        sender.setblocking(False)
        with receiver, ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                self._signals = catchable()
                for number in self._signals:
                    stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            stack.callback(lambda: self._watcher.join(_STOP_SECONDS) if self._watcher.ident else None)
            stack.callback(sender.close)
            if self._signals:
                # Python runs no handler while a driver blocks the main thread, but it does write here.
                self._earlier_wakeup = signal.set_wakeup_fd(sender.fileno())
                stack.callback(signal.set_wakeup_fd, self._earlier_wakeup)
            yield

    def interrupt(self) -> None:
        self._raised_at = time.monotonic()
        raise KeyboardInterrupt

    @property
    def overdue(self) -> bool:
        return self.requested and self._raised_at is None and not self._caught and self._catchers > 0

    def _on_signal(self, number: int, _: object) -> None:
        reminder, self._reminding, self.requested = self._reminding, False, True
        if reminder:
            due = not (self._caught or sys.exception())
        else:
            self.received = self.received or number
            due = self._raised_at is None or time.monotonic() - self._raised_at > _ECHO_SECONDS
        if due and self._catchers and not _SHIELDED.get():
            self.interrupt()

    def _watch(self) -> None:
        assert self._sockets
        receiver = self._sockets[0]
        with suppress(OSError):
            while not self.requested and (numbers := receiver.recv(64)):
                for number in filter(None, numbers):
                    if number in self._signals:
                        self.requested = True
                    elif self._earlier_wakeup >= 0:  # The calling program's event loop waits for it.
                        with suppress(OSError):
                            os.write(self._earlier_wakeup, bytes([number]))
            while self.requested:
                for stop, asked in list(self._stops.items()):
                    stop()
                    asked.set()
                if _closes(receiver):
                    return
                # The interrupt was swallowed, or there was none. The process signals itself, so no other can be hit.
                if self._signals and self._catchers and not (self._caught or self._reminding) and os.name == "posix":
                    self._reminding = True
                    signal.pthread_kill(threading.main_thread().ident or 0, self._signals[0])


def _closes(receiver: socket.socket) -> bool:
    until = time.monotonic() + _ASK_EVERY
    with suppress(TimeoutError):
        while (left := until - time.monotonic()) > 0:
            receiver.settimeout(left)
            if not receiver.recv(64):
                return True
    return False


_CURRENT = ContextVar[Cancellation | None]("cancellation", default=None)
_SHIELDED = ContextVar("shielded", default=False)


def catchable() -> list[int]:
    """The signals to handle, leaving out those that are ignored, as under `nohup`."""
    return [number for number in _SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]


@contextmanager
def command(*, hand_on: bool = False) -> Iterator[Cancellation]:
    """Make a command, or a part of one, cancelable. With `hand_on`, the caller gets the signal afterwards."""
    if outer := _CURRENT.get():
        yield outer
        return
    cancellation = Cancellation()
    token = _CURRENT.set(cancellation)
    try:
        with cancellation.listening():
            yield cancellation
    finally:
        _CURRENT.reset(token)
        if hand_on and cancellation.received:
            signal.raise_signal(cancellation.received)


def current() -> Cancellation:
    """The running command's `Cancellation`. dbt's threads do not inherit it, so fetch it before they start."""
    return _CURRENT.get() or Cancellation()


def check() -> None:
    """Go no further if the command was canceled. On dbt's threads this does nothing: it would hang the run."""
    if (cancellation := _CURRENT.get()) and cancellation.requested and not _SHIELDED.get():
        cancellation.interrupt()


def shielded() -> bool:
    return _SHIELDED.get()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For clean-up, and for a write that must be whole. It runs in spite of a cancel; a new one waits for its end."""
    token = _SHIELDED.set(True)
    try:
        yield
    finally:
        _SHIELDED.reset(token)
    if current().overdue:
        check()


def _leave_to_the_parent() -> None:
    """A plugin or a Python model may fork. A signal to that process is not one to the command."""
    for number in _SIGNALS:
        if isinstance(getattr(signal.getsignal(number), "__self__", None), Cancellation):
            signal.set_wakeup_fd(-1)
            signal.signal(number, signal.SIG_DFL)


if os.name == "posix":
    os.register_at_fork(after_in_child=_leave_to_the_parent)
