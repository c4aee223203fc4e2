"""The `.dex/` folder: versioned JSON records that are written whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dbt_dex.errors import DexError

FORMAT = 1
LOCK_SECONDS = 60
GITIGNORE = "# Local state. Only the files named here belong in git.\n*\n!.gitignore\n!config.yml\n!snapshot.json\n"


def state_dir(root: Path, name: str = "") -> Path:
    """Return a folder under `.dex/`, ready to write to and ignored by git."""
    folder = root / ".dex" / name
    folder.mkdir(parents=True, exist_ok=True)
    ignore = root / ".dex" / ".gitignore"
    if not ignore.exists():
        replace_file(ignore, GITIGNORE.encode())
    return folder


@contextmanager
def lock(root: Path, name: str) -> Iterator[None]:
    """Keep other dbt-dex processes out. The system frees the lock of a process that dies."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(state_dir(root) / f"{name}.lock", timeout=LOCK_SECONDS):
            yield
    except Timeout as error:
        raise DexError(
            f"Another dbt-dex has held the {name} lock for {LOCK_SECONDS} s.", "Let it finish, or end it."
        ) from error


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        write_durably(staged, content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def encode(record: dict[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **record}, indent=1, default=str).encode()


def save(path: Path, record: dict[str, Any]) -> None:
    replace_file(path, encode(record))


def damaged(path: Path) -> DexError:
    return DexError(f"{path} is damaged.", "Delete that file and run the command again.")


def load(path: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads(path.read_bytes()))
        newer = record.pop("format") > FORMAT
    except (ValueError, TypeError, KeyError) as error:
        raise damaged(path) from error
    if newer:
        raise DexError(f"{path} was written by a newer dbt-dex.", "Upgrade dbt-dex to read it.")
    return record
