"""Names the throwaway schemas of a `ci`, and tells later whether that `ci` is over."""

import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from dbt_dex.files.state import state_dir
from dbt_dex.runs.history import holding

START = "dbt_dex_ci_"
_TIME = "%y%m%d%H%M"
_PREFIX = re.compile(rf"{START}(?:pr[0-9]+_)?(?:([0-9]{{10}})_)?[0-9a-f]{{8}}(?=_|$)")


def prefix_for(pull_request: str | None) -> str:
    """The time is all that another machine can go by."""
    number = f"pr{pull_request}_" if pull_request else ""
    return f"{START}{number}{datetime.now(UTC):{_TIME}}_{secrets.token_hex(4)}"


def prefix_of(schema: str) -> str | None:
    found = _PREFIX.match(schema.lower())
    return found[0] if found else None


def started(prefix: str) -> datetime | None:
    """`None` for a name that an earlier release gave."""
    found = _PREFIX.match(prefix)
    with suppress(ValueError):
        return datetime.strptime(found[1], _TIME).replace(tzinfo=UTC) if found and found[1] else None
    return None


@contextmanager
def in_use(root: Path, prefix: str) -> Iterator[None]:
    """A killed process leaves the mark, and loses the lock."""
    state_dir(root, "cache")
    mark = _mark(root, prefix)
    try:
        with holding(mark.with_suffix(".lock")):
            mark.touch()
            yield
    finally:
        forget(root, prefix)


def is_running(root: Path, prefix: str) -> bool | None:
    """`None` unless this checkout started it."""
    mark = _mark(root, prefix)
    if not mark.exists():
        return None
    with holding(mark.with_suffix(".lock")) as was_free:
        return not was_free


def forget(root: Path, prefix: str) -> None:
    mark = _mark(root, prefix)
    for file in (mark, mark.with_suffix(".lock")):
        file.unlink(missing_ok=True)


def _mark(root: Path, prefix: str) -> Path:
    # A copy of the folder has the mark without the lock, and must not take the run for dead.
    here = sha256(f"{socket.gethostname()} {root}".encode(errors="replace")).hexdigest()[:8]
    return root / ".dex" / "cache" / f"{prefix}-{here}.started"
