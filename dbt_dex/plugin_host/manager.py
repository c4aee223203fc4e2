"""Loads plugins and calls their hooks. A plugin that crashes is reported, and never counts as having passed."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.scope import Scope
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.plugin_host.installed import installed_plugins
from dbt_dex.plugin_host.time_limit import Overdue, within
from dbt_dex.privacy import redact
from dbt_dex.settings.config import Config

hookimpl = pluggy.HookimplMarker("dbt_dex")

GUARDS = frozenset({"agents", "guard", "secrets"})
_NO_FINDINGS = (
    "dex_add_commands",
    "dex_warehouse",
    "dex_is_private",
    "dex_estimate_cost",
    "dex_semantic_layer",
    "dex_snapshot",
    "dex_reconcile",
)
_BUILT_IN = "dbt-dex"
_GATES = ("dex_before_invoke", "dex_before_statement")


@dataclass(frozen=True)
class PluginInfo:
    name: str
    origin: str
    enabled: bool
    hooks: list[str]
    summary: str


class Plugins:
    def __init__(self, root: Path | None, config: Config) -> None:
        self._manager = pluggy.PluginManager("dbt_dex")
        # By name: the specs mention every public type, and the host depends on none of them.
        self._manager.add_hookspecs(import_module("dbt_dex.hookspecs"))
        self.hook = self._manager.hook
        self._seconds = config.plugin_seconds
        self.listing: list[PluginInfo] = []
        found = dict(installed_plugins())
        if missing := GUARDS - found.keys():
            raise DexError(f"The built-in `{min(missing)}` plugin is not installed.", "Reinstall dbt-dex.")
        for path in config.plugins if root else ():
            if Path(path).stem in found:
                raise DexError(f"{CONFIG_PATH}: the name of {path} is taken by another plugin.", "Rename the file.")
            found[Path(path).stem] = (path, _local_loader(root or Path(), path))
        for name in config.disabled_plugins:
            if name in GUARDS:
                raise DexError(
                    f"{CONFIG_PATH}: `{name}` is a guard and cannot be disabled.", "Remove it from the list."
                )
            if name not in found:
                hint = did_you_mean(name, found) or f"The plugins are: {', '.join(sorted(found))}."
                raise DexError(f"{CONFIG_PATH}: there is no plugin `{name}` to disable.", hint)
        # pluggy calls the last registered plugin first, so a project's own come before the built-in ones.
        for name, (origin, load) in found.items():
            if name in config.disabled_plugins:
                self.listing.append(PluginInfo(name, origin, False, [], ""))
            else:
                self._register(name, origin, load)

    def findings(self, hook: str, **arguments: Any) -> list[Finding]:
        return [finding for result in getattr(self.hook, hook)(**arguments) for finding in result]

    def others_with(self, hook: str) -> list[str]:
        """The plugins with this hook that are not ours."""
        return [plugin.name for plugin in self.listing if plugin.origin != _BUILT_IN and hook in plugin.hooks]

    def add(self, name: str, plugin: object) -> None:
        """One of our own, for this command."""
        self._register(name, _BUILT_IN, lambda: plugin)

    def _register(self, name: str, origin: str, load: Callable[[], Any]) -> None:
        seconds = None if origin == _BUILT_IN else self._seconds
        try:
            plugin = _limited(load, seconds, None)()
            self._manager.register(plugin, name)
            self._manager.check_pending()
        except DexError:
            raise
        except (Exception, SystemExit) as error:
            fix = f"Fix it, or list `{name}` under `disabled_plugins` in {CONFIG_PATH}."
            raise DexError(f"The plugin `{name}` ({origin}) could not be loaded: {_describe(error)}.", fix) from error
        callers = self._manager.get_hookcallers(plugin) or []
        for caller in callers:
            for impl in caller.get_hookimpls():
                if impl.plugin is plugin and not (impl.wrapper or impl.hookwrapper):
                    package = impl.function.__module__.partition(".")[0]
                    function = _limited(_answering(caller.name, impl.function), seconds, package)
                    object.__setattr__(impl, "function", _contained(name, caller.name, function))
        summary = (plugin.__doc__ or "").strip().partition("\n")[0]
        self.listing.append(PluginInfo(name, origin, True, [caller.name for caller in callers], summary))


def _local_loader(root: Path, path: str) -> Callable[[], ModuleType]:
    def load() -> ModuleType:
        file = (root / path).resolve()
        spec = spec_from_file_location(f"dex_local_{file.stem}", file)
        if not (file.is_file() and spec and spec.loader):
            fix = "Give the path of a .py file, starting from the project's folder."
            raise DexError(f"{CONFIG_PATH}: the plugin {path} is not a Python file.", fix)
        module = sys.modules[spec.name] = module_from_spec(spec)
        # Compiled from source each time: a bytecode cache would litter the project and can be stale.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
        return module

    return load


def _answering(hook: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> list[Finding]:
        findings = list(function(*arguments) or ())
        if not all(isinstance(finding, Finding) for finding in findings):
            raise TypeError("it must return a list of Finding")
        return findings

    return function if hook in _NO_FINDINGS else call


def _limited(function: Callable[..., Any], seconds: float | None, package: str | None) -> Callable[..., Any]:
    if seconds is None:
        return function
    hung = False

    def call(*arguments: Any) -> Any:
        nonlocal hung
        if not hung:  # A hook that is called for each statement is waited for only once.
            try:
                return within(seconds, package, lambda: function(*arguments))
            except Overdue:
                hung = True
        raise TimeoutError(f"it was stopped after {seconds:g} s (`plugin_seconds` in {CONFIG_PATH})")

    return call


def _contained(plugin: str, hook: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            cancelling.check()
            cause = f"The plugin `{plugin}` failed in {hook}: {_describe(error)}"
            if hook in _NO_FINDINGS:
                raise DexError(f"{cause}.", "Fix or disable it.") from error
            if hook in _GATES or plugin in GUARDS:
                return [Finding("plugin_failed", "error", cause, "A guard that fails blocks. Fix the plugin.")]
            return [Finding("unchecked", "warning", cause, data={"check": plugin, "reason": _describe(error)})]

    return call


def _describe(error: BaseException) -> str:
    return redact(f"{type(error).__name__}: {error}")


def load_plugins(scope: Scope) -> Plugins:
    """The project's plugins, or outside a project the installed ones."""
    try:
        root = scope.root()
    except DexError:
        if scope.project_dir:
            raise
        return Plugins(None, Config())
    return Plugins(root, Config.load(root))
