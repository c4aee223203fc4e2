"""Which kind of file belongs where in a dbt project."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from posixpath import normpath
from typing import Any, Self

from dbt_dex.base.errors import DexError
from dbt_dex.files.inputs import load_yaml_mapping

CONFIG_PATH = ".dex/config.yml"
_DEFAULT_FOLDERS = {
    "model": "models",
    "macro": "macros",
    "snapshot": "snapshots",
    "seed": "seeds",
    "test": "tests",
    "analysis": "analyses",
    "function": "functions",
}
_OLDER_KEYS = {"model": "source-paths", "seed": "data-paths"}
_YAML = (".yml", ".yaml")
# The first kind that fits a path is the one that the path settles.
FOLDER_KINDS = {
    "fixture": (("fixture",), (".csv", ".sql")),
    "model_sql": (("model",), (".sql",)),
    "model_py": (("model",), (".py",)),
    "macro_sql": (("macro",), (".sql",)),
    "snapshot_sql": (("snapshot",), (".sql",)),
    "seed_csv": (("seed",), (".csv",)),
    "test_sql": (("test",), (".sql",)),
    "analysis_sql": (("analysis",), (".sql",)),
    "function": (("function",), (".sql", ".py")),
    "schema_yml": (tuple(_DEFAULT_FOLDERS), _YAML),
    "semantic_yml": (("model",), _YAML),
    "docs_md": (("docs",), (".md",)),
}
ROOT_KINDS = {
    "project_yml": ("dbt_project.yml",),
    "packages_yml": ("packages.yml", "dependencies.yml"),
    "profiles_yml": ("profiles.yml",),
    "settings_yml": ("selectors.yml", "vars.yml", "catalogs.yml"),
}
KINDS = (*FOLDER_KINDS, *ROOT_KINDS)


@dataclass(frozen=True)
class Layout:
    folders: Mapping[str, tuple[str, ...]]
    packages: str

    @classmethod
    def of(cls, project_file: str | bytes | None) -> Self:
        try:
            settings = load_yaml_mapping(project_file or "", "dbt_project.yml")
        except DexError:
            settings = {}  # dbt's parse reports this, at the right moment.

        def listed(value: Any, default: tuple[str, ...]) -> tuple[str, ...]:
            return (
                tuple(normpath(str(path).replace("\\", "/")) for path in value) if isinstance(value, list) else default
            )

        folders = {
            family: listed(settings.get(f"{family}-paths", settings.get(_OLDER_KEYS.get(family, ""))), (default,))
            for family, default in _DEFAULT_FOLDERS.items()
        }
        folders["docs"] = listed(
            settings.get("docs-paths"), tuple(path for paths in folders.values() for path in paths)
        )
        folders["fixture"] = tuple(f"{path}/fixtures" for path in folders["test"])
        return cls(folders, normpath(str(settings.get("packages-install-path") or "dbt_packages")))

    @classmethod
    def at(cls, root: Path) -> Self:
        return cls.of((root / "dbt_project.yml").read_bytes())

    @property
    def all_folders(self) -> set[str]:
        return {path for paths in self.folders.values() for path in paths}

    def kinds_at(self, path: str) -> list[str]:
        """The kinds that may be filed at a path, the likeliest first."""
        file = PurePosixPath(path)
        if file.is_relative_to(self.packages) or any(part.startswith(".") for part in file.parts):
            return []
        return [kind for kind, names in ROOT_KINDS.items() if path in names] + [
            kind
            for kind, (families, suffixes) in FOLDER_KINDS.items()
            if file.suffix.lower() in suffixes
            and any(file.is_relative_to(folder) for family in families for folder in self.folders[family])
        ]

    def is_seed_of_dbt_2(self, path: str) -> bool:
        file = PurePosixPath(path)
        return file.suffix.lower() in (".json", ".parquet") and any(map(file.is_relative_to, self.folders["seed"]))

    def home_of(self, kind: str) -> str:
        if kind in ROOT_KINDS:
            return " or ".join(ROOT_KINDS[kind])
        families, suffixes = FOLDER_KINDS[kind]
        folders = dict.fromkeys(f"{folder}/" for family in families for folder in self.folders[family])
        return f"a {suffixes[0]} file under {' or '.join(folders)}"
