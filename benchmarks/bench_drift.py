"""A drift check of a whole built project beside the peer's, with one source column added."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, compare, generated_project, run, warm
from benchmarks.peer import peer

DRIFT = """import duckdb, glob
with duckdb.connect(glob.glob('dev*.duckdb')[0]) as db:
    schema, table = db.execute("select schema_name, table_name from duckdb_tables() where schema_name like 'raw%' order by 1, 2").fetchone()
    db.execute(f'alter table {schema}.{table} add column arrived integer')"""


def measure(scratch: Path) -> Iterator[Row]:
    for models in (20, 2000):
        ours = Path(shutil.copytree(generated_project(scratch, models), scratch / f"drift-{models}"))
        run(ours, "dbt", "run", "--threads", "2")
        theirs = Path(shutil.copytree(ours, scratch / f"drift-peer-{models}"))
        yield from _measure(ours, theirs, models)


def _measure(ours: Path, theirs: Path, models: int) -> Iterator[Row]:
    other, where = peer(), ("--connector", "duckdb", "--path", next(theirs.glob("dev*.duckdb")).name)
    run(ours, "dbt-dex", "maintain", "snapshot")
    run(theirs, other, "explore", "map", "--full", *where)
    run(theirs, other, "maintain", "snapshot", *where)
    for project in (ours, theirs):
        run(project, sys.executable, "-c", DRIFT)
    mine, others = compare(
        lambda: run(ours, "dbt-dex", "maintain", "check"),
        lambda: run(theirs, other, "maintain", "check", *where),
        rounds=5 if models < 100 else 1,
    )
    yield Row("Check for drift on every axis, cold", models, mine, "the peer", others)
    (mine,) = compare(lambda: warm(ours, "maintain", "check"), rounds=3)
    yield Row("Check for drift on every axis, warm", models, mine, "the peer", others, 0.5)
