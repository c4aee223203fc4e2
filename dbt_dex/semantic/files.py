"""Finds the files of a semantic layer that dbt does not parse, as they are on disk or as a plan would leave them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from posixpath import normpath

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.engine.project import Project
from dbt_dex.files.inputs import decode
from dbt_dex.files.layout import Layout
from dbt_dex.semantic.layers import layers_of
from dbt_dex.semantic.model import Layer
from dbt_dex.yaml.document import Entry

FOLDERS = {
    "ossie": ("ossie", "osi", "OSI"),
    "slayer": ("slayer_data/models", "slayer/models"),
    "cube": ("cube", "model"),
}
# SLayer keeps its credentials in `datasources`.
_NEVER = {"node_modules", "dbt_packages", "target", "venv", "datasources"}
_PROPOSED: ContextVar[Mapping[str, str | None] | None] = ContextVar("proposed", default=None)


@dataclass
class FileLayer(Layer):
    """A layer with what only its own files can tell. The mappings are by definition id."""

    entries: dict[str, Entry] = field(default_factory=dict, repr=False, compare=False)
    reads: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """Datasets and columns that it reads, besides a field's `columns` and a join's `on`."""
    typed: set[str] = field(default_factory=set)
    """The fields that are one column, whose type must be the declared one."""
    doubts: dict[str, str] = field(default_factory=dict)
    """Why a part of it could not be read."""
    holds: dict[str, set[str]] = field(default_factory=dict)
    """What its keys, filters and settings name, which only a person may take away."""
    repeating: set[str] = field(default_factory=set)
    """The paths that are unread because they repeat a name."""


def kind_of(vendor: str) -> str:
    return f"{vendor}_model"


def folders_of(project: Project, vendor: str) -> list[str]:
    given = project.session.config.semantic_folders.get(vendor)
    return [normpath(folder.replace("\\", "/")) for folder in given or FOLDERS.get(vendor, (vendor,))]


def layer_files(project: Project, vendor: str, suffixes: tuple[str, ...]) -> list[str]:
    root, proposed, folders = project.root, _PROPOSED.get() or {}, folders_of(project, vendor)
    if not proposed and not any((root / folder).is_dir() for folder in folders):
        return []
    layout = Layout.at(root)
    dbt_folders = {*layout.all_folders, layout.packages}

    def is_open(path: str) -> bool:
        hidden = any(part in _NEVER or (part[0] == "." and part != "..") for part in PurePosixPath(path).parts)
        return not hidden and not any(PurePosixPath(path).is_relative_to(folder) for folder in dbt_folders)

    # By inode, since `osi` and `OSI` are one folder where case does not count.
    present = {(root / folder).stat().st_ino: folder for folder in reversed(folders) if (root / folder).is_dir()}
    paths = {path for path in proposed if any(PurePosixPath(path).is_relative_to(folder) for folder in folders)}
    for folder in filter(is_open, present.values()):
        for directory, inner, names in os.walk(root / folder):
            relative = PurePosixPath(folder, os.path.relpath(directory, root / folder).replace("\\", "/"))
            inner[:] = [name for name in inner if is_open(str(relative / name))]
            paths |= {str(relative / name) for name in names if (root / relative / name).is_file()}
    kept = (path for path in paths if proposed.get(path, "") is not None)
    return sorted(path for path in kept if path.lower().endswith(suffixes) and is_open(path))


def text_of(project: Project, path: str) -> str:
    proposed = (_PROPOSED.get() or {}).get(path)
    try:
        return decode((project.root / path).read_bytes(), "it") if proposed is None else proposed
    except OSError as error:
        raise DexError(f"it cannot be opened: {error.strerror}") from error


def read_back(project: Project, vendor: str, files: Sequence[FileChange] = ()) -> FileLayer:
    """One vendor's layer as it would be after these changes."""
    with _proposing(files):
        found = (layer for layer in layers_of(project) if layer.vendor == vendor and isinstance(layer, FileLayer))
        return next(found, FileLayer(vendor, ""))


@contextmanager
def _proposing(files: Sequence[FileChange]) -> Iterator[None]:
    token = _PROPOSED.set({file.path: file.after for file in files})
    try:
        yield
    finally:
        _PROPOSED.reset(token)
