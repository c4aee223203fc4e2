"""`review` and `ci` beside a plain build of the models that they compare, on DuckDB and on Postgres."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb

from benchmarks.harness import Row, compare, git, run, with_production
from tests.support.engines import start_postgres

MODELS, ORDERS = 60, 100_000


def measure(scratch: Path) -> Iterator[Row]:
    project = with_production(scratch / "comparing", MODELS, ORDERS)
    yield from _rows(project, "DuckDB")
    with tempfile.TemporaryDirectory() as folder, start_postgres(Path(folder)) as (profile, sql):
        _copy_sources(project, Path(folder), sql)
        target = {"type": "postgres", "threads": 2, **profile}
        outputs = {"dev": target | {"schema": "dbt_dev"}, "prod": target | {"schema": "analytics"}}
        git(project, "switch", "main")
        (project / "profiles.yml").write_text(json.dumps({"synthetic": {"target": "dev", "outputs": outputs}}))
        run(project, "dbt", "run", "--target", "prod")
        yield from _rows(project, "Postgres")


def _copy_sources(project: Path, folder: Path, sql) -> None:
    sql("create schema raw")
    with duckdb.connect(str(project / "dev.duckdb"), read_only=True) as source:
        for name, create in source.execute(
            "select table_name, sql from duckdb_tables() where schema_name = 'raw'"
        ).fetchall():
            source.execute(f"copy raw.{name} to '{folder}/rows.csv' (header false)")
            sql(create, f"copy raw.{name} from '{folder}/rows.csv' (format csv)", f"analyze raw.{name}")


def _rows(project: Path, warehouse: str) -> Iterator[Row]:
    """The edit is one word in a staging model, and changes a column that much of the project is made from."""
    (project / ".gitignore").write_text("target\nlogs\nstate\n*.duckdb*\n.user.yml\n")
    (project / ".dex").mkdir(exist_ok=True)
    (project / ".dex/config.yml").write_text("budget: {ceiling: 10min, session_ceiling: false}\n")
    run(project, "dbt", "parse", "--target", "prod", "--target-path", "state")
    for args in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "start"), ("switch", "-C", "edit")):
        git(project, *args)
    model = next(project.rglob("models/**/stg_d000_orders.sql"))
    model.write_text(
        model.read_text().replace("cents_to_units('amount_cents')", "cents_to_units('(amount_cents + 1)')")
    )
    git(project, "commit", "-am", "edit")
    review = ("dbt-dex", "review", "--base", "main", "--verify")
    answer = json.loads(subprocess.run([*review, "--json"], cwd=project, capture_output=True, check=True).stdout)
    compared = [key.rpartition(".")[2] for key in answer["data"]["value_diff"]]
    reviewing, in_ci, plain = compare(
        lambda: run(project, *review),
        lambda: run(project, "dbt-dex", "ci", "--base", "main"),
        lambda: run(project, "dbt", "build", "--defer", "--favor-state", "--state", "state", "--select", *compared),
        rounds=3,
    )
    for work, cost in (("`review`", reviewing), ("`ci`", in_ci)):
        yield Row(f"{work} on {warehouse}", MODELS, cost, f"`dbt build` of the {len(compared)} compared", plain, 3.0)
