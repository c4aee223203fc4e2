"""Apply and undo: all or nothing, and never over somebody's work."""

import errno
import json
import os
import random
import signal
import subprocess
import sys

import pytest

from dbt_dex.files import state
from dbt_dex.plans.store import Plan, PlannedFile, PlanStore, Version
from tests.support.common import BIN, SHOP, codes

REVENUE = "models/revenue.sql"


def stored(project, files):
    """Store a plan directly: what apply does must not depend on how the plan was judged."""

    def now(path):
        return project.read(path) if (project.root / path).exists() else None

    plan = Plan(
        "test",
        [PlannedFile(path, "model_sql", Version.of(now(path)), Version.of(text)) for path, text in files.items()],
        [],
        {},
    )
    PlanStore(project.root).save(plan)
    return plan.id


def tree(project):
    models = project.root / "models"
    return {path.relative_to(project.root).as_posix(): path.read_text() for path in models.rglob("*") if path.is_file()}


def test_a_plan_from_making_to_undoing(shop, cli):
    project = shop()
    original = tree(project)
    (project.root / REVENUE).chmod(0o755)
    files = {REVENUE: f"-- new\n{SHOP[REVENUE]}", "models/new/a.sql": "select 1 as a", "models/stg_customers.sql": None}
    planned = project.plan(files)
    plan_id = planned.data["plan_id"]
    assert tree(project) == original
    assert project.dex.show(plan_id).diffs == planned.diffs
    assert "+-- new" in cli(project, "transform", "show", plan_id)[1]

    assert cli(project, "transform", "apply")[0] == 0
    assert tree(project) == {path: text for path, text in (original | files).items() if text}
    assert (project.root / REVENUE).stat().st_mode & 0o111
    assert "applied" in cli(project, "transform", "plans")[1]
    assert "no pending plan" in project.dex.apply().errors[0]

    assert cli(project, "transform", "undo")[0] == 0
    assert tree(project) == original and not (project.root / "models/new").exists()
    assert "nothing to undo" in project.dex.undo(plan_id).errors[0]
    assert cli(project, "transform", "discard", plan_id)[0] == 0
    assert project.dex.plans().data["plans"] == []
    assert "no plan" in project.dex.apply("../config").errors[0]


def test_without_an_id_the_latest_pending_plan_is_applied(shop):
    project = shop()
    first, second = stored(project, {"models/a.sql": "1"}), stored(project, {"models/b.sql": "2"})
    assert [plan["plan_id"] for plan in project.dex.plans().data["plans"]] == [second, first]
    assert [project.dex.apply().data["plan_id"] for _ in range(2)] == [second, first]
    assert project.dex.undo().data["plan_id"] == first


@pytest.mark.parametrize("planned", ["select 2", None])
def test_a_file_changed_since_planning_needs_confirmation(shop, planned):
    project = shop()
    stored(project, {"models/a.sql": "select 1", REVENUE: planned})
    project.write({REVENUE: "my own work\n"})
    report = project.dex.apply()
    assert (report.status, report.exit_code, codes(report)) == ("needs_confirmation", 3, ["file_changed"])
    assert "-my own work" in report.diffs[0].unified
    assert project.read(REVENUE) == "my own work\n" and "models/a.sql" not in tree(project)

    assert project.dex.apply(confirm=True).ok and tree(project).get(REVENUE) == planned
    assert project.dex.undo().ok and project.read(REVENUE) == "my own work\n"


def test_undo_does_not_overwrite_later_work(shop):
    project = shop()
    plan_id = stored(project, {REVENUE: "select 2"})
    project.dex.apply()
    project.write({REVENUE: "later"})
    assert project.dex.undo().exit_code == 3 and project.read(REVENUE) == "later"
    assert project.dex.undo(confirm=True).ok and project.read(REVENUE) == SHOP[REVENUE]
    assert project.dex.apply(plan_id).ok and project.read(REVENUE) == "later"


def test_a_symlink_made_after_planning_is_refused(shop, tmp_path):
    project = shop()
    stored(project, {"models/new/a.sql": "select 1"})
    (project.root / "models/new").symlink_to(tmp_path)
    assert codes(project.dex.apply(confirm=True)) == ["unsafe_path"] and not list(tmp_path.iterdir())


