"""Every kind of command, through each interface, at each size: one run each, as a share of a one-model `dbt compile`.

BENCH_SIZES picks the sizes. BENCH_SHOPIFY may name a copy of dbt_shopify that is built on DuckDB.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import work
from benchmarks.harness import cold, generated_project, git, idle_worker, run, stop_worker, warm
from benchmarks.mcp_client import mcp_client

INTERFACES = ("cold", "warm", "API", "MCP")
# Reads a method and its arguments on each line, and answers with the seconds that it took.
API_HOST = """
import json, os, sys, time, dbt_dex
answers, dex = os.fdopen(os.dup(1), "w"), dbt_dex.Dex()
os.dup2(2, 1)
for line in sys.stdin:
    method, args, options = json.loads(line)
    args = [[dbt_dex.Edit(**edit) for edit in arg] if method == "plan" and isinstance(arg, list) else arg for arg in args]
    started = time.perf_counter()
    errors = getattr(dex, method)(*args, **options).errors
    print(json.dumps([time.perf_counter() - started, errors]), file=answers, flush=True)
"""
STORED = "stored_orders"
INCREMENTAL = """{{ config(materialized='incremental', unique_key='order_id') }}
select order_id, MOMENT from {{ ref('STAGING') }}
{% if is_incremental() %}where MOMENT >= (select max(MOMENT) from {{ this }}){% endif %}
"""


@dataclass(frozen=True)
class Subject:
    project: Path
    staging: str
    column: str
    mart: str
    macro: str
    """The path of a macro that many models call."""
    moment: str
    """A time column of `staging`."""


@dataclass(frozen=True)
class Command:
    name: str
    words: tuple[str, ...]
    method: tuple[str, list[object], dict[str, object]]
    tool: tuple[str, dict[str, object]]


def commands(subject: Subject) -> Iterator[Command]:
    mart, column = subject.mart, f"{subject.staging}.{subject.column}"

    def plain(name: str, line: str, *args: str, tool: dict[str, object], **options: object) -> Command:
        words = line.split()
        flags = [word for flag, value in options.items() for word in (f"--{flag}", value) if word is not True]
        called = ("_".join(words), tool)
        method = "_".join(words) if words[0] in ("runs", "jobs") else words[-1]
        return Command(name, (*words, *args, *flags), (method, list(args), options), called)

    def plan(name: str, path: str, content: str) -> Command:
        edits = [{"path": path, "content": content}]
        payload = subject.project.parent / f"edits-{len(name)}.json"
        payload.write_text(json.dumps({"edits": edits}))
        words = ("transform", "plan", "x", "--edits-file", str(payload))
        return Command(name, words, ("plan", ["x", edits], {}), ("transform_plan", {"intent": "x", "edits": edits}))

    root, macro = next(subject.project.glob(f"models/**/{subject.staging}.sql")), subject.project / subject.macro
    yield plain("build --changed", "transform build", "--changed", tool={"changed": True})
    yield plain("build", "transform build", "--select", mart, tool={"select": [mart]})
    path = root.relative_to(subject.project).as_posix()
    yield plan("plan, at the root", path, f"select *, 1 as added from (\n{root.read_text()}\n) as model\n")
    yield plan("plan, a macro", subject.macro, macro.read_text().replace("%}", "%} ", 1))
    yield plain("plans", "transform plans", tool={})
    yield plain("review", "review", tool={})
    yield plain("diff", "diff", mart, tool={"model": mart, "base": "HEAD"}, base="HEAD")
    yield plain("verify", "maintain verify", mart, tool={"objects": [mart]})
    stored = {"objects": [STORED], "incremental": True}
    yield plain("verify --incremental", "maintain verify", STORED, tool=stored, incremental=True)
    yield plain("test --incremental", "transform test", tool={"incremental": STORED}, incremental=STORED)
    yield plain("orphans", "maintain orphans", tool={})
    yield plain("references", "transform references", column, tool={"names": [column]})
    yield plain("lineage", "transform lineage", column, tool={"name": column})
    yield plain(
        "rename", "transform rename", "column", column, "x1", tool={"kind": "column", "old": column, "new": "x1"}
    )
    yield plain("test --scaffold", "transform test", tool={"scaffold": mart}, scaffold=mart)
    yield plain("explore map", "explore map", tool={})
    yield plain("explore profile", "explore profile", mart, tool={"objects": [mart]})
    yield plain("explore query", "explore query", sql := f"select count(*) from {mart}", tool={"sql": sql})
    yield plain("drift check, one model", "maintain check", mart, tool={"objects": [mart]})
    yield plain("jobs models", "jobs models", "daily", tool={"name": "daily"})
    yield plain("runs list", "runs list", tool={})
    yield plain("doctor", "doctor", tool={})


def subjects(scratch: Path) -> Iterator[tuple[str, Subject]]:
    for models in map(int, os.environ.get("BENCH_SIZES", "20 200 2000 10000").split()):
        copy = Path(shutil.copytree(generated_project(scratch, models), scratch / f"wide-{models}"))
        yield (
            f"{models:,}",
            Subject(copy, work.STAGING, work.COLUMN, work.MODEL, "macros/cents_to_units.sql", "ordered_at"),
        )
    if shopify := os.environ.get("BENCH_SHOPIFY"):
        copy = Path(shutil.copytree(shopify, scratch / "shopify", symlinks=True))
        yield (
            "Shopify",
            Subject(
                copy,
                "stg_shopify__order",
                "currency",
                "shopify__orders",
                "macros/fivetran_date_macros/fivetran_convert_timezone.sql",
                "created_timestamp",
            ),
        )


def measure(scratch: Path) -> Iterator[str]:
    cells: dict[str, list[str]] = {}
    sizes, baselines = [], []
    for size, subject in subjects(scratch):
        _prepare(subject)
        baseline = run(subject.project, "dbt", "compile", "--select", subject.staging).seconds
        for name, seconds in _time(subject).items():
            cells.setdefault(name, []).append(" / ".join(f"{each / baseline:.2f}" for each in seconds))
        sizes.append(size)
        baselines.append(f"{baseline:.1f} s")
        print(f"measured: {size}", file=sys.stderr)
    rows = [
        [" / ".join(INTERFACES), *sizes],
        ["---", *["--:"] * len(sizes)],
        ["`dbt compile` of one model", *baselines],
    ]
    yield from (f"| {' | '.join(row)} |" for row in [*rows, *([name, *each] for name, each in cells.items())])


def _prepare(subject: Subject) -> None:
    """An incremental model, a baseline, the lineage index, and one uncommitted edit for `review` and `diff`."""
    project = subject.project
    incremental = INCREMENTAL.replace("MOMENT", subject.moment).replace("STAGING", subject.staging)
    (project / "models" / f"{STORED}.sql").write_text(incremental)
    run(project, "dbt-dex", "build", "--select", STORED)
    (project / ".gitignore").write_text("target/\nlogs/\n*.duckdb\n.user.yml\ndbt_packages/\n")
    run(project, "dbt-dex", "maintain", "snapshot")
    git(project, "init", "--initial-branch", "main")
    git(project, "add", ".")
    git(project, "commit", "--allow-empty", "-m", "base")
    _edit(subject, "first")
    run(project, "dbt-dex", "build", "--select", subject.mart, exit_codes=(0, 1))
    run(project, "dbt-dex", "transform", "references", subject.staging)


def _edit(subject: Subject, column: str) -> None:
    """In place of the last one, so that `build --changed` has something to build."""
    mart = next(subject.project.glob(f"models/**/{subject.mart}.sql"))
    git(subject.project, "checkout", "--quiet", mart)
    mart.write_text(f"select *, 1 as edited_{column} from (\n{mart.read_text()}\n) as model\n")


def _time(subject: Subject) -> dict[str, list[float]]:
    """Each interface gets the same sequence. A finding (exit code 1) is an answer too."""
    project, todo = subject.project, list(commands(subject))
    _edit(subject, "cold")
    times = {each.name: [cold(project, *each.words, exit_codes=(0, 1)).seconds] for each in todo}
    for each in todo[:3]:
        warm(project, *each.words, exit_codes=(0, 1))
    _edit(subject, "warm")
    for each in todo:
        times[each.name].append(warm(project, *each.words, exit_codes=(0, 1)).seconds)
    _edit(subject, "api")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", API_HOST], cwd=project, text=True, **pipes) as host:
        for each in (todo[-1], *todo):
            print(json.dumps(each.method), file=host.stdin, flush=True)
            seconds, errors = json.loads(host.stdout.readline())
            assert not errors, (each.name, errors)
            times[each.name][2:] = [seconds]
    _edit(subject, "mcp")
    os.environ["DBT_DEX_WORKER"] = "1"
    with mcp_client(project) as call:
        os.environ["DBT_DEX_WORKER"] = "0"
        for each in todo:
            idle_worker()
            started = time.perf_counter()
            answer = call(each.tool[0], **each.tool[1])
            times[each.name].append(time.perf_counter() - started)
            assert not answer.get("errors"), (each.name, answer)
    stop_worker()
    return times
