"""A guarded build and a plan, each in a new process, beside plain dbt."""

import json
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks.harness import Cost, Row, compare, generated_project, run

MODEL = "fct_d000_orders"
EDITED = "models/staging/d000/stg_d000_orders.sql"


def measure(scratch: Path) -> Iterator[Row]:
    for models in (20, 2000):
        yield from _measure(generated_project(scratch, models), models)


def _measure(project: Path, models: int) -> Iterator[Row]:
    build = ("build", "--select", MODEL)
    api = f"import sys, dbt_dex; sys.exit(dbt_dex.Dex().dbt(*{build}).exit_code)"
    original, serial = (project / EDITED).read_text(), count()

    def plan() -> Cost:
        # A new column each time, so that no cache has seen the edit.
        content = original.replace("    status,\n", f"    status,\n    id + 1 as added_{next(serial)},\n")
        payload = project.parent / "edits.json"
        payload.write_text(json.dumps({"edits": [{"path": EDITED, "content": content}]}))
        return run(project, "dbt-dex", "transform", "plan", "bench", "--edits-file", payload)

    dbt, guarded, through_api, planned = compare(
        lambda: run(project, "dbt", *build),
        lambda: run(project, "dbt-dex", *build),
        lambda: run(project, sys.executable, "-c", api),
        plan,
    )
    yield Row("Guarded build of one model, CLI", models, guarded, "`dbt build`", dbt)
    yield Row("Guarded build of one model, Python API", models, through_api, "`dbt build`", dbt)
    yield Row("Plan a new column in a staging model", models, planned, "`dbt build` of one model", dbt)
