"""The command that lists the plugins."""

from __future__ import annotations

from dataclasses import asdict

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import NO_HELP_TO_AN_AGENT, command


@command("plugins", tool=NO_HELP_TO_AN_AGENT, reads_project=False)
def plugins(scope: Scope) -> Report:
    """List the plugins and their hooks.

    Example: dbt-dex plugins --json
    """
    from dbt_dex.plugin_host.manager import GUARDS, load_plugins

    listing = sorted(load_plugins(scope).listing, key=lambda plugin: plugin.name)
    return Report(
        {"plugins": [{**asdict(plugin), "guard": plugin.name in GUARDS} for plugin in listing]}, view="plugins"
    )
