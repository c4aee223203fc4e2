"""Writes many files as one. Whenever the process dies, the next command finds them all old or makes them all new.

New content is first staged beside each file, which is the only step that needs disk space. One rename of the journal
then commits the change, and from there on it is always finished, never rolled back.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.files import state
from dbt_dex.files.paths import why_unsafe
from dbt_dex.files.state import digest

STAGING, COMMITTED = ".dex/journal.staging", ".dex/journal.committed"
_SHAPE = {"entries": [{"path": str, "old": (str, None), "delete": bool}], "new_folders": [str]}
_IF_DAMAGED = (
    "A write was interrupted, and some of its files may still be old. Delete that file, and repeat the apply or undo:"
    " it writes what is missing."
)


@contextmanager
def locked(root: Path) -> Iterator[list[str]]:
    """Hold the project's write lock, after recovering any interrupted write. Yields notes about that."""
    with state.lock(root, "apply"):
        yield _settle(root)


def recover(root: Path) -> list[str]:
    """For commands that only read: wait for a write in progress, or settle one that was interrupted."""
    if not ((root / STAGING).exists() or (root / COMMITTED).exists()):
        return []
    with locked(root) as notes:
        return notes


def digest_on_disk(root: Path, path: str) -> str | None:
    return digest(file.read_bytes()) if (file := root / path).is_file() else None


def write_all(root: Path, contents: Mapping[str, bytes | None]) -> None:
    """Replace or, for `None`, delete files. The caller holds the lock."""
    cancelling.check()
    with cancelling.uninterrupted():
        _write_all(root, contents)
        cancelling.current().note = "The files had been written by then."


def _write_all(root: Path, contents: Mapping[str, bytes | None]) -> None:
    entries = [
        {"path": path, "old": digest_on_disk(root, path), "delete": content is None}
        for path, content in contents.items()
    ]
    parents = {parent for path in contents for parent in Path(path).parents}
    folders = {parent for parent in parents if not (root / parent).exists()}
    journal = {"entries": entries, "new_folders": sorted(folder.as_posix() for folder in folders)}
    try:
        state.save(root / STAGING, journal)
        for path, content in contents.items():
            # A delete is staged too, as an empty file: that proves that the folder can be changed.
            file, staged = _places(root, path, content is None)
            file.parent.mkdir(parents=True, exist_ok=True)
            staged.unlink(missing_ok=True)
            state.write_durably(staged, content or b"")
            if file.exists():
                shutil.copymode(file, staged)
        os.replace(root / STAGING, root / COMMITTED)
    except OSError as error:
        _settle(root)
        place = f" ({error.filename})" if error.filename else ""
        fix = "Put that right and run the command again."
        raise DexError(f"Nothing was written: {error.strerror}{place}.", fix) from error
    _finish(root, journal)


def _places(root: Path, path: str, delete: bool) -> tuple[Path, Path]:
    """The file, and where its new content waits. A write follows a symlink; a delete removes the link itself."""
    if reason := why_unsafe(root, path):
        raise DexError(f"{path} cannot be written: {reason}.", "Remove what is in the way and run the command again.")
    file = root / path if delete else (root / path).resolve()
    return file, file.with_name(f".{file.name}.dex-new")


def _settle(root: Path) -> list[str]:
    if (root / COMMITTED).exists():
        journal = state.load(root / COMMITTED, _SHAPE, _IF_DAMAGED)
        return ["An interrupted write of a plan was finished.", *_finish(root, journal)]
    if not (root / STAGING).exists():
        return []
    try:
        journal = state.load(root / STAGING, _SHAPE)
    except state.Damaged:  # It only says what to tidy.
        journal = {"entries": [], "new_folders": []}
    for entry in journal["entries"]:
        with suppress(DexError):
            _places(root, entry["path"], entry["delete"])[1].unlink(missing_ok=True)
    for folder in reversed(journal["new_folders"]):
        with suppress(OSError):
            (root / folder).rmdir()
    (root / STAGING).unlink()
    return ["An interrupted write of a plan was dropped; it had changed no file."]


def _finish(root: Path, journal: dict[str, Any]) -> list[str]:
    notes = []
    for entry in journal["entries"]:
        path = entry["path"]
        file, staged = _places(root, path, entry["delete"])
        if not staged.exists():
            continue
        current = digest_on_disk(root, path)
        if current != entry["old"] and not (entry["delete"] and current is None):
            notes.append(f"{path} was edited after the interruption, and keeps that edit in place of the plan's.")
        elif entry["delete"]:
            file.unlink(missing_ok=True)
        else:
            os.replace(staged, file)
        staged.unlink(missing_ok=True)
        for folder in Path(path).parents[:-2] if entry["delete"] else ():
            with suppress(OSError):
                (root / folder).rmdir()
    (root / COMMITTED).unlink()
    return notes
