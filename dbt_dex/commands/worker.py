"""`worker status` and `worker stop`."""

import os

from dbt_dex.commands import reporting
from dbt_dex.report import Report
from dbt_dex.worker.address import why_off


@reporting
def status() -> Report:
    workers = []
    if hasattr(os, "fork"):
        from dbt_dex.worker import lifecycle

        workers = [lifecycle.status(path) for path in lifecycle.running()]
    return Report({"off": why_off(), "workers": workers}, view="worker_status")


@reporting
def stop() -> Report:
    paths = []
    if hasattr(os, "fork"):
        from dbt_dex.worker import lifecycle

        for path in (paths := lifecycle.running()):
            lifecycle.end(path)
    return Report({"stopped": len(paths)}, view="worker_stop")
