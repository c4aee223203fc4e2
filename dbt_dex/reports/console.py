"""Escapes text that GitHub Actions would take for a workflow command in a step's output."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

# The runner looks for `::` at the start of a line, after any white space, with another `::` later in it; and for `##[`
# anywhere. A line that has not ended may still get its second `::`. One that ends without is left alone: it is a cast.
_COMMAND = re.compile(r"(?:\A|[\r\n])[^\S\r\n]*:(?=:[^\r\n]*(?:::|\Z))|##(?=\[)")
_OPEN_LINE = re.compile(r"(?:\A|[\r\n])[^\S\r\n]*(:?)\Z")


def under_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def defused(text: str) -> str:
    """Break up workflow commands with a visible character, since the runner may ignore zero-width ones."""
    return _COMMAND.sub(r"\g<0>\\", text)


def defused_json(line: str) -> str:
    """The same JSON value. `#` occurs only inside strings, where it has a second spelling."""
    return line.replace("##[", "#\\u0023[")


@contextmanager
def commands_defused() -> Iterator[None]:
    """`::stop-commands::` would not do: stdout and stderr reach the runner in no fixed order."""
    if not under_actions():
        yield
        return
    with redirect_stdout(cast(TextIO, Defusing(sys.stdout))), redirect_stderr(cast(TextIO, Defusing(sys.stderr))):
        yield


class Defusing:
    """A text stream that also catches a command which is written in pieces."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._tail = ""
        """Stands for the line so far, as far as that could still become a command."""

    def write(self, text: str) -> int:
        whole = defused(self._tail + text)
        self._stream.write(whole[len(self._tail) :])
        opening = _OPEN_LINE.search(whole)
        self._tail = opening[1] if opening else "x" + "#" * min(2, len(whole) - len(whole.rstrip("#")))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
