"""Runs dbt or dbt-dex, and writes to a file the seconds of all their statements, by node."""

import json
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from dbt.adapters.sql import SQLConnectionManager
from dbt_common.events.contextvars import get_node_info

file, tool, *args = sys.argv[1:]
seconds, send = Counter(), SQLConnectionManager.add_query


def add_query(self, sql, *rest, **options):
    _ = self.get_thread_connection().handle  # Logging in is not a statement's time.
    started = time.perf_counter()
    try:
        return send(self, sql, *rest, **options)
    finally:
        seconds[get_node_info().get("unique_id", "")] += time.perf_counter() - started


SQLConnectionManager.add_query = add_query
with suppress(SystemExit):
    if tool == "dbt":
        from dbt.cli.main import dbtRunner

        code = int(not dbtRunner().invoke(args).success)
    else:
        from dbt_dex.cli.main import main

        code = main(args)
Path(file).write_text(json.dumps(seconds))
sys.exit(code)
