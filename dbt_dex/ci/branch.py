"""What a branch changed, by git: the project's files, and the packages that it had before."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from os.path import normpath, realpath, relpath
from pathlib import Path
from typing import Any

import yaml

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.files import git
from dbt_dex.files.inputs import decode, load_yaml_mapping, read_text
from dbt_dex.files.layout import ROOT_KINDS, Layout

LOCK = "package-lock.yml"
_PACKAGE_FILES = ROOT_KINDS["packages_yml"]
_OTHER_FILES = {LOCK: "packages_yml", ".dbtignore": "settings_yml"}
_LOCAL_STATE = (".dex/cache/", ".dex/spend.json")


def same_text(one: str | None, other: str | None) -> bool:
    """Compare ignoring line endings, which a checkout may have converted."""
    return (one and one.replace("\r\n", "\n")) == (other and other.replace("\r\n", "\n"))


@dataclass
class Branch:
    root: Path
    top: Path
    """The repository's folder."""
    ref: str
    tip: str
    """The base as it is now, whose rules apply."""
    fork: str
    """Where the branch left the base, from which its changes count."""
    files: list[FileChange] = field(default_factory=list)
    changed_packages: list[str] = field(default_factory=list)
    """The `local:` packages in the repository that the branch edits."""

    @classmethod
    def at(cls, root: Path, ref: str) -> Branch:
        top = git.require_repository(root)
        branch = cls(root, top, ref, git.tip_of(root, ref), git.fork_point(root, ref))
        tracked = git.changed_paths(root, branch.fork)
        if planted := next((path for path in tracked if path.startswith(_LOCAL_STATE) and (root / path).exists()), ""):
            cause = f"The branch commits {planted}, which is local state that its own review would rely on."
            raise DexError(cause, "Take it out of git.")
        # A profile that the job wrote is not the branch's.
        own_profile = branch.is_committed("profiles.yml")
        branch.files = [f for f in git.changes_from(root, branch.fork) if f.path != "profiles.yml" or own_profile]
        branch.files += [
            FileChange(path, kind, branch.text(branch.fork, path), read_text(root, path))
            for path, kind in _OTHER_FILES.items()
            if path in tracked
        ]
        locals_ = [package["local"] for package in branch._base_packages() if "local" in package]
        branch.changed_packages = [path for path in locals_ if branch._edits(root / str(path))]
        return branch

    @property
    def changes_packages(self) -> bool:
        return bool(self.changed_packages) or any(file.kind == "packages_yml" for file in self.files)

    def unseen(self) -> Iterator[Finding]:
        """Changed symlinks and submodules, which the file-by-file overlay of the base cannot represent."""
        layout, seen = Layout.at(self.root), {file.path for file in self.files}
        folders = [self.root / folder for family in layout.folders.values() for folder in family]
        folders += [self.root / str(package["local"]) for package in self._base_packages() if "local" in package]
        entries = [self.top / path for path in git.links_and_submodules(self.top)]
        changed = [self.top / path for path in git.changed_paths(self.top, self.fork)] if entries else []
        for entry in entries:
            places = (Path(normpath(folder)) for folder in folders)
            used = any(entry.is_relative_to(place) or place.is_relative_to(entry) for place in places)
            path, real = self.from_root(entry), Path(realpath(entry))
            if used and path not in seen and any(each == entry or each.is_relative_to(real) for each in changed):
                reason = "it is a link or a submodule, whose earlier content a review cannot load."
                yield Finding.unchecked("files", f"The change to {path}", reason, path=path)

    def text(self, commit: str, path: str) -> str | None:
        inside = Path(relpath(self.root / path, self.top)).as_posix()
        found = git.stored(self.top, commit, [inside]).get(inside)
        return None if found is None else decode(found, path)

    def is_committed(self, path: str) -> bool:
        """Whether the file on disk, or its absence, is what HEAD has."""
        return same_text(self.text("HEAD", path), read_text(self.root, path))

    def export(self, commit: str, folder: Path, scratch: Path) -> Path:
        """A copy of a folder of the repository as a commit has it."""
        inside = folder.relative_to(self.top)
        git.export(self.top, commit, inside.as_posix(), scratch / commit)
        return scratch / commit / inside

    def base_packages(self, scratch: Path) -> dict[str, str | None]:
        """Package files that install exactly what the base had."""
        packages = [
            {**package, "local": str(self.export(self.fork, (self.root / package["local"]).resolve(), scratch))}
            if package.get("local") in self.changed_packages
            else package
            for package in self._base_packages()
        ]
        return {**dict.fromkeys((*_PACKAGE_FILES, LOCK)), "packages.yml": yaml.safe_dump({"packages": packages})}

    def from_root(self, path: Path) -> str:
        return Path(relpath(path, self.root)).as_posix()

    def _base_packages(self) -> list[dict[str, Any]]:
        def listed(name: str) -> list[dict[str, Any]]:
            try:
                packages = load_yaml_mapping(self.text(self.fork, name) or "", name).get("packages")
            except DexError:
                return []
            return [each for each in packages if isinstance(each, dict)] if isinstance(packages, list) else []

        declared = [package for name in _PACKAGE_FILES for package in listed(name)]
        locked = listed(LOCK) if declared else []
        return locked if len(locked) >= len(declared) else declared

    def _edits(self, package: Path) -> bool:
        folder = package.resolve()
        if not (folder.is_dir() and folder.is_relative_to(self.top)):
            return False
        # A package's own test project lies inside it.
        paths = (folder / path for path in git.changed_paths(folder, self.fork))
        return any(not (self.root.is_relative_to(folder) and path.is_relative_to(self.root)) for path in paths)
