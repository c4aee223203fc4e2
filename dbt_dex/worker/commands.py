"""The commands that see and stop the worker. The Python API itself always runs in the caller's process."""

from __future__ import annotations

import os

from dbt_dex.base.report import Report
from dbt_dex.command import GROUPS, NO_HELP_TO_AN_AGENT, command
from dbt_dex.worker.address import why_off

GROUPS["worker"] = """See or stop the process that keeps dbt loaded.

It starts by itself and leaves when idle. DBT_DEX_WORKER=0 keeps it off.
"""


@command("worker status", tool=NO_HELP_TO_AN_AGENT)
def worker_status() -> Report:
    """Say whether a worker is running, and which project it holds.

    Example: dbt-dex worker status
    """
    workers = []
    if hasattr(os, "fork"):
        from dbt_dex.worker import lifecycle

        workers = [lifecycle.status(path) for path in lifecycle.running()]
    return Report({"off": why_off(), "workers": workers}, view="worker_status")


@command("worker stop", tool=NO_HELP_TO_AN_AGENT)
def worker_stop() -> Report:
    """Stop your workers. Commands that are running go on.

    Example: dbt-dex worker stop
    """
    paths = []
    if hasattr(os, "fork"):
        from dbt_dex.worker import lifecycle

        for path in (paths := lifecycle.running()):
            lifecycle.end(path)
    return Report({"stopped": len(paths)}, view="worker_stop")
