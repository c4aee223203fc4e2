"""Runs dbt or dbt-dex, and writes to a file how long their statements took in the warehouse, metadata included."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from dbt.adapters.sql import SQLConnectionManager

file, tool, *args = sys.argv[1:]
seconds, send = [], SQLConnectionManager.add_query


def add_query(self, sql, *rest, **options):
    _ = self.get_thread_connection().handle  # Logging in is not a statement's time.
    started = time.perf_counter()
    try:
        return send(self, sql, *rest, **options)
    finally:
        seconds.append(time.perf_counter() - started)


SQLConnectionManager.add_query = add_query
with suppress(SystemExit):
    if tool == "dbt":
        from dbt.cli.main import dbtRunner

        code = int(not dbtRunner().invoke(args).success)
    else:
        from dbt_dex.cli.main import main

        code = main(args)
Path(file).write_text(str(sum(seconds)))
sys.exit(code)
