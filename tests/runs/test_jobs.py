"""Jobs: the config, what is fresh, what is due, and the exported schedules."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from dbt_dex.base.errors import DexError
from dbt_dex.runs import exporting
from dbt_dex.runs.history import holding
from dbt_dex.runs.schedules import last_time, next_time
from dbt_dex.settings.config import Job
from dbt_dex.testing import PROFILES_FILE
from tests.support.common import BIN, codes, install_package

# Schedules that cannot come round while a test runs.
LONG_AGO = f"0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"
CONFIG = f"jobs:\n  report: {{schedule: {LONG_AGO}}}\n"
REPORT = {
    ".dex/config.yml": CONFIG,
    "models/my base/base.sql": "{{ config(materialized='table') }} select * from {{ ref('stg_orders') }}",
    "models/my base/base/bystander.sql": "select 1 as a",
    "models/inlined.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('base') }}",
    "models/report.sql": "{{ config(materialized='table', tags='report') }} select count(*) as n from {{ ref('inlined') }}",
}


def built(report):
    assert report.ok, (report.findings, report.errors)
    return [node["node"].split(".")[2] for node in report.data["nodes"] if node["node"].startswith("model.")]


def to_build(project):
    return {
        model["name"]: model["reason"] for model in project.dex.jobs_models("report").data["models"] if model["build"]
    }


def backdate(project, pattern):
    """Moves the times in a stored file back by two years."""
    (path,) = (project.root / ".dex").glob(pattern)
    path.write_text(re.sub(r'"(\d{4})-\d\d-\d\dT', lambda found: f'"{int(found[1]) - 2}-01-01T', path.read_text()))


def test_a_job_builds_its_models_after_the_dependencies_that_are_not_fresh(shop, cli):
    project, everything = shop(REPORT), ["stg_orders", "base", "report"]
    assert list(to_build(project)) == everything
    assert built(project.dex.jobs_run("report")) == everything
    code, output = cli(project, "jobs", "run", "report")
    assert code == 0 and "Skipped as fresh: stg_orders, base" in output and "(1 success)" in output
    assert built(project.dex.jobs_run("report", force_refresh=True)) == everything
    assert len(project.dex.runs_list(job="report").data["runs"]) == 3
    assert re.search(r"report .* succeeded", cli(project, "jobs", "list")[1])

    backdate(project, "cache/built-*.json")
    assert "last due" in to_build(project)["stg_orders"]
    assert project.dex.build("-s", "+base").ok and list(to_build(project)) == ["report"]
    project.sql("drop table dbt_dev.base")
    assert to_build(project) == {"base": "missing from the warehouse", "report": "tagged report"}
    assert project.dex.build("-s", "base", "--empty").ok and "base" in to_build(project)


def test_a_dependency_on_a_schedule_of_its_own_is_fresh_until_its_code_changes_or_a_test_fails(shop):
    own = {"models/my base/base.sql": REPORT["models/my base/base.sql"].replace("'table'", "'table', tags='slow'")}
    config = f"jobs: {{report: {{schedule: '* * * * *'}}, slow: {{schedule: {LONG_AGO}}}}}"
    project = shop(REPORT | own | {".dex/config.yml": config})
    assert project.dex.build("-s", "+base").ok and project.dex.build("-s", "stg_orders").ok
    assert list(to_build(project)) == ["report"]
    project.write({"models/stg_orders.sql": project.read("models/stg_orders.sql") + "where id < 3"})
    assert project.dex.build("-s", "stg_orders").ok and "changed" in to_build(project)["base"]
    project.write({"tests/fails.sql": "select * from {{ ref('base') }}"})
    assert codes(project.dex.jobs_run("report"), "error") == ["test_failed"]
    assert "no good build" in to_build(project)["base"]


def test_due_jobs_run_once_and_not_while_off_or_running(shop, cli):
    broken = {"models/broken.sql": "{{ config(tags='broken') }} select nope"}
    quiet = "".join(f"  {name}: {{active: false}}\n" for name in ("hourly", "daily", "weekly"))
    config = f"# ours\njobs:\n  broken: {{schedule: {LONG_AGO}}}\n  report: {{schedule: {LONG_AGO}}}\n{quiet}"
    project = shop(REPORT | broken | {".dex/config.yml": config})
    assert cli(project, "jobs", "set-active", "false")[0] == 0 and project.read(".dex/config.yml").startswith(config)
    assert cli(project, "jobs", "run", "--due") == (0, "")
    assert not any(job["active"] for job in project.dex.jobs_list().data["jobs"])
    assert "hourly" in project.dex.jobs_set_active(True).warnings[0]
    with holding(project.root / ".dex/job-report.lock"):
        assert codes(project.dex.jobs_run("report")) == ["job_running"]
        assert cli(project, "jobs", "run", "report", "--due") == (0, "")
    first = project.dex.jobs_run(due=True)
    outcomes = [(run["job"], run["status"]) for run in first.data["jobs"]]
    assert first.exit_code == 1 and outcomes == [("broken", "failed"), ("report", "succeeded")]
    assert cli(project, "jobs", "run", "--due") == (0, "")
    assert [run["trigger"] for run in project.dex.runs_list().data["runs"]] == ["schedule"] * 2
    backdate(project, "jobs.json")
    assert len(project.dex.jobs_run("report", due=True).data["jobs"]) == 1


def test_a_job_waits_for_its_turn_and_can_be_cancelled_there(dex_project):
    project = dex_project({".dex/config.yml": CONFIG})
    with holding(project.root / ".dex/jobs-turn.lock"), ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.dex.jobs_run, "report")
        while not (runs := project.dex.runs_list(status="running").data["runs"]):
            assert not waiting.done()
            time.sleep(0.05)
        assert project.dex.runs_cancel(runs[0]["run_id"]).data["status"] == "canceled"
        assert waiting.result().errors == ["Canceled."]


def test_a_job_keeps_to_the_guard_and_the_budget(postgres):
    project = postgres.project({"models/tagged.sql": "{{ config(tags='daily') }} select 1 as a"}, budget="{}")
    assert project.dex.jobs_run("daily").exit_code == 3
    project.write({".dex/config.yml": "budget: {ceiling: 60}"})
    run_id = project.dex.jobs_run("daily", detach=True).data["run_id"]
    shown = project.dex.runs_show(run_id, wait=True)
    assert shown.ok and shown.data["job"] == "daily" and postgres.tables(postgres.dev) == {"tagged"}
    project.write({".dex/config.yml": "budget: {ceiling: 60}\ndbt_target: prod"})
    assert codes(project.dex.jobs_run("daily")) == ["production_target"] and not postgres.tables(postgres.prod)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("jobs: {a: {schedule: 61 * * * *}}", "bad minute"),
        ("jobs: {a: {schedule: 0 0 0 * * *}}", "five cron fields"),
        ("jobs: {a: {schedule: 0 0 31 2 *}}", "bad day-of-month"),
        ("jobs: {a: {tags: [x]}}", "jobs.a.schedule"),
        ("jobs: {daily: {timezone: Mars/Base}}", "time zone"),
        ("jobs: {daily: {tags: ['a, b']}}", "dbt tags"),
        ("jobs: {daily: {tag: a}}", "Did you mean `tags`"),
        ("jobs: {../a: {schedule: daily}}", "a job's name"),
        ("jobs: [{name: a}]", "under its name"),
        ("keep_runs: 0", "keep_runs"),
    ],
)
def test_a_bad_job_is_named(dex_project, config, expected):
    assert expected in dex_project({".dex/config.yml": config}).dex.jobs_list().errors[0]


def test_built_in_jobs_can_be_adjusted(dex_project):
    config = (
        "jobs:\n  weekly:\n  daily: {schedule: 0 5 * * *, timezone: Asia/Tokyo}\n  own: {schedule: '@hourly', tags: x}"
    )
    project = dex_project({".dex/config.yml": config})
    jobs = {job["name"]: job for job in project.dex.jobs_list().data["jobs"]}
    assert list(jobs) == ["hourly", "daily", "weekly", "monthly", "own"]
    assert jobs["daily"]["tags"] == ["daily"] and jobs["daily"]["next_run"].endswith("T20:00:00+00:00")
    assert (jobs["own"]["schedule"], jobs["own"]["tags"]) == ("0 * * * *", ["x"])
    assert "Did you mean `daily`" in project.dex.jobs_run("dayly").errors[0]


@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
@pytest.mark.parametrize(("schedule", "times"), [("30 2 * * *", 2), ("0 * * * *", 48)])
def test_no_time_is_lost_or_served_twice_when_the_clocks_change(day, schedule, times):
    job = Job(schedule=schedule, tags=["a"], timezone="Europe/Amsterdam")
    ticks = [datetime.fromisoformat(f"{day}T12:00Z") + timedelta(minutes=10 * n) for n in range(289)]
    served = [last_time(job, now) for now in ticks]
    assert served == sorted(served) and len(set(served)) - 1 == times
    assert all(last <= now < next_time(job, now) for last, now in zip(served, ticks, strict=True))


def cron_command(line):
    """What cron hands to the shell."""
    command = line.split(None, 5)[5]
    assert not re.search(r"(?<!\\)%", command) and "\\\\" not in command
    return command.replace("\\%", "%")


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*"a %\\'\"$`;#{}é", "${{", ": "]), min_size=1).map("".join))
def test_text_stays_text_in_exported_schedules(text):
    jobs, launch = {"a": Job(schedule="daily", tags=["a"])}, exporting.Launch(".", "say", [text], None)
    step = yaml.safe_load(exporting.github(jobs, launch, [], []))["jobs"]["job-a"]["steps"][-1]["run"]
    assert "${{" not in step
    for command in (cron_command(exporting.crontab(jobs, launch).splitlines()[-1]), step):
        said = subprocess.run(["sh", "-c", f'say() {{ printf %s "$5"; }}\n{command}'], capture_output=True, text=True)
        assert said.stdout == text


def test_schedules_are_exported_in_the_syntax_that_the_scheduler_has():
    def workflow(*schedules):
        jobs = {f"j{at}": Job(schedule=cron, tags=["a"], timezone=zone) for at, (cron, zone) in enumerate(schedules)}
        return yaml.safe_load(exporting.github(jobs, exporting.Launch(".", "dbt", [], "prod"), [], []))

    assert workflow(("5/20 1 * jul 6-7", "Asia/Tokyo"))["on"]["schedule"] == [
        {"cron": "5,25,45 1 * JUL 0,6", "timezone": "Asia/Tokyo"}
    ]
    for schedules in ([("* * * * *", None)], [("0 0 L * *", None)], [("daily", None), ("daily", "Asia/Tokyo")]):
        with pytest.raises(DexError):
            workflow(*schedules)
    zoned = {"a": Job(schedule="daily", tags=["a"], timezone="Asia/Tokyo"), "b": Job(schedule="weekly", tags=["b"])}
    assert "\n* * * * * cd . && dbt-dex jobs run a --due" in exporting.crontab(
        zoned, exporting.Launch(".", "dbt-dex", [], None)
    )
    deployed = exporting.crontab(zoned, exporting.Launch(".", "dbt", [], "prod"))
    assert deployed.index("tag:b") < deployed.index("CRON_TZ=Asia/Tokyo") < deployed.index("tag:a")


def test_an_exported_production_line_deploys_with_plain_dbt(shop, cli):
    project = install_package(
        shop({"models/up.sql": "select 1 as a", "models/t.sql": "{{ config(tags='daily') }} from {{ ref('up') }}"})
    )
    assert f"{BIN}/dbt-dex jobs run daily --due --target dev" in cli(project, "jobs", "export")[1]
    code, output = cli(project, "jobs", "export", "--target", "prod")
    (line,) = [line for line in output.splitlines() if not line.startswith("#")]
    assert code == 0 and line.startswith("0 0 * * * ") and "dbt-dex " not in line
    subprocess.run(["sh", "-c", cron_command(line)], check=True, capture_output=True)
    assert project.sql("attach '" + str(project.root / "prod.duckdb") + "'; from prod.analytics.t") == [(1,)]

    project.write({"profiles.yml": PROFILES_FILE.replace("prod.duckdb", json.dumps("{{ env_var('PROD_PATH') }}"))})
    code, output = cli(project, "jobs", "export", "--target", "prod", "--format", "github")
    step = yaml.safe_load(output)["jobs"]["job-daily"]["steps"][-1]
    assert step["env"] == {"PROD_PATH": "${{ secrets.PROD_PATH }}"}
    assert "DBT_DEX_DEPLOY=prod" in step["run"] and "dbt build --select +tag:daily --target prod" in step["run"]
    project.dex.jobs_set_active(False)
    assert "is off" in cli(project, "jobs", "export", "--target", "prod")[1]
