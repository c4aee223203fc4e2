"""Runs each `bench_*.py` module, or those named on the command line, and prints their tables."""

import os
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import stop_worker, table

available = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
with TemporaryDirectory(prefix="dbt-dex-bench-") as scratch, TemporaryDirectory() as sockets:
    os.environ["XDG_RUNTIME_DIR"] = sockets  # So that your own worker is left alone.
    for name in sys.argv[1:] or available:
        try:
            rows = list(import_module(f"benchmarks.bench_{name}").measure(Path(scratch)))
        finally:
            stop_worker()
        print(f"\n## {name}\n\n{table(rows) if not isinstance(rows[0], str) else os.linesep.join(rows)}", flush=True)
