"""What a worker can load ahead of a command. Each is a pure function of code or of a file's bytes, so none goes stale.

dbt still checks every file, var and setting against a saved parse, as it does in a new process.
"""

import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import dbt.parser.manifest
import dbt.task
from dbt.contracts.graph.manifest import Manifest
from dbt_common.clients import jinja
from dbt_common.dataclass_schema import dbtClassMixin

from dbt_dex.engine.patches import artifacts, declared

# A plan has the project before and after its edits, and dbt changes a manifest as it parses.
_COPIES = {"our_parse": 2, "dbt_parse": 1}
_IMPORTED_LATE = ("google.protobuf.descriptor_pb2", "_strptime", "resource")
# What an adapter imports only when it first connects.
_DRIVERS = {"duckdb": ("duckdb", "dbt.adapters.duckdb.environments.local")}
_held: dict[str, tuple[tuple[int, ...], bytes, list[Any]]] = {}
_adapters: set[str] = set()


def manifest_from(usual: Any, content: bytes, **options: Any) -> Any:
    """dbt's `Manifest.from_msgpack`, taking a copy that is already made if there is one."""
    copies = next((copies for _, held, copies in _held.values() if copies and held == content), None)
    return copies.pop() if copies else usual(content, **options)


def steps(needs: Mapping[str, Any]) -> list[Callable[[], None]]:
    """What is still to load, the most useful first."""
    found: list[Callable[[], None]] = [] if needs["adapter"] in _adapters else [partial(_import, needs["adapter"])]
    files = {role: Path(needs[role]) for role in _COPIES if role in needs}
    if {role: _stamp(file) for role, file in files.items()} != {role: held[0] for role, held in _held.items()}:
        found += [partial(_hold, files), *([_compile_macros] if declared.COMPILED_MACROS.applies() else [])]
        found += [_serialize] if "dbt_parse" in files and declared.WRITE_MANIFEST.applies() else []
    return found


def _import(adapter: str) -> None:
    tasks = [module.name for module in pkgutil.walk_packages(dbt.task.__path__, "dbt.task.")]
    for name in (*tasks, *_IMPORTED_LATE, f"dbt.adapters.{adapter}", *_DRIVERS.get(adapter, ())):
        import_module(name)
    with suppress(ImportError):
        import_module(f"sqlglot.dialects.{adapter}")
    _compile_serializers(dbtClassMixin)
    _adapters.add(adapter)


def _compile_serializers(base: Any) -> None:
    """dbt's classes generate `to_dict` and `from_dict` at the first call, even one that fails."""
    for kind in base.__subclasses__():
        with suppress(Exception):
            kind.from_dict(None)
        with suppress(Exception):
            object.__new__(kind).to_dict()
        _compile_serializers(kind)


def _hold(files: Mapping[str, Path]) -> None:
    for role in [role for role, held in _held.items() if role not in files or _stamp(files[role]) != held[0]]:
        del _held[role]
    for role in files.keys() - _held.keys():
        stamp, content, copies = _stamp(files[role]), b"", []
        # dbt parses from nothing when the file is missing or damaged. A sealed one stays shut.
        with suppress(Exception):
            content = files[role].read_bytes()
            decoder = dbt.parser.manifest.extended_mashumuro_decoder
            copies = [Manifest.from_msgpack(content, decoder=decoder) for _ in range(_COPIES[role])]
        _held[role] = stamp, content, copies


def _compile_macros() -> None:
    """dbt keeps compiled macros by their text."""
    macros = {macro.macro_sql: macro for _, _, copies in _held.values() for m in copies for macro in m.macros.values()}
    for text in jinja.template_cache.file_cache.keys() - macros.keys() if macros else ():
        del jinja.template_cache.file_cache[text]
    for macro in macros.values():
        with suppress(Exception):  # The command that calls it reports that.
            jinja.template_cache.get_node_template(macro)


def _serialize() -> None:
    for manifest in _held["dbt_parse"][2]:
        artifacts.keep(manifest)


def _stamp(file: Path) -> tuple[int, ...]:
    with suppress(OSError):
        found = file.stat()
        return found.st_ino, found.st_size, found.st_ctime_ns
    return ()
