"""How time and memory grow from 1,000 models to 10,000, and what an idle worker holds."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Cost, Row, generated_project, idle_worker, run, stop_worker, warm
from benchmarks.work import BUILD, REFERENCES, RENAME, new_plan

SMALL, LARGE = 1000, 10_000


def measure(scratch: Path) -> Iterator[Row]:
    small, large = (_costs(generated_project(scratch, models)) for models in (SMALL, LARGE))
    for work in (work for work in small if work not in ("dbt", "held")):
        yield Row(work, LARGE, large[work], f"{SMALL:,} models", small[work], LARGE / SMALL)
    for models, costs in ((SMALL, small), (LARGE, large)):
        yield Row("Build, warm, with the idle worker's memory", models, costs["held"], "`dbt build`", costs["dbt"], 0.5)


def _costs(project: Path) -> dict[str, Cost]:
    commands = {"Build": BUILD, "Plan": new_plan(project), "Rename": RENAME, "References": REFERENCES}
    run(project, "dbt-dex", *REFERENCES)
    costs = {f"{name}, no worker": run(project, "dbt-dex", *args) for name, args in commands.items()}
    for args in (BUILD, commands["Plan"]):
        warm(project, *args)
    costs |= {f"{name}, warm": warm(project, *args) for name, args in commands.items()}
    resident = subprocess.run(["ps", "-o", "rss=", "-p", str(idle_worker())], capture_output=True, check=True)
    stop_worker()
    held = Cost(costs["Build, warm"].seconds, int(resident.stdout) / 2**10)
    return costs | {"held": held, "dbt": run(project, "dbt", *BUILD)}
