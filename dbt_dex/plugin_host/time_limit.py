"""Stops a plugin that hangs. Only its own time counts, not what dbt-dex, dbt or the warehouse do at its request."""

import contextvars
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")
_LOOK_EVERY = 0.05


class Overdue(BaseException):
    """Not an `Exception`, so that a plugin's retry loop does not swallow it."""


def within(seconds: float, package: str | None, work: Callable[[], Result]) -> Result:
    """Run `work`, or raise `Overdue` once it has spent `seconds` in the code of `package`; with `None`, in any code."""
    if os.name == "posix" and threading.current_thread() is threading.main_thread():
        return _in_place(seconds, package, work)
    return _aside(seconds, package, work)


def _in_place(seconds: float, package: str | None, work: Callable[[], Result]) -> Result:
    """Run on this thread, so that the plugin keeps its connections. A signal ends even a blocking call."""
    over, due, thread = threading.Event(), threading.Event(), threading.get_ident()

    def interrupt(_: int, frame: FrameType | None) -> None:
        if due.is_set() and not over.is_set() and _is_its_own(frame, package):
            raise Overdue

    def watch() -> None:
        if _runs_out(seconds, package, thread, over):
            due.set()
            while not over.wait(_LOOK_EVERY):
                signal.pthread_kill(thread, signal.SIGALRM)

    watcher = threading.Thread(target=watch, daemon=True)
    earlier = signal.signal(signal.SIGALRM, interrupt)
    try:
        watcher.start()
        return work()
    finally:
        over.set()
        watcher.join()
        signal.signal(signal.SIGALRM, earlier)


def _aside(seconds: float, package: str | None, work: Callable[[], Result]) -> Result:
    """Run on a new thread that can be abandoned, since only the main thread can receive a signal."""
    over, outcome = threading.Event(), Future[Result]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        over.set()

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    assert thread.ident
    if _runs_out(seconds, package, thread.ident, over):
        # Otherwise a loop would go on taking a core from the rest of the command.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(Overdue))
        raise Overdue
    return outcome.result()


def _runs_out(seconds: float, package: str | None, thread: int, over: threading.Event) -> bool:
    last = time.monotonic()
    while not over.wait(_LOOK_EVERY):
        now = time.monotonic()
        if _is_its_own(sys._current_frames().get(thread), package):
            seconds -= min(now - last, 1)  # A longer gap is Ctrl-Z, or a laptop's sleep.
        if seconds <= 0:
            return True
        last = now
    return False


def _is_its_own(frame: FrameType | None, package: str | None) -> bool:
    """Whether the plugin's own code is running. Time in a library counts for whoever called it."""
    while frame and package:
        owner = str(frame.f_globals.get("__name__")).partition(".")[0]
        if owner in (package, "dbt_dex"):
            return owner == package
        frame = frame.f_back
    return package is None
