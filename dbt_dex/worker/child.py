"""Runs one command in a fork of the worker, with the client's streams, environment and working directory."""

import atexit
import builtins
import fcntl
import gc
import io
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
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click

from dbt_dex.base import cancelling
from dbt_dex.base.needs import NEEDS
from dbt_dex.settings.dbt_args import ONLY_DBT_2
from dbt_dex.settings.env_file import read_env_file
from dbt_dex.worker.client import ANSWERED, ASKING, FORWARDED, GO

# These serve, or may ask on the terminal itself (git, for a password), which only the client can open.
_IN_PROCESS = frozenset({"ci", "deps", "docs serve", "init", "mcp", "worker"}) | ONLY_DBT_2
_MOST_DESCRIPTORS = 250
_GRACE_SECONDS = 10
_FLUSH_FAILED = 120


def receive(connection: socket.socket) -> tuple[dict[str, Any], list[int]]:
    connection.setblocking(True)
    size, descriptors, _, _ = socket.recv_fds(connection, 4, _MOST_DESCRIPTORS)
    with connection.makefile("rb") as stream:
        return marshal.loads(stream.read(int.from_bytes(size))), descriptors


def take_environment(request: dict[str, Any]) -> Mapping[str, str]:
    os.chdir(request["directory"])
    os.environ.clear()
    os.environ.update(request["environment"])
    time.tzset()
    read_env_file(request["argv"][1:])
    return os.environ


def run(connection: socket.socket, request: dict[str, Any], descriptors: list[int], worker: socket.socket) -> None:
    floor = max(request["descriptors"]) + 1
    connection, worker = (socket.socket(fileno=_moved(each.detach(), floor)) for each in (connection, worker))
    for source, number in zip([_moved(each, floor) for each in descriptors], request["descriptors"], strict=True):
        os.dup2(source, number)
        os.close(source)
    _adopt(request)
    if _needs_the_terminal(sys.argv[1:]):
        return
    os.setsid()
    _serve(connection, request, worker)


@cancelling.command()
def _serve(connection: socket.socket, request: dict[str, Any], worker: socket.socket) -> None:
    connection.sendall(str(os.getpid()).encode())
    if connection.recv(len(GO)) != GO:
        return
    finished = threading.Event()
    threading.Thread(target=_end_with_client, args=[connection, finished], daemon=True).start()
    _announce_prompts(connection)
    code = _shut_down(_run_command(), request["descriptors"])
    finished.set()
    # Whoever reads the client's output waits until every copy of the pipe is closed.
    for number in request["descriptors"]:
        with suppress(OSError):
            os.close(number)
    with suppress(OSError):
        worker.send(json.dumps(NEEDS).encode()) if NEEDS else None
    connection.sendall(str(code).encode())


def _moved(descriptor: int, floor: int) -> int:
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, floor)
    os.close(descriptor)
    return moved


def _adopt(request: dict[str, Any]) -> None:
    os.umask(request["umask"])
    tempfile.tempdir = None
    sys.argv = request["argv"]
    for name in ("stdin", "stdout", "stderr"):
        _reopen(name, unbuffered=request["unbuffered"] and name != "stdin")
    for name in (*FORWARDED, "SIGCHLD"):
        usual = signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
        signal.signal(signal.Signals[name], signal.SIG_IGN if name in request["ignored"] else usual)
    gc.enable()


def _reopen(name: str, *, unbuffered: bool) -> None:
    """A stream remembers what it was opened on: whether it can seek, and whether to flush each line."""
    old = getattr(sys, name)
    binary: Any = open(old.fileno(), "rb" if name == "stdin" else "wb", 0 if unbuffered else -1, closefd=False)  # noqa: SIM115
    getattr(binary, "raw", binary).name = f"<{name}>"
    by_line = not unbuffered and (name == "stderr" or binary.isatty())
    new = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", line_buffering=by_line, write_through=unbuffered)
    setattr(sys, name, new)
    setattr(sys, f"__{name}__", new)


def _needs_the_terminal(args: list[str]) -> bool:
    from dbt_dex.base.errors import DexError
    from dbt_dex.base.scope import Scope
    from dbt_dex.engine.parsing import packages
    from dbt_dex.settings import dbt_args

    try:
        scope, rest = dbt_args.take_scope(Scope(), args)
        words = [word for word in rest if not word.startswith("-")]
        if {dbt_args.command_of(rest), *words[:1]} & _IN_PROCESS or words[:2] == ["transform", "deps"]:
            return True
        return bool(dbt_args.command_of(rest) or words[:2] == ["transform", "build"]) and packages.missing(scope.root())
    except (DexError, OSError):
        return False


def _announce_prompts(connection: socket.socket) -> None:
    """After Ctrl-Z and `bg`, only the client can tell that the terminal is no longer the command's to read."""
    read_line = builtins.input

    def announced(prompt: object = "", /) -> str:
        connection.sendall(ASKING)
        try:
            return read_line(prompt)
        finally:
            connection.sendall(ANSWERED)

    builtins.input = click.termui.visible_prompt_func = announced


def _end_with_client(connection: socket.socket, finished: threading.Event) -> None:
    if sys.platform == "linux":
        # A suspended process cannot notice by itself that its client is gone.
        fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGCONT)
        fcntl.fcntl(connection, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(connection, fcntl.F_SETFL, fcntl.fcntl(connection, fcntl.F_GETFL) | os.O_ASYNC)
    with suppress(OSError):
        connection.recv(1)
    if finished.is_set():
        return
    # This gives a build the time to cancel its statements.
    os.killpg(0, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _run_command() -> int:
    from dbt_dex.cli.main import main

    try:
        return main(sys.argv[1:])
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return int(leaving.code or 0)
        print(leaving.code, file=sys.stderr)
    except BaseException:
        with suppress(OSError):
            traceback.print_exc()
    return 1


def _shut_down(code: int, inherited: list[int]) -> int:
    """What Python does when it exits, short of freeing every object."""
    with cancelling.current().catching():
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if any(os.path.isfile(f"/dev/fd/{name}") for name in os.listdir("/dev/fd") if int(name) not in inherited):
        for file in gc.get_objects():
            if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with suppress(OSError, ValueError):
                    file.flush()
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.closed or stream.flush()
        except OSError:
            code = _FLUSH_FAILED
    return code
