"""Each command that writes is killed, and finds the disk full, at one write after another."""

import json
import shutil

import pytest

from dbt_dex import Dex
from dbt_dex.setup import demo
from dbt_dex.testing import Sandbox
from tests.plans.test_apply import stored
from tests.support.common import SHOP, git
from tests.support.faults import Forked, fill_the_disk, kill, points

CONFIG = "# Ours.\njobs: {nightly: {schedule: 0 2 * * *}}\n"
TAGGED = "{{ config(materialized='table', tags='nightly') }} select 1 as id"
EDITS = {"models/revenue.sql": "select 2 as id", "models/new/a.sql": "select 1 as id", "models/stg_customers.sql": None}
NOT_THE_USERS = (
    ".git",
    "prod.duckdb",
    "target",
    "logs",
    "dbt_packages",
    ".dex",
    ".user.yml",
    "package-lock.yml",
    "dev.duckdb",
    "dev.duckdb.wal",
)
NO_ROOM = ("File too large", "No usable temporary directory")

pytestmark = [pytest.mark.stress, pytest.mark.parametrize("fault", [kill, fill_the_disk])]


def files(root):
    """What would be committed."""
    paths = [path for path in root.rglob("*") if path.relative_to(root).parts[0] not in NOT_THE_USERS]
    paths += [root / ".dex/config.yml", root / ".dex/snapshot.json"]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


def attempts(root, command, fault, most):
    """From the same start each time: yields what a whole run leaves, once a run has met the fault."""
    start = shutil.copytree(root, f"{root}-start", symlinks=True)
    whole = Forked(root, *command.split()).wait()
    assert whole.code == 0, whole.answer
    after = files(root)
    for at in points(whole.writes, most):
        shutil.rmtree(root)
        shutil.copytree(start, root, symlinks=True)
        process = Forked(root, *command.split(), fault=fault, at=at).wait()
        if fault is fill_the_disk and process.code:
            said = json.dumps([process.answer["errors"], process.answer["findings"]])
            assert any(cause in said for cause in NO_ROOM), (at, process.answer)
            assert {each["code"] for each in process.answer["findings"]} <= {"node_failed"}, (at, process.answer)
        yield after, process


@pytest.mark.parametrize("command", ["apply", "undo", "discard"])
def test_plans(dex_project, fault, command):
    project = dex_project(SHOP)
    plan_id = stored(project, EDITS)
    assert command != "undo" or project.dex.apply().ok
    before, was = files(project.root), project.dex.show(plan_id).data["status"]
    for after, process in attempts(project.root, f"transform {command} {plan_id}", fault, 14):
        listed = project.dex.plans()
        done = [plan["status"] for plan in listed.data["plans"]] != [was]
        assert files(project.root) == (after if done else before) and "damaged" not in str(listed.warnings)
        assert done or (process.code and getattr(project.dex, command)(plan_id).ok)
        assert files(project.root) == after


@pytest.mark.parametrize(
    ("command", "most"),
    [("jobs set-active false", 10), ("maintain snapshot", 3), ("transform plan two --edits-file edits.json", 3)],
)
def test_a_file_is_old_or_new(shop, cli, fault, command, most):
    edits = json.dumps({"edits": [{"path": "models/two.sql", "content": "select 2 as id"}]})
    project = shop({".dex/config.yml": CONFIG, "edits.json": edits})
    assert project.dex.snapshot(project_only=True).ok
    before = files(project.root)
    for after, process in attempts(project.root, command, fault, most):
        assert files(project.root) in ([before, after] if process.code else [after])
        assert not project.dex.plans().warnings
    assert cli(project, *command.split())[0] == 0 and files(project.root) == after


def test_the_answer_about_a_daily_ceiling(postgres, cli, fault):
    project = postgres.project()
    command = "run --quiet -s stg_orders --session-ceiling 9000"
    assert project.dex.dbt("parse", "--quiet").ok
    before = files(project.root)
    for after, _ in attempts(project.root, command, fault, 3):
        assert after != before and files(project.root) in (before, after)
    assert cli(project, *command.split())[0] == 0 and files(project.root) == after


@pytest.mark.parametrize(
    "command", ["build --quiet -s one", "jobs run nightly --force-refresh", "transform drop-table one --yes"]
)
def test_runs(shop, cli, fault, command):
    project = shop({".dex/config.yml": CONFIG, "models/one.sql": TAGGED})
    assert project.dex.build("--quiet", "-s", "one").ok
    before = files(project.root)
    for _ in attempts(project.root, command, fault, 4):
        runs = project.dex.runs_list()
        assert {run["status"] for run in runs.data["runs"]} <= {"succeeded", "failed"} and not runs.warnings
        assert project.dex.jobs_list().ok and files(project.root) == before
        assert "drop" in command or project.sql("from dbt_dev.one") == [(1,)]
    assert cli(project, *command.split())[0] == 0


def test_reports_are_whole_or_absent(dex_project, cli, fault):
    project = dex_project(SHOP)
    command = f"transform show {stored(project, EDITS)} --report-dir out"
    endings = {"report.json": b"}\n", "junit.xml": b"</testsuites>", "report.html": b"</html>"}
    for after, _ in attempts(project.root, command, fault, 8):
        for name, ending in endings.items():
            assert ending in files(project.root).get(f"out/{name}", ending)
        assert cli(project, *command.split())[0] == 0 and files(project.root).keys() == after.keys()


def test_init_is_finished_by_running_it_again(tmp_path, cli, fault, monkeypatch):
    (root := tmp_path / "new").mkdir()
    command = "transform init shop --connector duckdb --path dev.duckdb"
    for after, _ in attempts(root, command, fault, 5):
        answer = cli(root, *command.split(), "--json")[1]
        assert answer["status"] == "ok" or "already a dbt project" in answer["findings"][0]["message"]
        assert files(root) == after
    assert Dex(root, profiles_dir=root).dbt("parse", "--quiet").ok


def test_a_half_made_demo_is_made_again(tmp_path, cli, fault, monkeypatch):
    monkeypatch.setattr(demo, "_steps", lambda root: [])  # They are commands that the other tests interrupt.
    (root := tmp_path / "new").mkdir()
    for after, process in attempts(root, "demo .", fault, 5):
        assert not process.code or cli(root, "demo", ".")[0] == 0
        assert files(root) == after and Sandbox(root).sql("show all tables") and git(root, "log")
