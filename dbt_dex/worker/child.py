"""Makes a fork of the worker into the client's own process in all but name, and runs one command in it."""

import atexit
import fcntl
import gc
import json
import marshal
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

from dbt_dex.worker.client import FORWARDED, GO

# These serve, or may ask on the terminal itself (git, for a password), which only the client can open.
_IN_PROCESS = frozenset({"ci", "deps", "docs serve", "init", "mcp", "worker"})
_MOST_DESCRIPTORS = 250
_GRACE_SECONDS = 10


def receive(connection: socket.socket) -> tuple[dict[str, Any], list[int]]:
    connection.setblocking(True)
    size, descriptors, _, _ = socket.recv_fds(connection, 4, _MOST_DESCRIPTORS)
    with connection.makefile("rb") as stream:
        return marshal.loads(stream.read(int.from_bytes(size))), descriptors


def run(connection: socket.socket, request: dict[str, Any], descriptors: list[int], worker: socket.socket) -> None:
    from dbt_dex.engine import warm

    floor = max(request["descriptors"]) + 1
    connection, worker = (socket.socket(fileno=_moved(each.detach(), floor)) for each in (connection, worker))
    for source, number in zip([_moved(each, floor) for each in descriptors], request["descriptors"], strict=True):
        os.dup2(source, number)
        os.close(source)
    _adopt(request)
    if _needs_the_terminal(sys.argv[1:]):
        return
    os.setsid()
    connection.sendall(str(os.getpid()).encode())
    if connection.recv(len(GO)) != GO:
        return
    threading.Thread(target=_end_with_client, args=[connection], daemon=True).start()
    code = _run_command()
    # Whoever reads the client's output waits until every copy of the pipe is closed.
    for number in request["descriptors"]:
        with suppress(OSError):
            os.close(number)
    with suppress(OSError):
        worker.send(json.dumps(warm.NEEDS).encode()) if warm.NEEDS else None
    connection.sendall(str(code).encode())


def _moved(descriptor: int, floor: int) -> int:
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, floor)
    os.close(descriptor)
    return moved


def _adopt(request: dict[str, Any]) -> None:
    from dbt_dex.engine import warm

    os.chdir(request["directory"])
    os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["environment"])
    warm.read_env_file()
    time.tzset()
    tempfile.tempdir = None
    sys.argv = request["argv"]
    for name in ("stdin", "stdout", "stderr"):
        _reopen(name)
    for name in (*FORWARDED, "SIGCHLD"):
        usual = signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
        signal.signal(signal.Signals[name], signal.SIG_IGN if name in request["ignored"] else usual)
    gc.enable()


def _reopen(name: str) -> None:
    """A stream remembers what it was opened on: whether it can seek, and whether to flush each line."""
    old = getattr(sys, name)
    mode = "r" if name == "stdin" else "w"
    new: Any = open(old.fileno(), mode, encoding=old.encoding, errors=old.errors, closefd=False)  # noqa: SIM115
    new.reconfigure(line_buffering=name == "stderr" or old.write_through or new.isatty())
    setattr(sys, name, new)
    setattr(sys, f"__{name}__", new)


def _needs_the_terminal(args: list[str]) -> bool:
    from dbt_dex import dbt_args
    from dbt_dex.engine import packages
    from dbt_dex.errors import DexError
    from dbt_dex.scope import Scope

    try:
        scope, rest = dbt_args.take_scope(Scope(), args)
        words = [word for word in rest if not word.startswith("-")]
        if {dbt_args.command_of(rest), *words[:1]} & _IN_PROCESS or words[:2] == ["transform", "deps"]:
            return True
        return bool(dbt_args.command_of(rest) or words[:2] == ["transform", "build"]) and packages.missing(scope.root())
    except (DexError, OSError):
        return False


def _end_with_client(connection: socket.socket) -> None:
    if sys.platform == "linux":
        # A suspended process cannot notice by itself that its client is gone.
        fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGCONT)
        fcntl.fcntl(connection, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(connection, fcntl.F_SETFL, fcntl.fcntl(connection, fcntl.F_GETFL) | os.O_ASYNC)
    with suppress(OSError):
        connection.recv(1)
    # This gives a build the time to cancel its statements.
    os.killpg(0, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _run_command() -> int:
    from dbt_dex.cli.main import main

    try:
        code = main(sys.argv[1:])
    except SystemExit as leaving:
        code = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except BaseException:
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    return code
