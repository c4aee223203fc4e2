"""`.dex/runs/`: a record for each run, and beside it, while the run lives, a lock that it holds.

The lock says whether a run is alive, since a process id can be given to another process.
"""

import os
import re
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.files import shapes, state

Record = dict[str, Any]

STATUSES = ("running", "succeeded", "failed", "timeout", "canceled")
MOST_BYTES = 100_000_000
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]+")
_SUFFIXES = ("json", "log", "lock", "cancel")
_NODE = {"node": str, "status": str, "failures": (int, None), "seconds": shapes.amount}
_SHAPE = {
    **dict.fromkeys(("run_id", "command", "trigger"), str),
    **dict.fromkeys(("target", "job", "message", "log"), shapes.TEXT_OR_NONE),
    **{key: [str] for key in ("args", "pending", "warnings")},
    "status": STATUSES,
    "started_at": shapes.moment,
    "ended_at": (shapes.moment, None),
    "nodes": [_NODE],
    "findings": [shapes.FINDING],
    "cost": (dict, None),
}


def new_id() -> str:
    """Ids sort by time, so a page of history is found without opening the rest."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond:05x}{secrets.token_hex(1)}"


def blank() -> Record:
    unset = dict.fromkeys(("target", "job", "ended_at", "message", "cost", "log"))
    return unset | {"trigger": "manual", "admitted": False, "nodes": [], "pending": [], "findings": [], "warnings": []}


def summary(record: Record) -> Record:
    """A record without its long lists."""
    short = {key: value for key, value in record.items() if not isinstance(value, list)}
    return short | {"node_counts": dict(Counter(node["status"] for node in record["nodes"]))}


@contextmanager
def holding(path: Path) -> Iterator[bool]:
    """Take a lock if it is free, and say whether it was."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, blocking=False)
    with suppress(Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()


class History:
    def __init__(self, root: Path) -> None:
        self.folder = root / ".dex" / "runs"
        self.unreadable: list[str] = []
        """Why `search` passed over some records."""

    def file(self, run_id: str, suffix: str = "json") -> Path:
        return self.folder / f"{run_id}.{suffix}"

    def ids(self) -> list[str]:
        """Newest first."""
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return sorted((n[:-5] for n in names if n.endswith(".json") and RUN_ID.fullmatch(n[:-5])), reverse=True)

    def find(self, given: str | None) -> str:
        """A whole id or its ending; with nothing given, the latest run's."""
        matches = [run_id for run_id in self.ids() if given is None or (given and run_id.endswith(given))]
        if not matches:
            cause = "No run is recorded yet." if given is None else f"There is no run `{given}`."
            raise DexError(cause, "`dbt-dex runs list` shows the runs of this checkout.")
        if given and len(matches) > 1:
            raise DexError(f"The ids of {len(matches)} runs end in `{given}`.", "Give the whole id.")
        return matches[0]

    def load(self, run_id: str) -> Record:
        record = self._stored(run_id)
        if record["status"] == "running" and not self.is_alive(run_id):
            record = self._stored(run_id)  # It may have ended well since the first look.
            if record["status"] == "running":
                status = "canceled" if self.file(run_id, "cancel").exists() else "failed"
                record |= {"status": status, "message": "Its process died before the run ended."}
        ended = record["ended_at"] and datetime.fromisoformat(record["ended_at"])
        until = datetime.now(UTC) if record["status"] == "running" else ended
        record["seconds"] = until and round((until - datetime.fromisoformat(record["started_at"])).total_seconds(), 3)
        record["canceling"] = record["status"] == "running" and self.file(run_id, "cancel").exists()
        return record

    def is_alive(self, run_id: str) -> bool:
        lock = self.file(run_id, "lock")
        if not lock.exists():
            return False
        with holding(lock) as was_free:
            return not was_free

    def search(self, model: str | None = None, status: str | None = None, job: str | None = None) -> Iterator[Record]:
        """Newest first. A record that lacks the words is passed over before it is parsed."""
        words = [word.lower().encode() for word in (model, job) if word and word.isascii()]
        statuses = [f'"{word}"'.encode() for word in (status, "running")] if status else [b""]
        for run_id in self.ids():
            try:
                text = self.file(run_id).read_bytes().lower() if words or status else b""
                if not (all(word in text for word in words) and any(word in text for word in statuses)):
                    continue
                record = self.load(run_id)
            except FileNotFoundError:
                continue  # Another run has just pruned it.
            except DexError as error:
                self.unreadable.append(str(error))
                continue
            if status in (None, record["status"]) and job in (None, record["job"]) and _involves(record, model):
                yield record

    def prune(self, keep: int) -> None:
        """Forget the oldest runs that have ended, beyond a number of them or a total size."""
        sizes: dict[str, int] = {}
        for entry in os.scandir(self.folder):
            run_id = entry.name.partition(".")[0]
            if RUN_ID.fullmatch(run_id):
                with suppress(FileNotFoundError):
                    sizes[run_id] = sizes.get(run_id, 0) + entry.stat().st_size
        total = 0
        for age, run_id in enumerate(sorted(sizes, reverse=True)):
            total += sizes[run_id]
            if age and (age >= keep or total > MOST_BYTES) and not self.is_alive(run_id):
                self.remove(run_id)

    def remove(self, run_id: str, suffixes: Sequence[str] = _SUFFIXES) -> None:
        for suffix in suffixes:
            self.file(run_id, suffix).unlink(missing_ok=True)

    def _stored(self, run_id: str) -> Record:
        record = blank() | state.load(self.file(run_id))
        if not shapes.fits(record, _SHAPE):
            raise state.Damaged(self.file(run_id))
        return record


def _involves(record: Record, model: str | None) -> bool:
    """A node is named by its id or its name; a versioned model also without its version."""
    if model is None:
        return True
    wanted = re.compile(rf"(?i)((model|seed|snapshot|source)\.[^.]+\.)?{re.escape(model)}(\.v[\w.]+)?")
    return any(map(wanted.fullmatch, [*record["pending"], *(node["node"] for node in record["nodes"])]))
