"""The `.dex/` folder: versioned JSON records that are written whole or not at all."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.files.shapes import fits

FORMAT = 1
LOCK_SECONDS = 60
_SEAL = "_checksum"
GITIGNORE = (
    "# Local state. Only the files named here belong in git.\n*\n"
    "!.gitignore\n!config.yml\n!snapshot.json\n!accepted.json\n"
)
_FIRST_GITIGNORE = GITIGNORE.removesuffix("!accepted.json\n").encode()


class Damaged(DexError):
    def __init__(self, path: Path, fix: str | None = None) -> None:
        super().__init__(f"{path} is damaged.", fix or "Delete that file and run the command again.")


def state_dir(root: Path, name: str = "") -> Path:
    """Return a folder under `.dex/`, ready to write to and ignored by git."""
    folder = root / ".dex" / name
    folder.mkdir(parents=True, exist_ok=True)
    ignore = root / ".dex" / ".gitignore"
    text = ignore.read_bytes() if ignore.exists() else b""
    # One that was cut short would let plans into git. One that a person edited is theirs.
    if b"\0" in text or (GITIGNORE.encode().startswith(text) and len(text) < len(_FIRST_GITIGNORE) - 1):
        replace_file(ignore, GITIGNORE.encode())
    # Once that file is committed, git takes it away on a switch to an older branch.
    if name and not (own := root / ".dex" / Path(name).parts[0] / ".gitignore").exists():
        replace_file(own, b"*\n")
    return folder


def keep_in_git(root: Path, name: str) -> None:
    """A `.gitignore` that an earlier release wrote, or that a person edited, may not name a file yet."""
    ignore = state_dir(root) / ".gitignore"
    text, line = ignore.read_bytes(), f"!{name}".encode()
    if line not in text.split():
        ending = b"\r\n" if b"\r\n" in text else b"\n"
        replace_file(ignore, text.rstrip(b"\r\n") + ending + line + ending)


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


def digest(content: str | bytes | None) -> str | None:
    if content is None:
        return None
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    cancelling.check()  # What a canceled command has measured may be only a part.
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        write_durably(staged, content)
        staged.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        staged.unlink(missing_ok=True)


def sealed(record: dict[str, Any], key: str) -> dict[str, Any]:
    """Add a checksum, which `load` verifies, for a part whose shape is not fixed because plugins extend it."""
    return record | {f"{key}{_SEAL}": _checksum(record[key])}


def _checksum(value: Any) -> int:
    return zlib.crc32(json.dumps(value, default=str).encode())


def encode(record: dict[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **record}, indent=1, default=str).encode()


def save(path: Path, record: dict[str, Any]) -> None:
    replace_file(path, encode(record))


def load(path: Path, shape: Any = dict, fix: str | None = None) -> dict[str, Any]:
    """Read a record of some `shape` (see `shapes`). `fix` says what to do about a damaged one."""
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Damaged(path, fix) from error
    if not fits(record, {"format": int}):
        raise Damaged(path, fix)
    if record.pop("format") > FORMAT:
        raise DexError(f"{path} was written by a newer dbt-dex.", "Upgrade dbt-dex to read it.")
    seals = {key.removesuffix(_SEAL): record.pop(key) for key in list(record) if key.endswith(_SEAL)}
    if not fits(record, shape) or any(_checksum(record.get(key)) != seal for key, seal in seals.items()):
        raise Damaged(path, fix)
    return dict(record)


def save_cache(root: Path, name: str, record: dict[str, Any], default: Any = None) -> None:
    """Write `.dex/cache/<name>`, with a checksum. A cache that cannot be written only costs time."""
    if cancelling.current().requested:
        return  # Some are saved on the way out, where raising would lose the answer.
    body = json.dumps(record, separators=(",", ":"), default=default).encode() + b"}"
    with suppress(OSError):
        folder = state_dir(root, str(Path("cache", name).parent))
        replace_file(folder / Path(name).name, _cache_head(body) + body)


def load_cache(root: Path, name: str) -> dict[str, Any] | None:
    """Exactly what `save_cache` wrote, or nothing."""
    with suppress(OSError):
        content, start = (root / ".dex" / "cache" / name).read_bytes(), len(_cache_head(b""))
        if content[:start] == _cache_head(content[start:]):
            return dict(json.loads(content[start:-1]))
    return None


def _cache_head(body: bytes) -> bytes:
    return f'{{"format":{FORMAT},"checksum":"{zlib.crc32(body):08x}","record":'.encode()
