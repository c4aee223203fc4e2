"""The history of runs, detached runs, cancelling, and drop-table."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from dbt_dex.runs import history
from dbt_dex.runs.history import History, holding
from dbt_dex.runs.recording import recording
from dbt_dex.testing import PROJECT_FILE
from tests.support.common import codes

TABLE = "{{ config(materialized='table') }}"
SLOW_ON_DUCKDB = TABLE + "select count(*) as n from range(100000000000) where hash(range) % 7 = 1"
SLOW_ON_POSTGRES = TABLE + "select 1 as n from pg_sleep(500)"
SLEEPING = "select pid from pg_stat_activity where query like '%pg_sleep(500)%' and pid <> pg_backend_pid()"


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def has_sent(project, text):
    """dbt 2 writes its log as it ends, and its events at once."""
    events = Path(tempfile.gettempdir()).glob("dbt-dex-*/*/events.jsonl")
    for log in (project.root / "logs/dbt.log", *events):
        with suppress(OSError):
            if text in (logged := log.read_text()) and (log.suffix == ".log" or f"{project.root}" in logged):
                return True
    return False


@contextmanager
def detached(project, report):
    assert report.ok and report.data["status"] == "running", (report.findings, report.errors)
    run_id = report.data["run_id"]
    try:
        yield run_id
    finally:
        if (record := project.dex.runs_show(run_id).data)["status"] == "running":
            os.kill(record["pid"], signal.SIGKILL)


def first_format(project, number, **changes):
    """A record with only the keys that the first release wrote."""
    run_id = f"20250101-{number:06}-abcdef"
    record = {"format": 1, "run_id": run_id, "command": "run", "args": ["run"], "pid": 1, "status": "running"}
    record |= {"started_at": "2025-01-01T00:00:00.000000+00:00", **changes}
    project.write({f".dex/runs/{run_id}.json": json.dumps(record, indent=1)})
    return run_id


def ended(status, *nodes):
    nodes = [{"node": node, "status": "success", "failures": None, "seconds": 0.1} for node in nodes]
    return {"status": status, "target": "dev", "nodes": nodes, "cost": None, "ended_at": "2025-01-01T00:00:02+00:00"}


def ids(report):
    return [run["run_id"] for run in report.data["runs"]]


def test_runs_are_recorded_listed_and_shown(shop, cli):
    project = shop({"models/bad.sql": "select nope from {{ ref('stg_orders') }}"})
    assert "No run is recorded" in cli(project, "runs", "show")[1]
    good = project.dex.build("-s", "stg_orders").data["run_id"]
    bad = project.dex.build("-s", "bad").data["run_id"]
    assert ids(project.dex.runs_list()) == [bad, good]
    assert ids(project.dex.runs_list(model="stg_orders")) == ids(project.dex.runs_list(status="succeeded")) == [good]
    assert ids(project.dex.runs_list(model="orders")) == ids(project.dex.runs_list(job="daily")) == []
    code, output = cli(project, "runs", "list", "--limit", "1")
    assert code == 0 and bad in output and good not in output and "--offset 1" in output
    code, output = cli(project, "runs", "show", bad[-7:])
    assert code == 0 and "failed" in output and "nope" in output and "model.sandbox.bad" in output
    assert [cli(project, "runs", "show", run_id, "--wait")[0] for run_id in (good, bad)] == [0, 1]
    assert "is not running" in cli(project, "runs", "cancel", good)[1]
    assert sorted(path.suffix for path in (project.root / ".dex/runs").iterdir()) == ["", ".json", ".json"]
    for args in ("show ../config", "list --status done", "list --limit 0", "show --timeout 1", "cancel"):
        assert cli(project, "runs", *args.split())[0] == 2
    assert "--detach is for" in cli(project, "compile", "--detach")[1]


def test_first_format_records_open_and_a_reused_process_id_is_left_alone(dex_project, cli):
    project = dex_project({".dex/runs/20250101-999999-abcdef.json": "{"})
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        done = first_format(project, 1, **ended("succeeded", "model.sandbox.orders.v2"))
        dead = first_format(project, 2, pid=stranger.pid)
        listed = project.dex.runs_list()
        assert [run["status"] for run in listed.data["runs"]] == ["failed", "succeeded"]
        assert "damaged" in listed.warnings[0]
        assert ids(project.dex.runs_list(status="failed")) == [dead] and not ids(
            project.dex.runs_list(status="running")
        )
        assert ids(project.dex.runs_list(model="orders")) == ids(project.dex.runs_list(model="orders.v2")) == [done]
        assert (
            "process died" in cli(project, "runs", "show", dead)[1] and "2.0 s" in cli(project, "runs", "show", done)[1]
        )
        assert not project.dex.runs_cancel(dead).ok and stranger.poll() is None
        stranger.communicate(b"\n")


def test_pages_cover_the_history_and_old_runs_that_ended_are_forgotten(dex_project, monkeypatch):
    project = dex_project({})
    stored = [first_format(project, number, **ended("succeeded")) for number in range(45)][::-1]
    pages = [project.dex.runs_list(offset=offset) for offset in (0, 20, 40)]
    assert [run_id for page in pages for run_id in ids(page)] == stored
    assert [page.data["next_offset"] for page in pages] == [20, 40, None]
    runs = History(project.root)
    with holding(runs.file(stored[-1], "lock")), recording(project.root, ["run"], keep=10) as run:
        runs.prune(10)
        assert runs.ids() == [run.record["run_id"], *stored[:9], stored[-1]]
    monkeypatch.setattr(history, "MOST_BYTES", 1)
    with recording(project.root, ["run"], keep=10) as run:
        pass
    assert sorted(os.listdir(runs.folder)) == [".gitignore", f"{run.record['run_id']}.json"]


def test_a_detached_run_is_cancelled_with_its_statement_on_duckdb(shop, cli):
    project = shop({"models/slow.sql": SLOW_ON_DUCKDB})
    with detached(project, project.dex.build("-s", "slow", "--detach")) as run_id:
        until(lambda: has_sent(project, "hash(range)"))
        assert ids(project.dex.runs_list(model="slow", status="running")) == [run_id]
        assert codes(project.dex.runs_show(run_id, wait=True, timeout=0.1)) == ["run_unfinished"]
        assert cli(project, "runs", "cancel", run_id) == (0, f"Canceled the run {run_id}.\n")
        assert project.dex.runs_show(run_id, wait=True).data["status"] == "canceled"
        assert project.sql("select * from information_schema.tables where table_name like 'slow%'") == []


def test_on_postgres_the_handshake_reaches_the_caller_and_cancel_ends_the_statement(postgres):
    project = postgres.project({"models/slow.sql": SLOW_ON_POSTGRES})
    asked = project.dex.build("-s", "slow", "--detach")
    assert asked.exit_code == 3 and codes(asked) == ["cost_unconfirmed"] and asked.cost["budget"] == 600
    with detached(project, project.dex.build("-s", "slow", "--detach", "--confirm", "--budget", "550")) as run_id:
        until(lambda: postgres.sql(SLEEPING))
        canceled = project.dex.runs_cancel(model="slow")
        assert (canceled.data["run_id"], canceled.data["status"]) == (run_id, "canceled")
        assert canceled.cost["budget"] == 550 and canceled.cost["spent"] > 0
        assert "connection_lost" not in project.read(f".dex/runs/{run_id}.json")
        until(lambda: not postgres.sql(SLEEPING))


def test_a_run_on_a_thread_of_another_program_is_cancelled_without_a_signal(postgres):
    project = postgres.project({"models/slow.sql": SLOW_ON_POSTGRES}, budget="{ceiling: 100}")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(project.dex.dbt, "run", "-s", "slow")
        until(lambda: postgres.sql(SLEEPING))
        until(lambda: project.dex.runs_list(model="slow").data["runs"])
        assert project.dex.runs_cancel(model="slow").data["canceled"]
    assert running.result().data["status"] == "canceled"
    until(lambda: not postgres.sql(SLEEPING))


def test_a_killed_run_shows_as_failed(shop):
    project = shop({"models/slow.sql": SLOW_ON_DUCKDB})
    with detached(project, project.dex.dbt("run", "-s", "slow", "--detach")) as run_id:
        os.kill(project.dex.runs_show(run_id).data["pid"], signal.SIGKILL)
        shown = project.dex.runs_show(run_id, wait=True)
    assert (shown.exit_code, shown.data["status"], shown.data["pending"]) == (1, "failed", ["model.sandbox.slow"])


def test_a_detached_run_is_guarded_and_stores_no_secret_or_row(shop, cli):
    leaky = "{{ log(var('token'), info=true) }} select cast(email as int) as n from {{ source('shop', 'customers') }}"
    project = shop({"models/leaky.sql": TABLE + leaky})
    refused = project.dex.build("--detach", "--target", "prod", "--vars", "{token: x}")
    assert refused.exit_code == 1 and codes(refused) == ["production_target"]
    run_id = project.dex.build("-s", "leaky", "stg_orders", "--vars", "{token: hunter2}", "--detach").data["run_id"]
    shown = project.dex.runs_show(run_id, wait=True)
    assert shown.exit_code == 1 and project.sql("select count(*) from dbt_dev.stg_orders") == [(3,)]
    log = project.read(shown.data["log"])
    assert "success model.sandbox.stg_orders" in log and "node_failed" in log
    assert has_sent(project, "hunter2") and has_sent(project, "Conversion Error")
    stored = "".join(path.read_text() for path in (project.root / ".dex/runs").iterdir())
    assert "hunter2" not in stored and "ada@" not in stored


def test_drop_table_asks_first_and_keeps_the_model(engine, cli):
    project = engine.project({"models/top.sql": "select * from {{ ref('revenue') }}"})
    assert project.dex.dbt("run").ok
    code, output = cli(project, "transform", "drop-table", "revenue")
    assert code == 3 and "--yes" in output and "top" in output and "revenue" in engine.tables(engine.dev)
    dropped = project.dex.drop_table("revenue", yes=True)
    assert dropped.ok and dropped.data["dropped"] and (project.root / "models/revenue.sql").exists()
    assert engine.tables(engine.dev) == {"stg_orders", "top"} - set(dropped.data["also_dropped"])
    assert ids(project.dex.runs_list(model="revenue"))[0] == dropped.data["run_id"]
    code, output = cli(project, "transform", "drop-table", "revenue", "--yes")
    assert code == 0 and "nothing to drop" in output


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("stg_orders --target prod", "production_target"),
        ("shop.orders", "is a source"),
        ("loader", "a source is never dropped"),
        ("audited", "protected_schema"),
        ("inlined", "ephemeral"),
        ("stg_order", "Did you mean"),
    ],
)
def test_drop_table_leaves_production_and_sources_alone(shop, cli, args, expected):
    project = shop(
        {
            "dbt_project.yml": PROJECT_FILE + "vars: {dex_writable_sources: [shop], dex_protected_schemas: [audit]}\n",
            "macros/schema.sql": "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}",
            "models/loader.sql": "{{ config(schema='raw', alias='orders') }} select 1 as a",
            "models/audited.sql": "{{ config(schema='audit') }} select 1 as a",
            "models/inlined.sql": "{{ config(materialized='ephemeral') }} select 1 as a",
        }
    )
    project.sql("create schema audit; create table audit.audited as select 1 as a")
    code, output = cli(project, "transform", "drop-table", *args.split(), "--yes")
    assert code in (1, 2) and expected in output
    assert project.sql("select count(*) from raw.orders, audit.audited") == [(3,)]
    assert not (project.root / "prod.duckdb").exists()
