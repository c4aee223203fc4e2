"""The files in `.dex/`: damaged in every way, from a newer dbt-dex, and from the first one."""

import json
import re
import shutil
from copy import deepcopy
from fnmatch import fnmatch

import pytest

from dbt_dex.engine.cost import ledger
from dbt_dex.files import state
from dbt_dex.testing import Sandbox
from tests.plans.test_apply import stored
from tests.support.branches import branch, commit
from tests.support.common import REPO, assert_clean, codes, git
from tests.support.faults import EVERY_POINT, Forked, kill

PLAN = "transform plan two --edits-file edits.json"
JOB = "jobs run nightly --confirm"
# What reads each kind of file. A file of a new kind fails the test until it is listed.
RECORDS = {
    "plans/*.json": ["transform plans", "transform show {plan}", "transform apply"],
    "runs/*.json": ["runs list", "runs show", "jobs list"],
    "jobs.json": ["jobs list"],
    "spend.json": ["explore query select(1) --confirm"],
    "snapshot.json": ["maintain schema"],
}
CACHES = {
    PLAN: ["cache/parse-*.msgpack", "cache/dbt-schemas.json"],
    "transform lineage revenue": ["cache/lineage-*.json"],
    "explore profile revenue --confirm": ["cache/profiles/*.json"],
    JOB: ["cache/built-*.json", "cache/history-*.json", "*.lock", ".gitignore"],
}
WRONG = [None, "?", -1, [[]], {"?": []}]


