"""Finds the user's dbt 2, which is a program of its own. dbt 1 is a library in our environment."""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from dbt_dex.base.errors import DexError
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.settings.config import Config

VARIABLE = "DBT_DEX_DBT"
LIBRARY = "library"
"""In place of a program's name: the dbt 1 in our environment does everything."""
_ANSWER_SECONDS = 30


@dataclass(frozen=True)
class Program:
    path: Path
    version: str
    named_by: str
    """PATH, or the setting that names it."""


def find_dbt_2(config: Config) -> Program | None:
    """The one that a setting names, or else what typing `dbt` starts. `None` where that is dbt 1, or nothing."""
    from_environment = os.environ.get(VARIABLE)
    name = from_environment or config.dbt
    if name == LIBRARY:
        return None
    if not name:
        found = shutil.which("dbt")
        return _as_dbt_2(Path(found).absolute(), "PATH") if found else None
    setting = VARIABLE if from_environment else f"`dbt` in {CONFIG_PATH}"
    name = os.path.expanduser(name)
    if os.path.dirname(name) and config.root and not from_environment:
        name = str(config.root / name)
    fix = f"Name the program of dbt 2, or `{LIBRARY}` for the dbt 1 that dbt-dex has."
    if not (found := shutil.which(name)):
        raise DexError(f"{setting} names `{name}`, and there is no such program.", fix)
    if not (program := _as_dbt_2(Path(found).absolute(), setting)):
        raise DexError(f"{setting} names `{name}`, which is not dbt 2.", fix)
    return program


def read_as_dbt_2_does(config: Config, folders: Sequence[Path]) -> None:
    """dbt 2 reads `.env`. Without its values, dbt 1 would judge another warehouse than dbt 2 builds in."""
    files = [file for folder in folders if (file := folder / ".env").is_file()]
    for file in files if files and find_dbt_2(config) else ():
        try:
            import_module("dotenv").load_dotenv(file, override=False, encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            raise DexError(f"{file} cannot be read ({type(error).__name__}).", "Save it as UTF-8.") from None


def _as_dbt_2(path: Path, named_by: str) -> Program | None:
    if _is_dbt_1_script(path):
        return None
    try:
        version = _version(path, path.stat().st_mtime_ns)
    except (OSError, subprocess.SubprocessError) as error:
        # Taking it for dbt 1 would build with another dbt than the user's, and say nothing.
        fix = f"Mend it, or set {VARIABLE}={LIBRARY} to use the dbt 1 that dbt-dex has."
        cause = getattr(error, "strerror", None) or error
        raise DexError(f"`{path} --version` did not answer: {cause}.", fix) from None
    return Program(path, version, named_by) if version and int(version.partition(".")[0]) >= 2 else None


def _is_dbt_1_script(path: Path) -> bool:
    """Asking dbt 1 for its version takes seconds, and the network."""
    scripts = path.resolve().parent
    ours = scripts == Path(sysconfig.get_path("scripts")).resolve()
    beside = scripts.parent.glob("[lL]ib/**/site-packages" if os.name == "nt" else "lib/python*/site-packages")
    return (ours or any(any(each.glob("dbt_core-1.*")) for each in beside)) and path.stat().st_size < 1_000_000


@lru_cache
def _version(path: Path, _modified: int) -> str | None:
    quiet = os.environ | {"DBT_DISABLE_VERSION_CHECK": "1"}
    said = subprocess.run(
        [path, "--version"], env=quiet, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_SECONDS
    )
    found = re.search(rb"\b\d+\.\d+\.\d+[\w.-]*", said.stdout)
    return found[0].decode() if found else None
