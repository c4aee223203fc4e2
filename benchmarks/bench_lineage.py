"""The lineage index from nothing, beside `dbt compile`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Cost, Row, compare, generated_project, run
from benchmarks.work import REFERENCES


def measure(scratch: Path) -> Iterator[Row]:
    for models in (20, 2000):
        yield _measure(generated_project(scratch, models), models)


def _measure(project: Path, models: int) -> Row:
    def from_nothing() -> Cost:
        for index in project.glob(".dex/cache/lineage-*"):
            index.unlink()
        return run(project, "dbt-dex", *REFERENCES)

    built, compiled = compare(from_nothing, lambda: run(project, "dbt", "compile"), rounds=5 if models < 100 else 1)
    return Row("Build the lineage index from nothing", models, built, "`dbt compile`", compiled)