def unreadable(content):
    return [
        b"",
        content[: len(content) // 2],
        bytes(len(content)),
        b"\xff" + content[1:],
        b"[]",
        b"[" * 99999,
        b'{"format": 1}',
    ]


def misshapen(content):
    """Valid JSON, with each value in turn replaced by something else."""
    record = json.loads(content)

    def places(value, way):
        inner = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
        for key, item in inner:
            yield way, key
            yield from places(item, [*way, key])

    for way, key in places(record, []):
        for wrong in WRONG:
            holder = changed = deepcopy(record)
            for step in way:
                holder = holder[step]
            holder[key] = wrong
            yield json.dumps(changed).encode()


def newer(content):
    return json.dumps(json.loads(content) | {"format": state.FORMAT + 1}).encode()


@pytest.mark.stress
def test_every_stored_file_damaged_or_newer(postgres, cli):
    project = postgres.project(
        {
            "edits.json": json.dumps({"edits": [{"path": "models/two.sql", "content": "select 2 as id"}]}),
            "models/tagged.sql": "{{ config(tags='nightly') }} select * from {{ ref('revenue') }}",
            ".dex/config.yml": "budget: {ceiling: 600}\njobs: {nightly: {schedule: 0 2 * * *}}\n",
        }
    )
    folder = project.root / ".dex"
    for command in [JOB, "maintain snapshot --confirm", *list(CACHES)[:-1]]:
        assert cli(project, *command.split())[0] == 0, command
    found = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    known = [*RECORDS, *(pattern for patterns in CACHES.values() for pattern in patterns), "config.yml", "*/.gitignore"]
    assert [name for name in found if not any(fnmatch(name, pattern) for pattern in known)] == []
    plan_id = project.dex.plans().data["plans"][0]["plan_id"]

    for pattern, commands in RECORDS.items():
        file = max(folder.glob(pattern))
        content, slow = file.read_bytes(), pattern in ("spend.json", "snapshot.json") and not EVERY_POINT
        for command in (command.format(plan=plan_id).split() for command in commands):
            for damaged in [*unreadable(content)[:: 5 if slow else 1], newer(content)]:
                file.write_bytes(damaged)
                said = "".join(cli(project, *command)[1].split())
                assert file.name in said and ("newerdbt-dex" in said) == (damaged == newer(content)), said
                assert file.read_bytes() == damaged
        # A traceback, which fails the test, is the fault here: some of these values are harmless.
        for damaged in list(misshapen(content))[:: 151 if slow else 1]:
            for command in commands[:2]:
                file.write_bytes(damaged)
                cli(project, *command.format(plan=plan_id).split())
        file.write_bytes(content)

    for command, patterns in CACHES.items():
        caches = {name: content for name, content in found.items() if any(fnmatch(name, each) for each in patterns)}
        for damage in (
            lambda c: c[: len(c) // 2],
            lambda c: c.replace(b'":', b'": [[]], "x":').replace(b"[[]]", b"1", 1),
            lambda c: c.replace(b'"format":', b'"format":9,"x":'),
        ):
            project.write({f".dex/{name}": damage(content) for name, content in caches.items()})
            code, answer = cli(project, *command.split(), "--json")
            assert code == 0 and not answer["findings"], (command, answer)
    assert project.dex.apply(plan_id).ok


def test_a_damaged_config_stops_every_command_that_it_guards(dex_project):
    for content in (b"budget: {ceil", bytes(40), b"\xff\x00\xfe", b"[]", b"format: 2"):
        assert ".dex/config.yml" in dex_project({".dex/config.yml": content}).dex.build().errors[0]


def test_a_plan_whose_text_has_changed_is_not_applied(dex_project):
    project = dex_project({})
    path = f".dex/plans/{stored(project, {'models/a.sql': 'select 10'})}.json"
    project.write({path: project.read(path).replace("select 10", "select 11"), ".dex/.gitignore": state.GITIGNORE[:20]})
    assert "transform discard" in project.dex.apply().errors[0] and not (project.root / "models").exists()
    assert project.read(".dex/.gitignore") == state.GITIGNORE


def test_local_state_stays_out_of_git_on_a_branch_that_is_older_than_its_gitignore(shop):
    project = shop({".gitignore": "target/\nlogs/\n*.duckdb\n.user.yml\n"})
    git(project.root, "init", "-b", "main")
    branch(commit(project), {})
    assert project.plan({"models/a.sql": "select 1 as id"}).ok and project.dex.dbt("build").ok
    git(commit(project).root, "switch", "main")
    assert not (project.root / ".dex/.gitignore").exists()
    assert not re.findall(r"\.dex/\w+/", git(project.root, "status", "--porcelain", "--untracked-files=all"))


def test_a_new_snapshot_replaces_a_damaged_one_but_not_a_newer_one(shop):
    project = shop({".dex/snapshot.json": '{"format": 2}'})
    assert "newer" in project.dex.snapshot().errors[0]
    project.write({".dex/snapshot.json": '{"format": 1, "pro'})
    assert project.dex.snapshot().ok


@pytest.mark.parametrize("name", ["staging", "committed"])
def test_a_damaged_journal_says_how_to_finish(dex_project, name):
    project = dex_project({"models/a.sql": "old"})
    plan_id = stored(project, {"models/a.sql": "new", "models/b/b.sql": "new"})
    file = project.root / f".dex/journal.{name}"
    for at in range(1, 100):
        Forked(project.root, "transform", "apply", fault=kill, at=at).wait()
        if file.exists():
            break
    content = file.read_bytes()
    file.write_bytes(newer(content))
    assert "newer" in project.dex.plans().errors[0]
    for damaged in [*unreadable(content), content.replace(b"false", b"[]")]:
        file.write_bytes(damaged)
        report = project.dex.plans()
        assert "dropped" in report.warnings[0] if name == "staging" else "repeat the apply" in report.errors[0]
    file.unlink(missing_ok=True)
    assert project.dex.apply(plan_id).ok
    assert {path.name: path.read_text() for path in project.root.glob("models/**/*.*")} == {
        "a.sql": "new",
        "b.sql": "new",
    }


def test_what_the_first_release_stored_opens_whole(tmp_path, cli, monkeypatch):
    """tests/files/format1 was written by commit 337cbd5, which was killed in the middle of its last apply. Never edit it."""
    project = Sandbox(shutil.copytree(REPO / "tests/files/format1", tmp_path / "project"))
    folder = (project.root / "dex").rename(project.root / ".dex")
    project.sql(project.read("raw.sql"))
    dex = project.dex

    assert "was finished" in dex.plans().warnings[0]
    assert (
        project.read("models/new.sql") == "select 'café' as name\n" and not (project.root / "models/old.sql").exists()
    )
    plans = [json.loads(file.read_bytes()) for file in folder.glob("plans/*.json")]
    assert sorted(plan["status"] for plan in plans) == ["applied", "applied", "pending"]
    for plan in plans:
        shown = cli(project, "transform", "show", plan["id"], "--json")[1]
        assert shown["findings"] == plan["findings"] and shown["data"].items() >= plan["data"].items()
        assert [diff["path"] for diff in shown["diffs"]] == [file["path"] for file in plan["files"]]
        assert cli(project, "transform", "show", plan["id"])[0] == 0
    assert dex.undo().ok and project.read("models/old.sql") == "select 1 as id\n"

    runs = [json.loads(file.read_bytes()) for file in folder.glob("runs/*.json")]
    assert sorted(run["status"] for run in runs) == ["failed", "succeeded"]
    for run in runs:
        assert (dex.runs_show(run["run_id"]).data | {"format": 1}).items() >= run.items()
        assert run["run_id"] in cli(project, "runs", "show", run["run_id"])[1]

    day = next(iter(json.loads(project.read(".dex/spend.json"))["entries"].values()))["day"]
    monkeypatch.setattr(ledger, "today", lambda: day)
    assert ledger.Ledger(project.root, "seconds").used_today() == 31.5

    assert dex.build("--quiet").ok
    assert_clean(dex.check())
    project.sql("alter table raw.orders add column note varchar")
    assert codes(dex.schema())
    assert dex.apply().ok and "cents > 500" in project.read("models/paid.sql")
