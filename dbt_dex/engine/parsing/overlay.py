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


def build_shadow(root: Path, overlay: Overlay, parent: Path) -> Path:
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
        if any(path.is_relative_to(folder) for path in edited):
            _link_files(root, folder, shadow, overlay)
        else:
            _link(root / folder, shadow / folder)
    for path, text in overlay.items():
        if text is not None:
            (shadow / path).parent.mkdir(parents=True, exist_ok=True)
            # Exclusive creation cannot follow a link back into the project, even where names differ only in case.
            (shadow / path).unlink(missing_ok=True)
            with (shadow / path).open("xb") as file:
                file.write(text.encode())
    return shadow


def _link_files(root: Path, folder: Path, shadow: Path, overlay: Overlay) -> None:
    link = shutil.copy2 if os.name == "nt" else os.symlink
    for directory, _, names in os.walk(top := os.path.join(root, folder)):
        relative = f"{folder}{directory[len(top) :]}".replace(os.sep, "/")
        os.makedirs(f"{shadow}/{relative}", exist_ok=True)
        for name in names:
            path = f"{relative}/{name}".removeprefix("./")
            if path not in overlay and os.path.exists(f"{directory}/{name}"):
                with suppress(FileExistsError):
                    link(f"{directory}/{name}", f"{shadow}/{path}")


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
