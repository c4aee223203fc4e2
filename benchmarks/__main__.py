"""Runs each `bench_*.py` module, or those named on the command line, and prints one table."""

import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import table

available = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
rows = []
with TemporaryDirectory(prefix="dbt-dex-bench-") as scratch:
    for name in sys.argv[1:] or available:
        for row in import_module(f"benchmarks.bench_{name}").measure(Path(scratch)):
            print(f"measured: {row.work}, {row.models:,} models", file=sys.stderr)
            rows.append(row)
print(table(rows))
