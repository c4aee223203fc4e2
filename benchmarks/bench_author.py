"""Mutation testing beside the peer. Each plants its own faults, so the time is for one mutant, start-up included."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Cost, Row, compare, generated_project, run
from benchmarks.peer import peer

MODELS = ("fct_d000_orders", "int_d000_order_payments")


def measure(scratch: Path) -> Iterator[Row]:
    # The peer builds its mutants in the warehouse, so the other benchmarks' project is left alone.
    project = shutil.copytree(generated_project(scratch, 20), scratch / "mutated", symlinks=True)
    for model in MODELS:
        yield _measure(project, model)


def _measure(project: Path, model: str) -> Row:
    counts = {}

    def per_mutant(command: str | Path, *flags: str) -> Cost:
        cost = run(project, command, "transform", "test", "--mutate", model, *flags)
        lines = (project.parent / "last-command.log").read_text().splitlines()
        counts[command] = len(json.loads(next(line for line in lines if line.startswith("{")))["data"]["mutants"])
        return Cost(cost.seconds / counts[command], cost.megabytes)

    other = peer()
    ours, theirs = compare(
        lambda: per_mutant("dbt-dex", "--json"),
        lambda: per_mutant(other, "--connector", "duckdb", "--path", "dev.duckdb", "--confirm"),
        rounds=1,
    )
    return Row(f"One of {counts['dbt-dex']} mutants of {model}", 20, ours, f"the peer, of {counts[other]},", theirs)
