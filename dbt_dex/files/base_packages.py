"""The dbt packages that a commit had, and which of the `local:` ones have been edited since."""

from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from dbt_dex.base.errors import DexError
from dbt_dex.files import git
from dbt_dex.files.inputs import load_yaml_mapping
from dbt_dex.files.layout import ROOT_KINDS

LOCK = "package-lock.yml"
_PACKAGE_FILES = ROOT_KINDS["packages_yml"]


class BasePackages:
    def __init__(self, root: Path, commit: str | None) -> None:
        self._root, self._commit = root, commit

    @cached_property
    def local(self) -> list[str]:
        return [str(package["local"]) for package in self._listed if "local" in package]

    @cached_property
    def edited(self) -> list[str]:
        """The local ones that lie in the repository and differ from the commit."""
        declares = any((self._root / name).is_file() for name in _PACKAGE_FILES)
        return [path for path in self.local if self._is_edited(self._root / path)] if declares else []

    def overlay(self, scratch: Path) -> dict[str, str | None]:
        """Package files that install exactly what the commit had."""

        def copy(folder: Path) -> Path:
            return git.copy_of(git.require_repository(self._root), str(self._commit), folder.resolve(), scratch)

        packages = [
            {**package, "local": str(copy(self._root / package["local"]))}
            if package.get("local") in self.edited
            else package
            for package in self._listed
        ]
        return {**dict.fromkeys((*_PACKAGE_FILES, LOCK)), "packages.yml": yaml.safe_dump({"packages": packages})}

    @cached_property
    def _listed(self) -> list[dict[str, Any]]:
        def listed(name: str) -> list[dict[str, Any]]:
            try:
                stored = git.committed(self._root, self._commit, name) if self._commit else None
                packages = load_yaml_mapping(stored or b"", name).get("packages")
            except DexError:
                return []
            return [each for each in packages if isinstance(each, dict)] if isinstance(packages, list) else []

        declared = [package for name in _PACKAGE_FILES for package in listed(name)]
        locked = listed(LOCK) if declared else []
        return locked if len(locked) >= len(declared) else declared

    def _is_edited(self, package: Path) -> bool:
        folder, root = package.resolve(), self._root
        if not (folder.is_dir() and folder.is_relative_to(git.require_repository(root))):
            return False
        # A package's own test project lies inside it.
        paths = (folder / path for path in git.paths_since(folder, self._commit))
        return any(not (root.is_relative_to(folder) and path.is_relative_to(root)) for path in paths)
