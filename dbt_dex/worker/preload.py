"""Imports dbt and our modules ahead of commands, and detects when what is loaded has gone stale."""

import os
import pkgutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

from dbt_dex.files.dbt_package import macros
from dbt_dex.plugin_host.installed import installed_modules, installed_plugins
from dbt_dex.settings.config import Config
from dbt_dex.worker.address import READ_AT_START

_OURS = ("dbt_dex", "dbt_dex_plugins")
# These need pytest or an optional library, or run when they are imported.
_LEFT_OUT = (
    "__main__",
    "dbt_dex.testing",
    "agents.server",
    "agents.calls",
    "engine.metricflow",
)
# Shells change these at every prompt, and only code that copies the whole environment reads them.
_VOLATILE = frozenset({"_", "PWD", "OLDPWD", "SHLVL"})
_PACKAGING = ("-info", ".pth", ".egg-link")
_MODULES = (".py", ".pyc", ".so")
_Offer = tuple[set[str], object]


def code() -> None:
    """dbt and our own modules. Other people's plugins are left to each command, since importing one may do anything."""
    import_module("dbt_dex.engine")
    for package in map(import_module, _OURS):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not any(part in module.name for part in _LEFT_OUT):
                import_module(module.name)
    installed_plugins()
    installed_modules()
    macros()
    Config()


class Origins:
    """The files and environment variables that what is loaded came from."""

    def __init__(self) -> None:
        self._files: dict[str, int | None] = {}
        self._folders: dict[str, _Offer] = {}
        self._variables: dict[str, str | None] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        started, environment = time.time_ns(), dict(os.environ)
        self._folders |= {path: _importable(path) for path in sys.path if path not in self._folders}
        mapping: type = type(os.environ)
        read = vars(mapping)["__getitem__"]

        def noting(owner: Mapping[str, str], name: str) -> object:
            matters = name not in _VOLATILE and not name.startswith(READ_AT_START)  # Those choose the socket.
            if owner is os.environ and sys._getframe(1).f_code.co_name != "__iter__" and matters:
                self._variables.setdefault(name, environment.get(name))
            return read(owner, name)

        type.__setattr__(mapping, "__getitem__", noting)
        try:
            yield
        finally:
            type.__setattr__(mapping, "__getitem__", read)
        modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if module)
        for path in {*filter(None, modules)} - self._files.keys():
            changed = _changed_at(path)
            meanwhile = changed and started <= changed <= time.time_ns()
            self._files[path] = 0 if meanwhile else changed

    def hold_in(self, environment: Mapping[str, str]) -> bool:
        return (
            all(environment.get(name) == value for name, value in self._variables.items())
            and all(_changed_at(path) == changed for path, changed in self._files.items())
            and all(_offers_the_same(path, found) for path, found in self._folders.items())
        )


def _offers_the_same(folder: str, earlier: _Offer) -> bool:
    """A new folder that is no package, as dbt's `logs` and `target` are not, can only add to a namespace."""

    def matters(name: str) -> bool:
        return name.endswith(_MODULES) or name in sys.modules or os.path.exists(f"{folder}/{name}/__init__.py")

    (old, installed), (new, now_installed) = earlier, _importable(folder)
    return installed == now_installed and old <= new and not any(map(matters, new - old))


def _importable(folder: str) -> _Offer:
    """What a folder on the path offers. It may be the project's own, where other files come and go."""
    try:
        is_folder = {entry.name: entry.is_dir() for entry in os.scandir(folder)}
    except OSError:
        return set(), _changed_at(folder)
    modules = {name for name in is_folder if name.endswith(_MODULES) or (is_folder[name] and name.isidentifier())}
    packages = {name: _changed_at(f"{folder}/{name}") for name in is_folder if name.endswith(_PACKAGING)}
    return modules - {"__pycache__"}, packages


def _changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None
