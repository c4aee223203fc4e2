"""`ci` on real repositories and warehouses, with production built by plain dbt."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from dbt_dex import Dex
from tests.support.branches import branch, classes, commit, contents, ran, reasons, start
from tests.support.common import BIN, codes, git, only, plain_dbt
from tests.support.engines import FILES

STAGING, REVENUE = "models/stg_orders.sql", "models/revenue.sql"
TESTS = "models:\n  - name: revenue\n    columns:\n      - {name: customer_id, data_tests: [unique]}\n"
ALL_ORDERS = {REVENUE: FILES[REVENUE].replace("where status = 'paid'\n", "")}


def deployed(engine, files=None, **options):
    project = start(engine.project({"models/tests.yml": TESTS, **(files or {})}, **options))
    assert plain_dbt(project, "run", "--target", "prod", "--target-path", "target/prod")[0].success
    return project


def launch(folder, *args, **environment):
    argv = [BIN / "dbt-dex", "ci", "--base", "main", "--json", *args]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, cwd=folder, env=os.environ | environment, text=True, **streams)


def test_breaking_changing_and_cosmetic_branches_leave_production_alone(engine, cli):
    project = deployed(engine)
    was = contents(engine.sql, engine.prod, engine.raw)

    code, output = cli(branch(project, {STAGING: FILES[STAGING].replace("    status,\n", "")}), "ci", "--base", "main")
    assert code == 1 and "models/revenue.sql:6: error[unknown_column]" in output
    assert "breaking  stg_orders  It loses the column `status`, read by `revenue`." in output

    report = branch(project, ALL_ORDERS).dex.ci("main")
    assert report.ok and classes(report) == {"revenue": "data"}, (report.findings, report.errors)
    assert reasons(report, "revenue") == "It goes from 1 to 2 rows (+1)."
    assert report.data["value_diff"]["model.sandbox.revenue"]["added"] == 1
    assert [node["status"] for node in report.data["nodes"]] == ["success", "pass"] and ran(report) == {"revenue"}
    assert report.data["deferred"] == ["model.sandbox.stg_orders"] and len(report.data["schemas"]) == 1
    assert project.dex.runs_show(report.data["run_id"]).data["status"] == "succeeded"

    commented = {STAGING: "-- One row an order.\n{# Really. #}\n" + FILES[STAGING].replace("    ", "\t")}
    report = branch(project, commented).dex.ci("main", fail_on="warning")
    assert report.ok and report.findings == [] and classes(report) == {"stg_orders": "safe"}
    assert report.data["nodes"] == report.data["schemas"] == []
    assert contents(engine.sql, engine.prod, engine.raw) == was


def test_two_pull_requests_at_once_do_not_collide(engine, tmp_path):
    if engine.name == "duckdb":
        engine._profile = {"path": str(tmp_path / "shared.duckdb")}
        engine._sql = lambda *statements: on_duckdb(tmp_path / "shared.duckdb", ";".join(statements))
    project = deployed(engine)
    was, folders = contents(engine.sql, engine.prod, engine.raw), []
    # Each holds its table for a while, and has a test that the other's rows would fail.
    pause = "select pg_sleep(1)" if engine.name == "postgres" else "select 1"
    for number in (1, 2):
        model = f"{{{{ config(post_hook='{pause}') }}}}" + FILES[REVENUE].replace(
            "sum(cents)", f"0 * sum(cents) + {number}"
        )
        branch(
            project,
            {REVENUE: model, "tests/own.sql": f"select * from {{{{ ref('revenue') }}}} where total <> {number}"},
        )
        folders.append(shutil.copytree(project.root, tmp_path / str(number)))
    running = [launch(folder, GITHUB_REF=f"refs/pull/{folder.name}/merge") for folder in folders]
    answers = [json.loads(process.communicate()[0]) for process in running]
    assert [answer["status"] for answer in answers] == ["ok", "ok"], answers
    assert [answer["data"]["schemas"][0][:15] for answer in answers] == ["dbt_dex_ci_pr1_", "dbt_dex_ci_pr2_"]
    assert contents(engine.sql, engine.prod, engine.raw) == was


def on_duckdb(file, sql):
    import duckdb

    with duckdb.connect(str(file)) as connection:
        return connection.execute(sql).fetchall()


def test_a_failed_build_drops_its_own_schemas_and_no_others(engine):
    project = deployed(engine)
    engine.sql(f"create schema dbt_dex_ci_{engine.raw}")
    was = contents(engine.sql, engine.prod)
    failing = "{{ config(materialized='table', schema='extra') }} select cast(status as int) as n from {{ ref('stg_orders') }}"
    report = branch(project, {"models/numbers.sql": failing}).dex.ci("main", project.root / "target/prod")
    assert codes(report, "error") == ["node_failed"] and classes(report) == {"numbers": "breaking"}
    assert report.data["schemas"][1].endswith("_extra") and report.data["deferred"] == ["model.sandbox.stg_orders"]
    assert contents(engine.sql, engine.prod) == was


SLOW_CHECK = """
from dbt_dex import hookimpl

