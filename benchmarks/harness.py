"""What every benchmark shares: generated projects, timed commands and the table of ratios."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = os.environ | {"DO_NOT_TRACK": "1", "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
ROUNDS = 5


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Row:
    work: str
    models: int
    ours: Cost
    baseline_name: str
    baseline: Cost


def run(project: Path, *argv: str | Path) -> Cost:
    """Run a command to its end, in a new process, and fail loudly if it does."""
    log = project.parent / "last-command.log"
    with log.open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(argv, cwd=project, env=ENVIRONMENT, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, argv))} failed:\n{log.read_text()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def compare(*contenders: Callable[[], Cost], rounds: int = ROUNDS) -> list[Cost]:
    """The median cost of each, after one unmeasured run. They take turns, so that noise falls on all alike."""
    measured = [[contender() for contender in contenders] for _ in range(rounds + 1)][1:]
    return [
        Cost(statistics.median(cost.seconds for cost in costs), statistics.median(cost.megabytes for cost in costs))
        for costs in zip(*measured, strict=True)
    ]


def generated_project(scratch: Path, models: int) -> Path:
    """A project of that size with its first domain built. It is made once for a run of the benchmarks."""
    project = scratch / f"models-{models}"
    if not project.exists():
        generator = ROOT / "benchmarks" / "make_project.py"
        subprocess.run([sys.executable, generator, project, "--models", str(models)], check=True)
        run(project, "dbt", "run", "--select", "*.d000.*")
    return project


def table(rows: Sequence[Row]) -> str:
    lines = ["| Work | Models | dbt-dex | Beside | Time ratio | Memory ratio |", "|---|--:|--:|---|--:|--:|"]
    lines += [
        f"| {row.work} | {row.models:,} | {row.ours.seconds:.2f} s | {row.baseline_name} {row.baseline.seconds:.2f} s"
        f" | {row.ours.seconds / row.baseline.seconds:.2f} | {row.ours.megabytes / row.baseline.megabytes:.2f} |"
        for row in rows
    ]
    return "\n".join(lines)
