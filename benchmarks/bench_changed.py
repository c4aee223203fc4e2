"""The warehouse time of `build --changed` beside dbt's slim build, over seeded edits of five kinds.

BENCH_SHOPIFY may name a copy of dbt_shopify that builds on DuckDB, with the targets `dev` and `prod` in one file.
"""

import json
import os
import random
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import duckdb

from benchmarks.harness import ROOT, git, run, with_production

EDITS = int(os.environ.get("BENCH_EDITS", "40"))
KINDS = ("comment", "new column", "rewrite", "formula", "filter")
GOAL = 0.2
_NUMBER = re.compile(r"DOUBLE|FLOAT|DECIMAL.*|\w*INT(EGER)?")


def measure(scratch: Path) -> Iterator[str]:
    projects = {"Generated: 60 models, 500,000 orders a domain": with_production(scratch / "changed", 60, 500_000)}
    if shopify := os.environ.get("BENCH_SHOPIFY"):
        projects["dbt_shopify"] = Path(shutil.copytree(shopify, scratch / "changed-shopify", symlinks=True))
    yield f"| Project | {' | '.join(KINDS)} | Median | Goal | Floor |\n|---|{'--:|' * (len(KINDS) + 3)}"
    for name, project in projects.items():
        found = list(_cases(project))
        ratios = [median(ratio for each, ratio, _ in found if kind in (each, None)) for kind in (*KINDS, None)]
        goal, floor = f"{GOAL:.2f}{'' if ratios[-1] <= GOAL else ', missed'}", median(least for *_, least in found)
        yield f"| {name} | {' | '.join(f'{each:.2f}' for each in ratios)} | {goal} | {floor:.2f} |"


def _cases(project: Path) -> Iterator[tuple[str, float, float]]:
    """The kind, our share of the slim build's time, and the share that it spent on the nodes that we ran too.

    Each starts from an empty dev schema. An edit that dbt cannot build is drawn again.
    """
    (project / ".gitignore").write_text("target\nlogs\nstate\ndbt_packages\n*.duckdb*\n.user.yml\n")
    (project / ".dex").mkdir(exist_ok=True)
    # A slim build checks no rows afterwards, and on a metered warehouse neither do we.
    (project / ".dex/config.yml").write_text("disabled_plugins: [after_build]\n")
    run(project, "dbt", "parse", "--target", "prod", "--target-path", "state")
    for args in (("init", "-b", "main"), ("add", "."), ("commit", "--allow-empty", "-m", "start")):
        git(project, *args)
    manifest, rng = json.loads((project / "state/manifest.json").read_text()), random.Random(17)
    own = (node for _, node in sorted(manifest["nodes"].items()) if node["resource_type"] == "model")
    models = [
        node for node in own if node["package_name"] == manifest["metadata"]["project_name"] and node["relation_name"]
    ]
    file, done = next(project.glob("*.duckdb")), 0
    while done < EDITS:
        model, kind = rng.choice(models), KINDS[done % len(KINDS)]
        with duckdb.connect(str(file), read_only=True) as warehouse:
            columns = warehouse.execute(f"describe {model['relation_name']}").fetchall()
        path = project / model["original_file_path"]
        was = path.read_text()
        if not (edited := _edited(was, kind, columns, rng)):
            continue
        path.write_text(edited)
        slim = _timed(project, file, "dbt", "build", "-s", "state:modified+", "--defer", "--state", "state")
        ours = slim and _timed(project, file, "dbt-dex", "build", "--changed")
        path.write_text(was)
        assert ours is not None or not slim, (project.parent / "last-command.log").read_text()[-2000:]
        if slim and ours is not None:
            done += 1
            whole, shared = sum(slim.values()), sum(seconds for node, seconds in slim.items() if node and node in ours)
            print(f"{kind}, {model['name']}: {sum(ours.values()):.2f} s beside {whole:.2f} s", file=sys.stderr)
            yield kind, sum(ours.values()) / whole, shared / whole


def _edited(sql: str, kind: str, columns: list[tuple[str, ...]], rng: random.Random) -> str | None:
    numbers = [name for name, type_name, *_ in columns if _NUMBER.fullmatch(type_name) and not name.endswith("id")]
    if kind == "comment":
        return f"-- reviewed\n{sql}"
    if kind == "new column":
        last = [*re.finditer(r"(?im)^\s*from\b|(?<=select \*) from\b", sql)][-1:]
        return f"{sql[: last[0].start()]}\n, 1 as added_column\n{sql[last[0].start() :]}" if last else None
    if kind == "formula":
        name = rng.choice(numbers) if numbers else None
        return name and f'select * replace ("{name}" + 1 as "{name}") from (\n{sql}\n)'
    kept = f' where hash("{columns[0][0]}") % 10 > 0' if kind == "filter" else ""
    return f"select * from (\n{sql}\n){kept}"


def _timed(project: Path, file: Path, tool: str, *args: str) -> dict[str, float] | None:
    with duckdb.connect(str(file)) as warehouse:
        for (schema,) in warehouse.execute(
            "select distinct schema_name from duckdb_schemas() where schema_name like 'dbt_dev%'"
        ).fetchall():
            warehouse.execute(f'drop schema "{schema}" cascade')
    result = project.parent / "seconds"
    try:
        run(project, sys.executable, ROOT / "benchmarks/timed_sql.py", result, tool, *args, "--threads", "1")
    except SystemExit:
        return None
    return json.loads(result.read_text())
