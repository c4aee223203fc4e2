"""Whether a command's time follows the change and not the project, beside dbt 1, dbt 2 and SQLMesh.

BENCH_SIZES picks the sizes. BENCH_SHOPIFY may name a copy of dbt_shopify that builds on DuckDB.
"""

import os
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from benchmarks.harness import (
    WITH_WORKER,
    Cost,
    Row,
    committed,
    compare,
    generated_project,
    git,
    run,
    stop_worker,
    warm,
)
from benchmarks.peer import dbt_2, sqlmesh
from benchmarks.work import BUILD, MODEL, STAGING

ROOT_EDIT = (f"models/staging/d000/{STAGING}.sql", "    status,\n", "    status,\n    id + 1 as added_{},\n")
MART_EDIT = (f"models/marts/d000/{MODEL}.sql", "    orders.*,\n", "    orders.*,\n    orders.amount + 1 as added_{},\n")
MACRO_EDIT = ("macros/cents_to_units.sql", "    cast(", "    /* {} */ cast(")
COMPILE = "`dbt compile` of one model"
MOST_FOR_SQLMESH = 2000  # Its first plan, which is not timed, takes minutes there.
_serial = count()


def measure(scratch: Path) -> Iterator[Row]:
    newer_dbt, smallest = dbt_2(scratch), None
    for models in map(int, os.environ.get("BENCH_SIZES", "20 2000 10000").split()):
        rows = list(_at_size(scratch, models, newer_dbt))
        review = next(row for row in rows if row.work.startswith("Review of one edit"))
        smallest = smallest or review
        yield from rows
        if models == 2000 != smallest.models:
            yield Row(review.work, models, review.ours, f"{smallest.models} models", smallest.ours, 3)
    yield _growth(scratch, "Review of 200 union branches, all edited", _union, 20, 200)
    yield _growth(scratch, "Review of 300 columns with no key", _wide, 150, 300)
    if shopify := os.environ.get("BENCH_SHOPIFY"):
        yield _whole_build(Path(shutil.copytree(shopify, scratch / "whole", symlinks=True)))


def _at_size(scratch: Path, models: int, newer_dbt: tuple[str | Path, ...]) -> Iterator[Row]:
    def copy(name: str) -> Path:
        return committed(Path(shutil.copytree(generated_project(scratch, models), scratch / f"{name}-{models}")))

    ours, theirs, rounds = copy("ours"), copy("theirs"), 7 if models < 100 else 3
    warm(ours, *BUILD)
    built, edited, by_dbt_2 = compare(
        lambda: (warm(_edit(ours), *BUILD), warm(ours, *BUILD))[1],
        lambda: warm(_edit(ours, MART_EDIT), *BUILD),
        lambda: run(_edit(theirs, MART_EDIT), *newer_dbt, *BUILD),
        rounds=rounds,
    )
    goal = 0.5 if models >= 2000 else None
    yield Row("Build one model", models, built, "dbt 2", by_dbt_2, goal)
    yield Row("Build one model after an edit to it", models, edited, "dbt 2", by_dbt_2, goal)

    reviewed, compiled = compare(
        lambda: warm(_edit(ours, ROOT_EDIT), "review"),
        lambda: run(_edit(theirs), "dbt", "compile", "--select", STAGING),
        rounds=rounds,
    )
    yield Row("Review of one edit", models, reviewed, COMPILE, compiled, goal and 0.06)
    if models <= MOST_FOR_SQLMESH:
        yield Row("Review of one edit", models, reviewed, "SQLMesh's `plan`", _planned(copy("sqlmesh")), 0.5)
    if models == 20:
        (added,) = compare(lambda: warm(_edit(ours, MART_EDIT), "review"), rounds=rounds)
        yield Row("Review of a column added to a mart", models, added, COMPILE, compiled, 0.12)
        first, second = compare(lambda: _nth_from_cold(_edit(ours), 1), lambda: _nth_from_cold(ours, 2), rounds=rounds)
        yield Row("The second of two builds, from cold", models, second, "the first", first)
        yield Row("The second of two builds, from cold", models, second, "a warm one", built, 1)
    if models == 2000:
        (macro,) = compare(lambda: warm(_edit(ours, MACRO_EDIT), "review"), rounds=1)
        yield Row("Review of a comment in a macro with 400 callers", models, macro, COMPILE, compiled, 0.5)


def _edit(project: Path, edit: tuple[str, str, str] | None = None) -> Path:
    """In place of the last edit, one that no cache has seen."""
    git(project, "checkout", "--quiet", ".")
    if edit:
        file, old, new = project / edit[0], edit[1], edit[2].format(next(_serial))
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    return project


def _planned(project: Path) -> Cost:
    plan = (*sqlmesh(), "plan", "--no-prompts", "--skip-tests")
    run(project, *sqlmesh(), "init", "--template", "dbt", "duckdb")
    run(project, *plan, "--auto-apply", "--skip-backfill")
    return compare(lambda: run(_edit(project, ROOT_EDIT), *plan, "--explain", "dev"), rounds=1)[0]


def _nth_from_cold(project: Path, place: int) -> Cost:
    stop_worker()
    return Cost([run(project, *WITH_WORKER, *BUILD) for _ in range(place)][-1].seconds, 0)


def _union(branches: int, number: int) -> str:
    orders = "{{ source('raw_d000', 'd000_orders') }}"
    branch = f"select\n    o.id,\n    o.status\nfrom {orders} as o\nwhere o.id % {branches} = BRANCH\n"
    edited = f"    and o.amount_cents > {number and 1000 + number}\n"
    return "union all\n".join(branch.replace("BRANCH", str(at)) + edited for at in range(branches))


def _wide(columns: int, number: int) -> str:
    values = (f"    hash(id // 2, {at}) % 50{f' + {number}' if at == 4 else ''} as c{at}" for at in range(columns))
    return "select\n" + ",\n".join(values) + "\nfrom {{ source('raw_d000', 'd000_orders') }}\n"


def _growth(scratch: Path, work: str, sql, few: int, many: int) -> Row:
    """Linear growth is the goal."""

    def review(size: int) -> Cost:
        project = Path(shutil.copytree(generated_project(scratch, 20), scratch / f"{sql.__name__}-{size}"))
        model = project / "models" / "shaped.sql"
        model.write_text(sql(size, 0))
        warm(committed(project), "review")
        return compare(lambda: model.write_text(sql(size, 1 + next(_serial))) and warm(project, "review"), rounds=3)[0]

    return Row(work, 21, review(many), f"with {few}", review(few), many / few)


def _whole_build(project: Path) -> Row:
    ours, plain = compare(lambda: run(project, "dbt-dex", "build"), lambda: run(project, "dbt", "build"), rounds=1)
    ours, plain = (Cost(each.processor_seconds, each.megabytes) for each in (ours, plain))
    models = len(list(project.glob("models/**/*.sql")))
    return Row("Processor time of a whole build of dbt_shopify, no worker", models, ours, "`dbt build`", plain, 1)
