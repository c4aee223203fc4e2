"""The text output of the worker's commands."""

from collections.abc import Callable, Iterator

from dbt_dex.base.findings import counted
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled


def _status(report: Report) -> Iterator[str]:
    if off := report.data["off"]:
        yield f"Commands here run without a worker: {off}."
    elif not report.data["workers"]:
        yield "No worker is running. The next command that loads a project starts one."
    for worker in report.data["workers"]:
        yield f"Worker {worker['pid']} is {worker['state']}."
        if "python" in worker:
            yield styled(f"  Project: {worker['project']}")
            yield styled(f"  Python:  {worker['python']}")
            yield f"  It leaves in {max(round(worker['leaves_in_seconds'] / 60), 1)} min if it is not used."


def _stop(report: Report) -> Iterator[str]:
    count = report.data["stopped"]
    yield f"Stopped {counted(count, 'worker')}." if count else "No worker is running."


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"worker_status": _status, "worker_stop": _stop}
