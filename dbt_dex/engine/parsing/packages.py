"""Whether a project's dbt packages are installed, and installing planned ones out of the project's sight."""

import os
import shutil
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml
from dbt.cli.main import dbtRunner

from dbt_dex.engine.patches.dbt_2_settings import dbt_2_settings
from dbt_dex.engine.session import Session
from dbt_dex.files.inputs import load_yaml_mapping
from dbt_dex.files.layout import ROOT_KINDS, Layout
from dbt_dex.privacy import redact

PACKAGE_FILES = ROOT_KINDS["packages_yml"]


def declared(root: Path) -> list[Any]:
    files = [load_yaml_mapping((root / name).read_bytes(), name) for name in PACKAGE_FILES if (root / name).is_file()]
    return [package for file in files if isinstance(file.get("packages"), list) for package in file["packages"]]


def missing(root: Path) -> bool:
    """dbt's own test: fewer packages are installed than declared."""
    folder = root / Layout.at(root).packages
    installed = [path for path in folder.glob("*") if path.is_dir() and not path.name.startswith("__")]
    return len(installed) < len(declared(root))


def install_in_shadow(session: Session, shadow: Path) -> str | None:
    """Install a shadow's packages beside it. On failure, say why and leave it with the project's own."""
    folder = shadow / Layout.at(shadow).packages
    if not folder.is_relative_to(shadow) or ".." in folder.parts:
        return "packages are installed outside the project"
    packages = [_anchored(package, session.root, shadow) for package in declared(shadow)]
    for name in (*PACKAGE_FILES, "package-lock.yml"):
        (shadow / name).unlink(missing_ok=True)
    (shadow / "packages.yml").write_text(yaml.safe_dump({"packages": packages}), encoding="utf-8")
    aside = session.new_folder() / "installed"
    if folder.exists():
        os.rename(folder, aside)
    with chdir(Path.cwd()), dbt_2_settings(lambda: session.dbt_2, or_required=True):
        outcome = dbtRunner().invoke(["deps", *session.location_flags(shadow), *session.quiet_flags()])
    if outcome.success:
        return None
    shutil.rmtree(folder, ignore_errors=True)
    if aside.exists():
        os.rename(aside, folder)
    (shadow / "packages.yml").unlink()
    return redact(" ".join(str(outcome.exception).split())[:300])


def _anchored(package: Any, root: Path, shadow: Path) -> Any:
    """A local package is looked for in the real project, unless the change itself brings it."""
    local = package.get("local") if isinstance(package, dict) else None
    if not isinstance(local, str) or "{{" in local or (shadow / local / "dbt_project.yml").is_file():
        return package
    return {**package, "local": str(root / local)}
