"""Ways to make things go wrong: a process that dies or finds the disk full, and a connection that is cut."""

import faulthandler
import json
import os
import resource
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from itertools import count

from dbt_dex.cli.main import main

EVERY_POINT = bool(os.environ.get("DBT_DEX_EVERY_FAULT"))
_WRITES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.symlink")


def points(total, most):
    """Which of a command's steps to fail at: all of them, or some that are evenly spread."""
    assert total
    return range(1, total + 1) if EVERY_POINT else sorted({1 + (total - 1) * n // (most - 1) for n in range(most)})


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    """Files can still be opened, and so emptied, but the kernel lets no byte in, from Python or from DuckDB."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


class Forked:
    """A command in a process of its own, which need not import dbt again. `fault` strikes before its write `at`."""

    def __init__(self, folder, *args, fault=None, at=0):
        reading, writing = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os._exit(self._run(folder, args, fault, at, writing))
            finally:
                os.write(writing, traceback.format_exc().encode())
                os._exit(99)
        os.close(writing)
        self._output = os.fdopen(reading)

    def _run(self, folder, args, fault, at, writing):
        faulthandler.dump_traceback_later(120, exit=True, file=writing)
        os.environ["DBT_STATIC_PARSER"] = "false"  # Its threads do not survive a fork.
        os.chdir(folder)
        writes = count(1)

        def hear(event, details):
            changes = event in _WRITES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
            # Removing our scratch folder takes many steps, and none of them matters.
            scratch = event in ("os.remove", "os.rmdir") and details[1] not in (None, -1)
            if changes and not scratch and next(writes) == at:
                fault()

        sys.stdout, sys.stderr = os.fdopen(writing, "w"), open(os.devnull, "w")  # noqa: SIM115
        sys.addaudithook(hear)
        code = main([*map(str, args), "--json"])
        print(next(writes) - 1, flush=True)
        return code

    def wait(self):
        with self._output:
            output = self._output.read()
        self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert self.code != 99 and "Timeout (" not in output, output
        self.answer, self.writes = map(json.loads, output.splitlines()) if self.code >= 0 else (None, None)
        return self


class Proxy:
    """Stands before the tests' Postgres, and drops the connection in place of passing on one query."""

    def __init__(self, port):
        self._upstream, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.cut(None)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, at, for_good=False):
        """At a query's number, or at the first one that holds some bytes."""
        self.queries, self.struck, self._at, self._for_good = 0, False, at, for_good

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._upstream))
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink, from_client):
        with source, suppress(OSError):
            while (data := source.recv(1 << 16)) and not (from_client and self._strikes(data)):
                sink.sendall(data)
            source.shutdown(socket.SHUT_RDWR)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _strikes(self, data):
        if self.struck:
            return self._for_good
        if data.startswith(b"Q"):
            self.queries += 1
            self.struck = self._at in data if isinstance(self._at, bytes) else self.queries == self._at
        return self.struck
