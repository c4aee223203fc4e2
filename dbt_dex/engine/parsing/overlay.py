"""Lays edits over a project without touching it: a folder of links to its files, with the edited ones written out."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dbt_dex.files.layout import ROOT_KINDS, Layout

Overlay = Mapping[str, str | None]
"""Project-relative paths with their new text, or `None` to leave the file out."""

_ROOT_FILES = (*(name for names in ROOT_KINDS.values() for name in names), "package-lock.yml", ".dbtignore")


def build_shadow(root: Path, overlay: Overlay, parent: Path, *, copying: bool = False) -> Path:
    """`copying` is for dbt 2, which follows a link to one of the project's folders, but none to a file inside it."""
    copying = copying or os.name == "nt"
    layout = Layout.of(overlay["dbt_project.yml"]) if "dbt_project.yml" in overlay else Layout.at(root)
    # A project may keep a folder outside its root (`../macros`), so the shadow lies as deep as that needs.
    shadow = parent.joinpath(*["up"] * max((path.count("..") for path in layout.all_folders), default=0), "project")
    shadow.mkdir(parents=True)
    edited = [Path(path) for path in overlay]
    for name in _ROOT_FILES:
        if name not in overlay:
            _link(root / name, shadow / name)
    mirrored: list[Path] = []
    for folder in sorted(map(Path, {*layout.all_folders, layout.packages}), key=lambda path: len(path.parts)):
        if folder.is_absolute() or any(folder.is_relative_to(done) for done in mirrored):
            continue
        mirrored.append(folder)
        if not any(path.is_relative_to(folder) for path in edited):
            _link(root / folder, shadow / folder)
        elif folder == Path(layout.packages):
            _link_packages(root, folder, shadow, overlay, copying)
        else:
            _link_files(root, folder, shadow, overlay, copying)
    for path, text in overlay.items():
        if text is not None:
            (shadow / path).parent.mkdir(parents=True, exist_ok=True)
            # Exclusive creation cannot follow a link back into the project, even where names differ only in case.
            (shadow / path).unlink(missing_ok=True)
            with (shadow / path).open("xb") as file:
                file.write(text.encode())
    return shadow


def _link_files(root: Path, folder: Path, shadow: Path, overlay: Overlay, copying: bool) -> None:
    for directory, _, names in os.walk(top := os.path.join(root, folder)):
        relative = f"{folder}{directory[len(top) :]}".replace(os.sep, "/")
        os.makedirs(f"{shadow}/{relative}", exist_ok=True)
        for name in names:
            path = f"{relative}/{name}".removeprefix("./")
            if path not in overlay and os.path.exists(file := f"{directory}/{name}"):
                copied = copying and (os.name == "nt" or not os.path.islink(file))
                with suppress(FileExistsError):
                    (shutil.copy2 if copied else os.symlink)(file, f"{shadow}/{path}")


def _link_packages(root: Path, folder: Path, shadow: Path, overlay: Overlay, copying: bool, depth: int = 2) -> None:
    """A local package is itself a link, perhaps to a folder that holds this project, so it is not walked whole."""
    if not any(Path(path).is_relative_to(folder) for path in overlay):
        _link(root / folder, shadow / folder)
    elif not depth:
        _link_files(root, folder, shadow, overlay, copying)
    elif (root / folder).is_dir():
        for name in os.listdir(root / folder):
            _link_packages(root, folder / name, shadow, overlay, copying, depth - 1)


def _link(source: Path, link: Path) -> None:
    if not source.exists() or link.exists():
        return
    link.parent.mkdir(parents=True, exist_ok=True)
    if os.name != "nt":
        link.symlink_to(source)
    elif source.is_dir():
        shutil.copytree(source, link)
    else:
        shutil.copy2(source, link)
