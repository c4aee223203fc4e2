"""`plugins`: what is loaded, from where, and with which hooks."""

from dataclasses import asdict

from dbt_dex.commands import reporting
from dbt_dex.config import Config
from dbt_dex.errors import DexError
from dbt_dex.plugin_manager import GUARDS, Plugins
from dbt_dex.report import Report
from dbt_dex.scope import Scope


def load_plugins(scope: Scope) -> Plugins:
    """The project's plugins, or outside a project the installed ones."""
    try:
        root = scope.root()
    except DexError:
        if scope.project_dir:
            raise
        return Plugins(None, Config())
    return Plugins(root, Config.load(root))


@reporting
def plugins(scope: Scope) -> Report:
    listing = sorted(load_plugins(scope).listing, key=lambda plugin: plugin.name)
    return Report(
        {"plugins": [{**asdict(plugin), "guard": plugin.name in GUARDS} for plugin in listing]}, view="plugins"
    )
