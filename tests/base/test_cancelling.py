"""Real signals to real processes. The slow queries never end by themselves, so no test depends on timing."""

import json
import os
import signal
import subprocess
import threading
import time

import pytest

from dbt_dex import Dex
from tests.support.branches import branch, start
from tests.support.common import BIN
from tests.support.engines import FILES
from tests.support.faults import Forked, points

REVENUE = "models/revenue.sql"
PAYING = ("--confirm", "--budget", "600")
ENDLESS = {"duckdb": "select sum(hash(range)) from range(10000000000000)", "postgres": "select 1 from pg_sleep(500)"}
SLEEPING = "select 1 from pg_stat_activity where wait_event = 'PgSleep'"
THROWAWAY = "select 1 from information_schema.schemata where schema_name like 'dbt_dex_ci%'"
SIGNALS_ON = """
import os, signal, threading
from dbt_dex import hookimpl

@hookimpl
def dex_before_statement(statement, invocation):
    scanning = not getattr(invocation.project.database.thread, "free", False)
    if scanning and any(word in statement.sql for word in ("hash(range)", "pg_sleep")):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGTERM)).start()
    elif statement.sql.strip().startswith("drop schema"):
        os.kill(os.getpid(), signal.SIGTERM)
"""
SWALLOWS = """
import os, signal, time
from dbt_dex import hookimpl

@hookimpl
def dex_validate():
    try:
        os.kill(os.getpid(), signal.SIGHUP)
        time.sleep(0.05)
    except BaseException:
        {then}
"""


@pytest.fixture(scope="module", autouse=True)
def imported():
    """Once, and not in each fork."""
    for name in ("dbt.adapters.duckdb", "dbt.adapters.postgres", "dbt.task.build", "dbt_dex.ci.review"):
        pytest.importorskip(name)


def with_plugin(source):
    return {"plugin.py": source, ".dex/config.yml": "{plugins: [plugin.py], budget: {ceiling: 600}}"}


def until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_canceled(process):
    answer = process.wait().answer
    assert (process.code, answer["errors"], answer["findings"]) == (2, ["Canceled."], [])


def edits(project, content="select 1 as id"):
    project.write(
        {"edits.json": json.dumps({"edits": [{"path": f"models/{n}.sql", "content": content} for n in "ab"]})}
    )
    return "transform", "plan", "test", "--edits-file", "edits.json"


def slow_source(postgres):
    """Quick to bind, and endless to read."""
    sources = f"sources: [{{name: shop, schema: {postgres.raw}, tables: [{{name: orders}}, {{name: slow}}]}}]"
    project = postgres.project({"models/sources.yml": sources})
    postgres.sql(f"create view {postgres.raw}.slow as select 1 as id from pg_sleep(500)")
    return project


def test_ci_stops_in_its_comparison_and_its_reports_say_so(engine):
    project = start(engine.project(with_plugin(SIGNALS_ON)))
    branch(project, {REVENUE: FILES[REVENUE].replace("status = 'paid'", f"({ENDLESS[engine.name]}) > 0")})
    assert_canceled(Forked(project.root, "ci", "--base", "main", "--report-dir", "target/reports"))
    assert json.loads(project.read("target/reports/report.json"))["status"] == "error"
    assert "Canceled" in project.read("target/reports/report.md") and "<error" in project.read(
        "target/reports/junit.xml"
    )
    assert project.dex.runs_show().data["status"] == "canceled" and not engine.sql(THROWAWAY)
    assert engine.name == "duckdb" or not engine.sql(SLEEPING)


def test_a_signal_during_the_clean_up_waits_for_it_and_still_counts(postgres):
    project = branch(start(postgres.project(with_plugin(SIGNALS_ON))), {"models/new.sql": "select 1 as id"})
    process = Forked(project.root, "ci", "--base", "main")
    assert_canceled(process)
    assert process.answer["data"]["schemas"] and not postgres.sql(THROWAWAY)


@pytest.mark.parametrize(
    ("number", "args"),
    [
        (signal.SIGINT, ("explore", "query", "select * from {{ source('shop', 'slow') }}")),
        (signal.SIGHUP, ("maintain", "snapshot")),
    ],
    ids=["query", "snapshot"],
)
def test_a_driver_that_blocks_is_stopped_in_the_warehouse(postgres, number, args):
    project = slow_source(postgres)
    process = Forked(project.root, *args, *PAYING)
    until(lambda: postgres.sql(SLEEPING))
    os.kill(process.pid, number)
    assert_canceled(process)
    assert not postgres.sql(SLEEPING) and not (project.root / ".dex/snapshot.json").exists()
    assert all(entry["settled"] for entry in json.loads(project.read(".dex/spend.json"))["entries"].values())


@pytest.mark.parametrize(
    "then", ["pass", "raise ValueError", "pass\n    time.sleep(500)"], ids=["on", "error", "waits"]
)
def test_an_interrupt_that_is_swallowed_gives_no_finding_and_no_plan(shop, then):
    project = shop(with_plugin(SWALLOWS.replace("{then}", then)))
    assert_canceled(Forked(project.root, *edits(project)))
    assert project.dex.plans().data["plans"] == []


def test_an_ignored_signal_stays_ignored(shop):
    project = shop(with_plugin(SWALLOWS.replace("{then}", "raise")))
    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        process = Forked(project.root, *edits(project))
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert process.wait().code == 0


def test_apply_writes_all_or_nothing_and_says_which(shop, cli):
    project, outcomes = shop(), set()
    plan_id = cli(project, *edits(project), "--json")[1]["data"]["plan_id"]
    assert project.dex.apply().ok and project.dex.undo().ok
    writes = Forked(project.root, "transform", "apply", plan_id).wait().writes
    for at in points(writes, 4):
        if (project.root / "models/a.sql").exists():
            assert project.dex.undo().ok
        process = Forked(
            project.root, "transform", "apply", plan_id, fault=lambda: signal.raise_signal(signal.SIGTERM), at=at
        ).wait()
        (written,) = {(project.root / f"models/{name}.sql").exists() for name in "ab"}
        assert process.code == 2 and not list(project.root.glob(".dex/journal.*"))
        assert process.answer["errors"] == ["Canceled." + " The files had been written by then." * written]
        outcomes.add(written)
    assert outcomes == {True, False}


def test_the_api_stops_its_threads_and_hands_the_interrupt_on(postgres):
    project = postgres.project(threads=4)
    project.write(
        with_plugin(
            "from dbt_dex import hookimpl\n@hookimpl\ndef dex_validate(project):\n    database = project.database\n"
            "    database.on_threads(database.rows, ['select pg_sleep(0.1)', *['select pg_sleep(500)'] * 200])\n"
        )
    )
    dex, handlers = Dex(project.root, profiles_dir=project.root, budget=600), signal.getsignal(signal.SIGTERM)

    def interrupt():
        until(lambda: len(postgres.sql(SLEEPING)) > 1)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        dex.build("--quiet")
    assert not postgres.sql(SLEEPING) and signal.getsignal(signal.SIGTERM) is handlers
    assert dex.runs_show().data["status"] == "canceled" and dex.query("select 1 as a").data["rows"] == [[1]]


def test_the_mcp_server_ends_without_waiting_for_its_input(shop):
    pytest.importorskip("mcp")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([BIN / "dbt-dex", "mcp"], cwd=shop().root, text=True, **streams) as server:
        try:
            print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}), file=server.stdin, flush=True)
            assert server.stdout.readline()
            server.terminate()
            assert server.wait(100) == 2 and server.stderr.read().strip() == "error: Canceled."
        finally:
            server.kill()
