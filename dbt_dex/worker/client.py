"""Hands a command line to the worker, and stands in for the child that runs it.

The client sends its request, the child answers with its process id, and the client says go. Until then the command
can still run in process. From then on it is never run again, since it may have written something.
"""

import marshal
import os
import signal
import socket
import sys
import time
from contextlib import suppress

from dbt_dex.base import cancelling

PATIENCE_SECONDS = 3
_STARTING_SECONDS = 1.5
GO = b"go"
ASKING, ANSWERED = b"?", b"."
FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_KILLED = 137


def run(path: str, argv: list[str]) -> int | None:
    """The command's exit code, or `None` if it was not started. A worker that hangs is a `TimeoutError`."""
    try:
        descriptors = _inherited()
        if descriptors[:3] != [0, 1, 2] or _in_background():
            return None
        _await_start(path, argv)
        with socket.socket(socket.AF_UNIX) as connection:
            answer = ask(connection, path, _request(argv, descriptors), descriptors)
            return _follow(connection, int(answer)) if answer else None
    except TimeoutError:
        raise
    except OSError:
        pass
    return None


def ask(connection: socket.socket, path: str, request: dict[str, object], descriptors: list[int]) -> bytes:
    connection.settimeout(PATIENCE_SECONDS)
    connection.connect(path)
    payload = marshal.dumps(request)
    socket.send_fds(connection, [len(payload).to_bytes(4)], descriptors)
    connection.sendall(payload)
    return connection.recv(65536)


def _await_start(path: str, argv: list[str]) -> None:
    """A worker that the last command started has imported most of dbt, so waiting is quicker than importing it too."""
    if os.path.exists(path) or {"worker", "--help", "--version"}.intersection(argv):
        return
    import fcntl

    deadline = time.monotonic() + _STARTING_SECONDS
    with suppress(OSError), open(f"{path}.lock") as lock:
        while not os.path.exists(path) and time.monotonic() < deadline and not cancelling.current().requested:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return  # Nobody holds it.
            except BlockingIOError:
                time.sleep(0.01)


def _inherited() -> list[int]:
    """The standard streams, and any other that the shell opened for us, as `<(...)` does."""
    found = []
    for number in sorted(map(int, os.listdir("/dev/fd"))):
        with suppress(OSError):  # One of them was the listing's own.
            found += [number] if os.get_inheritable(number) else []
    return found


def _in_background() -> bool:
    """The system stops a background job that reads its terminal. A child would take what is typed for the shell."""
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        return False


def _request(argv: list[str], descriptors: list[int]) -> dict[str, object]:
    os.umask(umask := os.umask(0))
    return {
        "argv": [sys.argv[0], *argv],
        "environment": dict(os.environ),
        "directory": os.getcwd(),
        "umask": umask,
        "unbuffered": getattr(sys.stdout, "write_through", False),
        "descriptors": descriptors,
        "ignored": [name for name in FORWARDED if signal.getsignal(signal.Signals[name]) is signal.SIG_IGN],
    }


def _await_stop(child: int) -> None:
    """Until it has stopped, a child that is reading would take what is typed next for the shell."""
    with suppress(OSError):
        for _ in range(400):
            with open(f"/proc/{child}/stat") as status:
                if status.read().rpartition(") ")[2][:1] in "TZ":
                    return
            time.sleep(0.005)


def _follow(connection: socket.socket, child: int) -> int | None:
    received, asking = [], False

    def forward(number: int, _: object = None) -> None:
        received.append(number)
        with suppress(OSError):
            os.killpg(child, number)

    def pause() -> None:
        forward(signal.SIGSTOP)
        _await_stop(child)

    def suspend(number: int, _: object) -> None:
        pause()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, suspend)
        resume()

    def resume() -> None:
        while asking and _in_background() and not {signal.SIGTERM, signal.SIGHUP} & {*received}:
            pause()
            signal.raise_signal(signal.SIGTTIN)
            time.sleep(0.05)  # The signal stops nothing where it is ignored.
        forward(signal.SIGCONT)

    for name in (*FORWARDED, "SIGTSTP"):
        if signal.getsignal(signal.Signals[name]) is not signal.SIG_IGN:
            signal.signal(signal.Signals[name], forward if name in FORWARDED else suspend)
    if cancelling.current().requested:
        return None  # This process gives the answer, then.
    connection.settimeout(None)
    with suppress(OSError):
        connection.sendall(GO)
        while news := connection.recv(65536):
            if code := news.lstrip(ASKING + ANSWERED):
                return int(code)
            asking = news.endswith(ASKING)
            resume()
    if fatal := [number for number in received if signal.Signals(number).name in FORWARDED]:
        signal.signal(fatal[-1], signal.SIG_DFL)
        signal.raise_signal(fatal[-1])
    with suppress(OSError):
        advice = "It was not run again, since it may have started writing. `dbt-dex runs list` shows what dbt did."
        print(f"error: The command's process was killed. {advice}", file=sys.stderr)
    return _KILLED
