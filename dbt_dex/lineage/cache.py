"""Caches the lineage index in `.dex/cache`, and checks without dbt whether it is up to date."""

import gc
import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from dbt_dex.base.scope import Scope
from dbt_dex.base.version import __version__
from dbt_dex.files import state
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.lineage.index import Entry

Record = dict[str, Any]
REMOTE_SECONDS = 3600
"""How long the columns of a warehouse's sources are trusted, where no local file shows that they changed."""
OFFLINE_SECONDS = 300
"""How long an index that was made without the warehouse serves, before that is tried again."""
_ROOT_FILES = (
    *("dbt_project.yml", "packages.yml", "dependencies.yml", "package-lock.yml", "selectors.yml", "vars.yml"),
    *(".dbtignore", ".env", CONFIG_PATH),
)
_VERSION = f"{state.FORMAT}/{__version__}/5"


def saved(scope: Scope) -> Record | None:
    collecting = gc.isenabled()
    gc.disable()  # Collecting while a large tree is being made would take most of the time.
    try:
        record = state.load_cache(scope.root(), _file(scope))
        return record if record and record["format"] == _VERSION else None
    finally:
        if collecting:
            gc.enable()


def save(scope: Scope, record: Record) -> None:
    state.save_cache(scope.root(), _file(scope), {**record, "format": _VERSION})


def keep_entries(scope: Scope, record: Record | None, entries: Mapping[str, Entry]) -> None:
    """Save what a plan has traced, for the next plan or index to start from. The result is never taken for fresh."""
    record = record or {"nodes": {}, "mentions": {}, "digests": {}}
    save(scope, record | {"nodes": record["nodes"] | dict(entries), "watch": None})


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=10).hexdigest()


def files_stamp(scope: Scope, folders: Iterable[str], packages: str) -> str:
    """Changes with any file that dbt reads. It uses the inode's change time, which no copy or checkout can keep."""
    root = str(scope.root())
    singles = [*(f"{root}/{name}" for name in (*_ROOT_FILES, packages)), str(scope.profiles() / "profiles.yml")]
    with suppress(OSError):
        singles += [f"{entry.path}/dbt_project.yml" for entry in os.scandir(os.path.join(root, packages))]
    for folder in folders:
        for directory, _, names in os.walk(os.path.join(root, folder)):
            singles += [f"{directory}/{name}" for name in names]
    return stamp(sorted(singles))


def stamp(paths: Iterable[str]) -> str:
    seen = []
    for path in paths:
        try:
            status = os.stat(path)
            seen.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            pass
    return digest(seen)


def environment_stamp(names: Iterable[str]) -> str:
    return digest([(name, os.environ.get(name)) for name in names])


def is_fresh(scope: Scope, record: Record) -> bool:
    watch = record["watch"]
    return bool(
        (watch["seconds"] is None or 0 <= time.time() - watch["at"] < watch["seconds"])
        and stamp(watch["warehouse_files"]) == watch["warehouse"]
        and environment_stamp(watch["variables"]) == watch["environment"]
        and files_stamp(scope, watch["folders"], record["packages"]) == watch["files"]
    )


def _file(scope: Scope) -> str:
    chosen = [os.environ.get(f"DBT_{engine}{name}") for engine in ("", "ENGINE_") for name in ("TARGET", "PROFILE")]
    key = digest(scope.profile, scope.target, scope.vars, chosen)[:12]
    return f"lineage-{key}.2.json"
