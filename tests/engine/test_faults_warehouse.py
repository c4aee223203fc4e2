"""A connection that is cut, a DuckDB file that another process holds, and many commands at once."""

import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from dbt_dex.engine.warehouse import logins
from tests.support.common import SHOP, codes, git, only
from tests.support.engines import FILES
from tests.support.faults import Forked, Proxy, points

REVENUE = "models/revenue.sql"
FEWER_ROWS = {
    REVENUE: FILES[REVENUE].replace("'paid'", "'paid' and cents > 5000"),
    "models/asks.sql": "{% if execute %}{% do run_query('select 41 + 1') %}{% endif %}select * from {{ ref('revenue') }}",
}
NO_BLAME = {"unchecked", "connection_lost"}


@pytest.fixture
def behind_proxy(postgres):
    with closing(Proxy(postgres._profile["port"])) as proxy:
        project = postgres.project(port=proxy.port, sslmode="disable", budget="{ceiling: 600, session_ceiling: false}")
        project.write({".gitignore": "target\nlogs\n.user.yml\n"})
        assert project.dex.build("--quiet", "--confirm").ok
        yield project, proxy


def cuts(proxy, command, most):
    """The command's answer with no cut, beside its answer to each cut. Half of them leave the server out of reach."""
    proxy.cut(None)
    whole = command()
    for number, at in enumerate(points(proxy.queries, most)):
        proxy.cut(at, for_good=number % 2)
        report = command()
        assert proxy.struck
        proxy.cut(None)
        assert set(codes(report)) <= set(codes(whole)) | NO_BLAME, (at, report)
        yield whole, report


def says_so(report):
    said = [*report.errors, *report.warnings, *(f.message for f in report.findings if f.code in NO_BLAME)]
    return any("connection" in text for text in said)


def measuring(project):
    from dbt_dex import Dex

    return Dex(project.root, profiles_dir=project.root, budget=60, measure=True)


@pytest.mark.stress
def test_a_cut_in_a_plan_is_unchecked(behind_proxy):
    from dbt_dex import Edit

    project, proxy = behind_proxy
    edits = [Edit(path, text) for path, text in FEWER_ROWS.items()]
    *midway, (whole, last) = cuts(proxy, lambda: measuring(project).plan("test", edits), 6)
    assert last.findings == whole.findings  # All that was left was to drop temporary tables.
    for _, report in midway:
        assert "rows_changed" in codes(whole) and says_so(report) and report.data["unchecked"], report
    proxy.cut(b"41 + 1")
    assert set(codes(project.plan(FEWER_ROWS))) == {"unchecked"} and proxy.struck


@pytest.mark.stress
def test_a_cut_in_a_diff_is_an_error(behind_proxy):
    project, proxy = behind_proxy
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        git(project.root, *step)
    project.write(FEWER_ROWS)
    for whole, report in cuts(proxy, lambda: measuring(project).diff("revenue"), 4):
        assert whole.data["rows_after"] == 0 and report.exit_code == 2 and says_so(report), report


@pytest.mark.stress
def test_a_cut_in_a_build_blames_no_model_and_the_next_build_works(behind_proxy, postgres):
    project, proxy = behind_proxy
    for _, report in cuts(proxy, lambda: measuring(project).build("--quiet"), 4):
        built = [node["status"] for node in report.data["nodes"]] == ["success"] * 2
        assert says_so(report) or (report.ok and built), report
    assert measuring(project).build("--quiet").ok
    proxy.cut(b'rename to "revenue"')
    report = measuring(project).build("--quiet", "-s", "revenue")
    assert only(report, "connection_lost").data == {"interrupted": "model.sandbox.revenue"} and report.exit_code == 1
    assert postgres.sql(f"select total from {postgres.dev}.revenue") == [(1250,)]
    assert measuring(project).dbt("retry", "--quiet").ok


@pytest.mark.stress
def test_a_cut_is_no_drift_and_never_reaches_the_baseline(behind_proxy):
    project, proxy = behind_proxy
    assert measuring(project).snapshot().ok
    baseline = project.read(".dex/snapshot.json")
    for command in (measuring(project).snapshot, measuring(project).check):
        for _, report in cuts(proxy, command, 3):
            assert says_so(report) and project.read(".dex/snapshot.json") == baseline, report


@pytest.mark.stress
def test_a_value_that_reads_like_a_cut_is_the_models_fault(postgres):
    report = postgres.project().plan({"models/odd.sql": "select cast('connection refused' as integer) as n"})
    assert codes(report) == ["bind_failed"]


@contextmanager
def held(project):
    code = "import duckdb; held = duckdb.connect('dev.duckdb'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], cwd=project.root, stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        yield holder
        holder.communicate(b"\n")


@pytest.mark.stress
def test_a_locked_duckdb_file_names_its_holder(shop, monkeypatch):
    project = shop()
    monkeypatch.setattr(logins, "BUSY_SECONDS", 0.2)
    with held(project) as holder:
        plan, build = project.plan({REVENUE: SHOP[REVENUE] + "having true"}), project.dex.build("--quiet")
        query = project.dex.query("select 1")
    assert set(codes(plan)) == {"unchecked"} and not codes(build) and build.exit_code == query.exit_code == 2
    for said in (plan.findings[0].message, build.errors[0], query.errors[0]):
        assert "dev.duckdb is locked by" in said and f"PID {holder.pid}" in said
    assert project.dex.build("--quiet").ok


@pytest.mark.stress
def test_eight_commands_at_once_take_turns_on_one_duckdb_file(shop, monkeypatch):
    project = shop()
    monkeypatch.setattr(logins, "BUSY_SECONDS", 120)
    assert project.dex.build("--quiet").ok
    plan_id = project.plan({"analyses/one.sql": "select 1"}).data["plan_id"]
    project.write({"edits.json": '{"edits": [{"path": "models/two.sql", "content": "select 2 as id"}]}'})
    commands = ["build", "run", "maintain snapshot", "explore profile revenue", "transform lineage revenue"]
    commands += ["transform plan two --edits-file edits.json", f"transform apply {plan_id}", "jobs set-active false"]
    with held(project):
        running = [Forked(project.root, *command.split()) for command in commands]
    for command, process in zip(commands, [each.wait() for each in running], strict=True):
        assert process.code == 0 and not process.answer["findings"], (command, process.answer)
    assert [run["status"] for run in project.dex.runs_list().data["runs"]] == ["succeeded"] * 3
    assert sorted(plan["status"] for plan in project.dex.plans().data["plans"]) == ["applied", "pending"]


@pytest.mark.stress
def test_eight_runs_at_once_are_all_in_the_ledger(postgres):
    project = postgres.project()
    assert project.dex.dbt("parse", "--quiet").ok
    running = [
        Forked(
            project.root,
            "explore",
            "query",
            f"select count(*) from {postgres.raw}.orders",
            "--confirm",
            "--session-ceiling",
            9000,
        )
        for _ in range(8)
    ]
    assert [each.wait().code for each in running] == [0] * 8, [each.answer["errors"] for each in running]
    assert project.read(".dex/spend.json").count('"settled": true') == 8
    assert project.read(".dex/config.yml").count("9000") == 1