@hookimpl
def dex_verify(verification):
    verification.database.scan("select pg_sleep(300)")
"""


@pytest.mark.parametrize(
    ("number", "slow"),
    [
        (signal.SIGINT, {STAGING: "{{ config(post_hook='select pg_sleep(300)') }}" + FILES[STAGING]}),
        (signal.SIGTERM, {"slow.py": SLOW_CHECK, ".dex/config.yml": "{plugins: [slow.py], budget: {ceiling: 600}}"}),
    ],
    ids=["building", "verifying"],
)
def test_a_signal_stops_the_statement_and_drops_the_schemas(postgres, number, slow):
    project = branch(start(postgres.project(slow)), ALL_ORDERS)
    was, process = contents(postgres.sql, postgres.raw), launch(project.root)
    sleeping = "select 1 from pg_stat_activity where wait_event = 'PgSleep'"
    while not postgres.sql(sleeping):
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)
    assert contents(postgres.sql, postgres.raw) != was
    process.send_signal(number)
    answer = json.loads(process.communicate(timeout=120)[0])
    assert process.returncode == 2 and answer["errors"] == ["Canceled."] and answer["data"]["status"] == "canceled"
    assert contents(postgres.sql, postgres.raw) == was and not postgres.sql(sleeping), str(answer["findings"])


def test_on_a_metered_warehouse_only_the_bases_ceiling_confirms(postgres):
    project = start(postgres.project(budget="{}"))
    was = contents(postgres.sql, postgres.raw)
    report = branch(project, {**ALL_ORDERS, ".dex/config.yml": "budget: {ceiling: 600}"}).dex.ci("main")
    assert report.exit_code == 3 and codes(report) == ["cost_unconfirmed"] and report.data["schemas"] == []
    assert classes(report) == {"revenue": "unknown"}

    # The base's ceiling counts as it is now, not as it was when the branch left.
    git(project.root, "switch", "main")
    commit(project, {".dex/config.yml": "budget: {ceiling: 0.001}"})
    git(project.root, "switch", "feature")
    report = Dex(project.root, profiles_dir=project.root, budget=900).ci("main")
    assert (
        set(codes(report, "error")) == {"budget_spent", "not_compared"}
        and "--budget is over the ceiling" in report.warnings[0]
    )
    assert contents(postgres.sql, postgres.raw) == was


def test_all_steps_share_one_budget(postgres):
    slow = "{{ config(post_hook='select pg_sleep(1)') }}" + FILES[REVENUE]
    project = start(
        postgres.project(
            {REVENUE: slow, "tests/old.sql": "select * from {{ ref('revenue') }}"}, budget="{ceiling: 1.9}"
        )
    )
    report = branch(project, {REVENUE: slow.replace("as total", "as total, 1 as one")}).dex.ci("main")
    # Either build fits the ceiling alone.
    assert report.cost["budget"] == 1.9 and "The base could not be built" in " ".join(report.warnings)
    assert only(report, "test_failed").severity == "error"
