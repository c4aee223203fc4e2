"""The everyday commands beside plain dbt and the peer, with and without a worker waiting."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, cold, compare, generated_project, run, warm
from benchmarks.peer import peer
from benchmarks.work import BUILD, MODEL, REFERENCES, RENAME, STAGING, new_plan

PEER_DATABASE = ("--connector", "duckdb", "--path", "dev.duckdb")
GOALS = {20: {"plan": 1 / 2, "references": 1 / 3}, 2000: {"plan": 1 / 4, "references": 1 / 10}}


def measure(scratch: Path) -> Iterator[Row]:
    for models in GOALS:
        yield from _measure(generated_project(scratch, models), models)
    project, other = generated_project(scratch, 20), peer()
    ours, theirs = compare(lambda: cold(project, "--help"), lambda: run(project, other, "--help"), rounds=11)
    yield Row("`--help`, cold", 20, ours, "the peer", theirs, 1 / 3)
    warm(project, *BUILD)
    ours, theirs = compare(lambda: warm(project, "--help"), lambda: run(project, other, "--help"), rounds=11)
    yield Row("`--help`, warm", 20, ours, "the peer", theirs, 1 / 3)


def _measure(project: Path, models: int) -> Iterator[Row]:
    other, rounds = peer(), 7 if models < 100 else 3
    # The peer has its own dbt, whose saved parse would replace ours.
    theirs = Path(shutil.copytree(project, project.with_name(f"peer-{models}")))
    api = f"import sys, dbt_dex; sys.exit(dbt_dex.Dex().dbt(*{BUILD}).exit_code)"
    dbt, peers, first, scripted, first_plan = compare(
        lambda: run(project, "dbt", *BUILD),
        lambda: run(theirs, other, "transform", "build", "--select", MODEL, "--confirm", *PEER_DATABASE),
        lambda: cold(project, *BUILD),
        lambda: run(project, sys.executable, "-c", api),
        lambda: cold(project, *new_plan(project)),
        rounds=rounds,
    )
    warm(project, *BUILD)
    built, planned, peers_plan, found, peers_found, renamed, compiled = compare(
        lambda: warm(project, *BUILD),
        lambda: warm(project, *new_plan(project)),
        lambda: run(theirs, other, *new_plan(theirs), "--attribute-rows", *PEER_DATABASE),
        lambda: (warm(project, *REFERENCES), warm(project, *REFERENCES))[1],
        lambda: run(theirs, other, *REFERENCES),
        lambda: warm(project, *RENAME),
        lambda: run(project, "dbt", "compile", "--select", STAGING),
        rounds=rounds,
    )
    work = "Build one model and its tests"
    yield Row(f"{work}, warm", models, built, "`dbt build`", dbt, 0.5)
    yield Row(f"{work}, warm", models, built, "the peer", peers, 0.5)
    yield Row(f"{work}, cold", models, first, "`dbt build`", dbt, 1.0)
    yield Row(f"{work}, from a Python script", models, scripted, "`dbt build`", dbt, 1.0)
    yield Row("Plan a new edit, warm", models, planned, "the peer", peers_plan, GOALS[models]["plan"])
    yield Row("Plan a new edit, cold", models, first_plan, "the peer", peers_plan)
    yield Row("References of a column, warm", models, found, "the peer", peers_found, GOALS[models]["references"])
    yield Row("Rename a column, warm", models, renamed, "`dbt compile` of one model", compiled, 0.3)
