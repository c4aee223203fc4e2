"""What every benchmark shares: generated projects, timed commands and the table of ratios."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
ROOT = Path(__file__).resolve().parent.parent
os.environ.update(DO_NOT_TRACK="1", DBT_DEX_WORKER="0", PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed dbt-dex has its bytecode.
WITH_WORKER = ("env", "DBT_DEX_WORKER=1", "dbt-dex")
ROUNDS = 5


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    """0 where it is not known: a command in the worker is no child of ours."""
    processor_seconds: float = 0


@dataclass(frozen=True)
class Row:
    work: str
    models: int
    ours: Cost
    baseline_name: str
    baseline: Cost
    goal: float | None = None
    """The highest time ratio that is good enough."""


def run(project: Path, *argv: str | Path, exit_codes: Collection[int] = (0,)) -> Cost:
    """Run a command to its end, in a new process, and fail loudly if it does."""
    log = project.parent / "last-command.log"
    with log.open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(argv, cwd=project, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in exit_codes:
        sys.exit(f"{' '.join(map(str, argv))} failed:\n{log.read_text()[-2000:]}")
    return Cost(
        seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), usage.ru_utime + usage.ru_stime
    )


def cold(project: Path, *args: str | Path, **options: Collection[int]) -> Cost:
    """A dbt-dex command that finds no worker, and so runs in process and starts one."""
    stop_worker()
    cost = run(project, *WITH_WORKER, *args, **options)
    stop_worker()
    return cost


def warm(project: Path, *args: str | Path, **options: Collection[int]) -> Cost:
    """A dbt-dex command in the worker that an earlier one started. What the worker loads afterwards is not timed."""
    cost = run(project, *WITH_WORKER, *args, **options)
    idle_worker()
    return Cost(cost.seconds, 0)


def idle_worker() -> int | None:
    """Wait until the worker has nothing left to load, and return its process id."""
    while True:
        status = subprocess.run(["dbt-dex", "worker", "status", "--json"], capture_output=True, check=True)
        workers = json.loads(status.stdout)["data"]["workers"]
        if all(worker["state"] == "ready" for worker in workers):
            return workers[0]["pid"] if workers else None
        time.sleep(0.3)


def stop_worker() -> None:
    subprocess.run(["dbt-dex", "worker", "stop"], capture_output=True, check=True)


def git(folder: Path, *args: str | Path) -> None:
    identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True)


def committed(project: Path) -> Path:
    (project / ".gitignore").write_text("target\nlogs\n*.duckdb*\n.user.yml\n")
    git(project, "init", "--quiet", "--initial-branch", "main")
    git(project, "add", "--all")
    git(project, "commit", "--quiet", "--message", "Start")
    return project


def compare(*contenders: Callable[[], Cost], rounds: int = ROUNDS) -> list[Cost]:
    """The median cost of each, after one unmeasured run. They take turns, so that noise falls on all alike."""
    measured = [[contender() for contender in contenders] for _ in range(rounds + 1)][1:]
    return [
        Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True))) for costs in zip(*measured, strict=True)
    ]


def generated_project(scratch: Path, models: int) -> Path:
    """A project of that size with its first domain built. It is made once for a run of the benchmarks."""
    project = scratch / f"models-{models}"
    if not project.exists():
        generator = ROOT / "benchmarks" / "make_project.py"
        subprocess.run([sys.executable, generator, project, "--models", str(models)], check=True)
        run(project, "dbt", "run", "--select", "*.d000.*")
    return project


def with_production(project: Path, models: int, orders: int) -> Path:
    """A generated project, built in a production schema of the file that dev uses."""
    generator = ROOT / "benchmarks" / "make_project.py"
    subprocess.run([sys.executable, generator, project, "--models", str(models), "--rows", str(orders)], check=True)
    profiles = project / "profiles.yml"
    profiles.write_text(profiles.read_text().replace("prod.duckdb", "dev.duckdb"))
    run(project, "dbt", "run", "--target", "prod")
    return project


def table(rows: Sequence[Row]) -> str:
    def line(row: Row) -> str:
        ours, theirs = row.ours, row.baseline
        ratio = ours.seconds / theirs.seconds
        goal = "" if row.goal is None else f"{row.goal:.2f}{'' if ratio <= row.goal else ', missed'}"
        memory = f"{ours.megabytes / theirs.megabytes:.2f}" if ours.megabytes else ""
        beside = f"{row.baseline_name} {theirs.seconds:.2f} s"
        return f"| {row.work} | {row.models:,} | {ours.seconds:.2f} s | {beside} | {ratio:.2f} | {goal} | {memory} |"

    head = ["| Work | Models | dbt-dex | Beside | Time ratio | Goal | Memory ratio |", "|---|--:|--:|---|--:|--:|--:|"]
    return "\n".join([*head, *map(line, rows)])
