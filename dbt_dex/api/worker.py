"""The API's methods for the command line's worker. The API itself always runs in the caller's process."""

from dbt_dex.commands import worker
from dbt_dex.report import Report


class Worker:
    @staticmethod
    def worker_status() -> Report:
        return worker.status()

    @staticmethod
    def worker_stop() -> Report:
        return worker.stop()