def test_a_full_disk_leaves_every_file_old(shop, monkeypatch):
    project = shop()
    original = tree(project)
    stored(project, {REVENUE: "select 2", "models/new/a.sql": "select 1", "models/z.sql": "too much"})
    write = state.write_durably

    def fill_up(path, content):
        write(path, content[:3] if content == b"too much" else content)
        if content == b"too much":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(state, "write_durably", fill_up)
        assert "No space left" in project.dex.apply().errors[0]
    assert tree(project) == original and not (project.root / "models/new").exists()
    assert project.dex.apply().ok


# Dies, as by `kill -9`, at the Nth operation on the file system.
DIES = """
import os, signal, sys
from dbt_dex import Dex
dex, left = Dex(sys.argv[1]), int(sys.argv[2])
import filelock
def count(event, _):
    global left
    if event in ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod") and left and not (left := left - 1):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
assert getattr(dex, sys.argv[3])().ok
print(int(sys.argv[2]) - left)
"""


def run_until(project, operations, method="apply"):
    return subprocess.run(
        [sys.executable, "-c", DIES, project.root, str(operations), method], capture_output=True, text=True
    )


def big_plan(dex_project):
    project = dex_project({f"models/old/m{n}.sql": f"select {n}" for n in range(250)})
    files = {f"models/old/m{n}.sql": f"select {n} + 1" if n < 200 else None for n in range(250)}
    files |= {f"models/new/{n % 5}/m{n}.sql": "select 0" for n in range(50)}
    return project, stored(project, files), tree(project), {path: text for path, text in files.items() if text}


@pytest.mark.stress
def test_apply_killed_at_50_random_points_loses_nothing(dex_project):
    project, plan_id, old, new = big_plan(dex_project)
    total, rng, outcomes = int(run_until(project, 10**9).stdout), random.Random(7), []
    for round_number in range(50):
        if project.dex.show(plan_id).data["status"] == "applied":
            assert project.dex.undo().ok
        assert tree(project) == old
        record = json.loads(project.read(f".dex/plans/{plan_id}.json"))
        project.write({f".dex/plans/{plan_id}.json": json.dumps(record | {"status": "pending"})})
        assert run_until(project, rng.randrange(1, total - 10)).returncode == -signal.SIGKILL
        if round_number % 5 == 0:  # Recovery itself may be killed too.
            run_until(project, rng.randrange(1, 300), "plans")
        status = project.dex.plans().data["plans"][0]["status"]
        assert tree(project) == (new if status == "applied" else old)
        outcomes.append(status)
    assert min(outcomes.count("applied"), outcomes.count("pending")) >= 10


def test_recovery_keeps_an_edit_made_after_the_crash(dex_project):
    project, _, _, new = big_plan(dex_project)
    total = int(run_until(project, 10**9).stdout)
    plan_id = stored(project, dict.fromkeys(new, "select 'again'"))
    for operations in range(total // 2, total, 100):
        run_until(project, operations)
        if (project.root / ".dex/journal.committed").exists():
            break
    last = list(new)[-1]
    project.write({last: "mine"})
    report = project.dex.show(plan_id)
    assert tree(project) == dict.fromkeys(new, "select 'again'") | {last: "mine"}
    assert any(last in warning for warning in report.warnings)


@pytest.mark.stress
def test_of_rival_applies_one_wins_and_the_others_need_confirmation(dex_project):
    paths = [f"models/m{n}.sql" for n in range(300)]
    project = dex_project(dict.fromkeys(paths, "select 0"))
    plans = [stored(project, dict.fromkeys(paths, f"select {n}")) for n in range(1, 5)]
    rivals = [
        subprocess.Popen([BIN / "dbt-dex", "transform", "apply", plan], cwd=project.root, stdout=subprocess.DEVNULL)
        for plan in plans
    ]
    exits = [rival.wait() for rival in rivals]
    assert sorted(exits) == [0, 3, 3, 3]
    assert set(tree(project).values()) == {f"select {exits.index(0) + 1}"}


@pytest.mark.parametrize(
    ("content", "complaint"), [("{", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 99}', "newer")]
)
def test_an_unreadable_plan_is_named_and_can_be_discarded(shop, content, complaint):
    project = shop()
    good = stored(project, {"models/a.sql": "select 1"})
    project.write({".dex/plans/pbad.json": content})
    assert complaint in project.dex.apply().errors[0] and complaint in project.dex.plans().warnings[0]
    assert project.dex.discard("pbad").ok and project.dex.apply().data["plan_id"] == good
