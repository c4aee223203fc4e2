"""What a branch changed, by git: the project's files, and the packages that it had before."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from os.path import normpath, realpath, relpath
from pathlib import Path

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.files import git
from dbt_dex.files.base_packages import LOCK, BasePackages
from dbt_dex.files.inputs import decode, read_text
from dbt_dex.files.layout import Layout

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
    packages: BasePackages
    files: list[FileChange] = field(default_factory=list)

    @classmethod
    def at(cls, root: Path, ref: str) -> Branch:
        top = git.require_repository(root)
        tip, fork = git.tip_of(root, ref), git.fork_point(root, ref)
        branch = cls(root, top, ref, tip, fork, BasePackages(root, fork))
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
        return branch

    @property
    def changes_packages(self) -> bool:
        return bool(self.packages.edited) or any(file.kind == "packages_yml" for file in self.files)

    def unseen(self) -> Iterator[Finding]:
        """Changed symlinks and submodules, which the file-by-file overlay of the base cannot represent."""
        layout, seen = Layout.at(self.root), {file.path for file in self.files}
        folders = [self.root / folder for family in layout.folders.values() for folder in family]
        folders += [self.root / path for path in self.packages.local]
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

    def from_root(self, path: Path) -> str:
        return Path(relpath(path, self.root)).as_posix()
