"""Puts a question to dbt 2 in the background, so that dbt 1 can parse meanwhile. It prints nothing."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dbt_dex.engine.dbt2.events import Event, Events
from dbt_dex.engine.session import Session

# The user's choices for these would change what it writes for us.
_OURS = ("QUIET", "LOG_FORMAT", "LOG_LEVEL", "WRITE_JSON", "TARGET_PATH", "LOG_PATH", "OTEL_FILE_NAME", "INVOCATION_ID")


@dataclass
class Answer:
    ok: bool
    printed: str
    errors: list[Event]
    folder: Path
    """Its `target/`."""
    listed: list[str]
    """The ids that `ls` gave."""
    heard: bool
    """Whether it wrote any event that we know."""

    @cached_property
    def manifest(self) -> dict[str, Any] | None:
        file = self.folder / "manifest.json"
        return dict(json.loads(file.read_bytes())) if file.is_file() else None


class Question:
    def __init__(
        self, session: Session, args: Sequence[str], root: Path | None = None, profiles: Path | None = None
    ) -> None:
        """`args` are a command that sends nothing to the warehouse, `parse` or `ls`. `root` is a state's folder.

        `profiles` is the folder of a made-up profile, for which `args` choose a target. `--vars` is then left out.
        """
        assert session.dbt_2
        self._folder = folder = session.new_folder()
        self._events = Events(folder / "events.jsonl")
        flags = [*session.location_flags(root), *session.scope.dbt_flags()]
        if profiles:
            flags = ["--project-dir", str(root), "--profiles-dir", str(profiles)]
        flags += ["--no-send-anonymous-usage-stats"]
        flags += ["--target-path", str(folder), "--log-path", str(folder), "--otel-file-name", str(self._events.file)]
        theirs = {f"{prefix}{name}" for prefix in ("DBT_", "DBT_ENGINE_") for name in _OURS}
        environment = {name: value for name, value in os.environ.items() if name not in theirs}
        with (folder / "out").open("wb") as out:
            self._process = subprocess.Popen(
                [session.dbt_2.path, *args, *flags],
                env=environment | {"DBT_DISABLE_VERSION_CHECK": "1", "NO_COLOR": "1"},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=subprocess.STDOUT,
            )
        session.at_exit.callback(self._end)

    def answer(self) -> Answer:
        ok = self._process.wait() == 0
        printed = (self._folder / "out").read_text(encoding="utf-8", errors="replace")
        events = list(self._events.new("Invocation", "ListItemOutput" if ok else "LogMessage"))
        listed = [event.node for event in events if ok and event.node]
        return Answer(ok, printed, [event for event in events if event.error], self._folder, listed, bool(events))

    def _end(self) -> None:
        self._process.kill()
        self._process.wait()
