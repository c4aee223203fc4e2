"""Decides which side of a file change may be shown or stored."""

from dbt_dex.base.edits import Diff, FileChange
from dbt_dex.plugin_host.manager import Plugins
from dbt_dex.settings.config import Config


def is_private(file: FileChange, text: str | None, plugins: Plugins, config: Config) -> bool:
    return bool(text and plugins.hook.dex_is_private(path=file.path, kind=file.kind, text=text, config=config))


def safe_diff(file: FileChange, plugins: Plugins, config: Config) -> Diff:
    before, after = (is_private(file, text, plugins, config) for text in (file.before, file.after))
    return file.diff(hide_before=before, hide_after=after)
