"""Keeps every read and write of a plan inside the project."""

from pathlib import Path, PurePosixPath, PureWindowsPath


def why_unsafe(root: Path, path: str) -> str | None:
    """Asked when planning and again when writing, since a symlink can appear in between."""
    parts = PurePosixPath(path).parts
    if not parts or any(character < " " for character in path):
        return "it is empty or holds a control character"
    if path.startswith("/") or PureWindowsPath(path).drive:
        return "it is absolute"
    if ".." in parts:
        return "it holds `..`"
    if any(len(part.encode(errors="replace")) > 240 for part in parts):
        return "a name in it is too long"
    try:
        real = (named := root / path).resolve()
    except RuntimeError:
        return "it leads into a loop of symlinks"
    if real != named and not real.is_relative_to(root):
        return "a symlink leads it out of the project"
    if real != named and any(part.startswith(".") for part in real.relative_to(root).parts):
        return "a symlink leads it into a hidden folder"
    if real.is_dir():
        return "it is a folder"
    if not real.parent.is_dir() and any(parent.is_file() for parent in real.parents):
        return "a part of it is a file, not a folder"
    return None
