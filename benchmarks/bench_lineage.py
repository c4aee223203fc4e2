"""References beside the peer, and the index and a rename beside `dbt compile`. Each runs in a new process."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Cost, Row, compare, generated_project, run
from benchmarks.peer import peer

REFERENCES = ("transform", "references", "stg_d000_orders.status")


def measure(scratch: Path) -> Iterator[Row]:
    for models in (20, 2000):
        yield from _measure(generated_project(scratch, models), models)


def _measure(project: Path, models: int) -> Iterator[Row]:
    def from_nothing() -> Cost:
        shutil.rmtree(project / ".dex" / "cache", ignore_errors=True)
        return run(project, "dbt-dex", *REFERENCES)

    rounds = 5 if models < 100 else 1
    built, compiled = compare(from_nothing, lambda: run(project, "dbt", "compile"), rounds=rounds)
    yield Row("Build the lineage index from nothing", models, built, "`dbt compile`", compiled)

    other = peer()
    ours, theirs = compare(lambda: run(project, "dbt-dex", *REFERENCES), lambda: run(project, other, *REFERENCES))
    yield Row("References of a column, index fresh", models, ours, "the peer", theirs)

    renamed, one = compare(
        lambda: run(project, "dbt-dex", "transform", "rename", "column", "stg_d000_orders.status", "state"),
        lambda: run(project, "dbt", "compile", "--select", "stg_d000_orders"),
        rounds=rounds,
    )
    yield Row("Rename a column", models, renamed, "`dbt compile` of one model", one)
