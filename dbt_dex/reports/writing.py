"""Writes a report in every format, those of plugins too."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import click

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.plugin_host.manager import Plugins, load_plugins
from dbt_dex.reports.digest import Digest
from dbt_dex.reports.files import write
from dbt_dex.reports.masking import masked
from dbt_dex.reports.text import VIEWS
from dbt_dex.settings.config import Config


def write_reports(scope: Scope, report: Report, folder: Path, command: str) -> Digest:
    """Plugins write first, so that what they have to say is in the built-in reports."""
    # `ci` never runs a branch's own plugins, and a report that names no command may be a refusal of `ci`.
    trusted = command not in ("ci", "")
    try:
        plugins = report.plugins or (load_plugins(scope) if trusted else Plugins(None, Config()))
    except DexError as error:
        report.warnings += [] if report.errors else [f"No plugin could add a report: {error}"]
    else:
        if plugins.hook.dex_report.get_hookimpls():
            report.findings += plugins.findings("dex_report", report=masked(report), folder=folder)
    digest = digest_of(scope, report, command)
    write(digest, folder)
    return digest


def digest_of(scope: Scope, report: Report, command: str) -> Digest:
    root, report = None, masked(report)
    with suppress(DexError):
        root = scope.root()
    lines = VIEWS[report.view](report) if report.view and not report.errors else ()
    return Digest(report, command, root, click.unstyle("\n".join(lines)))
