"""What the dbt package adds to a plain `dbt build` of every model."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Row, compare, generated_project, run

MODELS = 200


def measure(scratch: Path) -> Iterator[Row]:
    plain = generated_project(scratch, MODELS)
    guarded = shutil.copytree(plain, scratch / "with-package", ignore=shutil.ignore_patterns("target", "logs"))
    (guarded / "packages.yml").write_text(f"packages:\n  - local: {ROOT}\n")
    run(guarded, "dbt", "deps")
    without, installed = compare(lambda: run(plain, "dbt", "build"), lambda: run(guarded, "dbt", "build"))
    yield Row("Plain `dbt build` with the package installed", MODELS, installed, "without it", without)
