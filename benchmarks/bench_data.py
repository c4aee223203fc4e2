"""The value diff beside dbt-audit-helper, profiling beside the peer, and our memory as rows grow tenfold."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, compare, run, warm
from benchmarks.peer import peer
from tests.support.engines import start_postgres

ROWS = 10_000_000
PACKAGES = "BENCH_PACKAGES"
"""A folder with checkouts of dbt-audit-helper and dbt-utils."""
AUDIT = """{% macro audit() %}
{% set theirs = api.Relation.create(target.database, 'analytics', 'wide') %}
{% do run_query(audit_helper.compare_all_columns(ref('wide'), theirs, 'id')).print_table() %}
{% endmacro %}"""


def wide_table(rows: int, changed: bool) -> str:
    """Twenty columns of mixed types. The changed version differs in one row of a hundred."""
    shift = "case when i % 100 = 0 then 1 else 0 end" if changed else "0"
    columns = ["i as id"]
    columns += [f"(i * {7919 + n} + {shift if n == 0 else 0}) % {10 ** (n + 1)} as whole_{n}" for n in range(7)]
    columns += [f"cast((i * {31 + n}) % 100000 as double precision) / 7 as measured_{n}" for n in range(4)]
    columns += [
        f"'value ' || (i * {13 + n} + {shift if n == 0 else 0}) % {10 ** (n + 1)} as text_{n}" for n in range(5)
    ]
    columns += [f"timestamp '2024-01-01' + (i % {86400 * (n + 1)}) * interval '1 second' as at_{n}" for n in range(2)]
    return f"select {', '.join(columns)}, i % 3 = 0 as flag from generate_series(1::bigint, {rows}) as numbers (i)"


def statements(rows: int) -> list[str]:
    return [
        sql
        for schema, changed in (("analytics", False), ("dbt_dev", True))
        for sql in (
            f"create schema if not exists {schema}",
            f"drop table if exists {schema}.wide",
            f"create table {schema}.wide as {wide_table(rows, changed)}",
        )
    ]


def project_at(folder: Path, target: dict[str, object]) -> Path:
    (folder / "models").mkdir(parents=True)
    outputs = {"dev": {**target, "schema": "dbt_dev"}, "prod": {**target, "schema": "analytics"}}
    (folder / "profiles.yml").write_text(json.dumps({"wide": {"target": "dev", "outputs": outputs}}))
    (folder / "dbt_project.yml").write_text("name: wide\nprofile: wide\n")
    (folder / "models/wide.sql").write_text(wide_table(1, True))
    (folder / "models/wide.yml").write_text("models: [{name: wide, columns: [{name: id, data_tests: [unique]}]}]")
    return folder


def measure(scratch: Path) -> Iterator[Row]:
    yield from _on_duckdb(project_at(scratch / "wide", {"type": "duckdb", "path": "wide.duckdb"}))
    yield _on_postgres(scratch)


def _on_duckdb(project: Path) -> Iterator[Row]:
    # In a child: the memory that is reported for a process starts from its parent's.
    load = "import duckdb, sys; duckdb.connect('wide.duckdb').execute(sys.argv[1]).close()"
    run(project, sys.executable, "-c", load, ";".join(statements(ROWS)))
    other = peer()
    ours, theirs = compare(
        lambda: run(project, "dbt-dex", "explore", "profile", "wide", "--refresh"),
        lambda: run(
            project,
            other,
            "explore",
            "profile",
            "wide.dbt_dev.wide",
            "--refresh",
            "--columns",
            "all",
            "--connector",
            "duckdb",
            "--path",
            "wide.duckdb",
        ),
        rounds=3,
    )
    yield Row("Profile 10 million rows of 20 columns", 1, ours, "the peer", theirs)
    shutil.rmtree(project / ".dex")
    if not os.environ.get(PACKAGES):
        print(
            f"skipped: the value diff needs {PACKAGES}, a folder with dbt-audit-helper and dbt-utils", file=sys.stderr
        )
        return
    (project / "dbt_packages").mkdir()
    for name in ("dbt-audit-helper", "dbt-utils"):
        (project / "dbt_packages" / name).symlink_to(Path(os.environ[PACKAGES], name).resolve())
    (project / "macros").mkdir()
    (project / "macros/audit.sql").write_text(AUDIT)
    ours, theirs = compare(
        lambda: run(project, "dbt-dex", "diff", "wide", "--against", "prod"),
        lambda: run(project, "dbt", "run-operation", "audit"),
        rounds=1,
    )
    yield Row("Diff 10 million rows of 20 columns, cold", 1, ours, "`compare_all_columns`", theirs)
    (ours,) = compare(lambda: warm(project, "diff", "wide", "--against", "prod"), rounds=3)
    yield Row("Diff 10 million rows of 20 columns, warm", 1, ours, "`compare_all_columns`", theirs, 0.2)


def _on_postgres(scratch: Path) -> Row:
    with TemporaryDirectory() as folder, start_postgres(Path(folder)) as (profile, sql):
        project, costs = project_at(scratch / "wide-postgres", {"type": "postgres", **profile}), []
        for rows in (100_000, 1_000_000):
            sql(*statements(rows))
            costs += compare(
                lambda: run(project, "dbt-dex", "diff", "wide", "--against", "prod", "--confirm", "--budget", "1h"),
                rounds=1,
            )
    return Row("Diff 1 million rows on Postgres", 1, costs[1], "100,000 rows", costs[0])
