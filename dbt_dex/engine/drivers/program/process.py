"""dbt 2 while it runs a user's command."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TextIO

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.engine.drivers.program.console import Mask, masked

_LOOK_EVERY = 0.01
_SECONDS_TO_STOP = 10.0


class Process:
    def __init__(self, program: Path, args: Sequence[str], variables: Mapping[str, str], *, apart: bool) -> None:
        """One that is `apart` from the terminal hears of Ctrl-C only from us, and so only once."""
        colours = {"CLICOLOR_FORCE": "1"} if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else {}
        self.complaint: str | None = None
        """What it printed about its arguments, which no event has."""
        self._asked_to_stop: float | None = None
        self._stopping = threading.Lock()
        try:
            self._process = subprocess.Popen(
                [program, *args],
                env=colours | dict(os.environ) | dict(variables),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=apart,
            )
        except OSError as error:
            raise DexError(f"{program} could not be started: {error.strerror}.") from None
        self._minder = _mind(self._process.pid) if apart and os.name == "posix" else None

    @cancelling.uninterrupted()
    def follow(self, mask: Mask, look: Callable[[], None]) -> int:
        """Show what it prints, and call `look` again and again, until it has ended. Returns its exit code."""
        process, cancellation = self._process, cancelling.current()
        streams = ((process.stdout, sys.stdout), (process.stderr, sys.stderr))
        pumps = [threading.Thread(target=self._pump, args=(*pair, mask), daemon=True) for pair in streams]
        try:
            for pump in pumps:
                pump.start()
            while not self._ends_within(_LOOK_EVERY):
                look()
                if cancellation.requested or self._asked_to_stop:
                    self.stop()
        finally:
            while not self._ends_within(_LOOK_EVERY):  # It must not go on unwatched.
                self.stop()
            if self._minder:
                self._minder.communicate(b"\n")
        look()
        for pump in pumps:
            pump.join(_SECONDS_TO_STOP)
        return process.returncode

    def stop(self) -> None:
        """On an interrupt dbt 2 cancels its statements. Any thread may call this, as often as it likes."""
        with self._stopping:
            if self._asked_to_stop is None:
                self._asked_to_stop = time.monotonic()
                self._process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
            elif time.monotonic() - self._asked_to_stop > _SECONDS_TO_STOP:
                self._process.kill()

    def _pump(self, source: IO[bytes], to: TextIO, mask: Mask) -> None:
        with io.TextIOWrapper(source, encoding="utf-8", errors="replace") as lines:
            for text in masked(lines, mask):
                if text.startswith("error: ") and not self.complaint:
                    self.complaint = text.splitlines()[0].removeprefix("error: ")
                # Under `| head` it is read on: a broken pipe would end dbt 2 in the middle of a build.
                with suppress(OSError, ValueError):
                    to.write(text)
                    to.flush()

    def _ends_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None


def _mind(pid: int) -> subprocess.Popen[bytes]:
    """If we are killed, this shell's input ends, and it interrupts dbt 2, which nothing would be watching."""
    script, quiet = 'read -r _ || kill -s INT "$0"', subprocess.DEVNULL
    command = ["/bin/sh", "-c", script, str(pid)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
