"""The cost handshake, the caps and the daily ledger, on a real Postgres."""

import json
import os
import pty
import re
import subprocess
import time

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dbt_dex import DexError
from dbt_dex.base.amounts import parse_amount
from dbt_dex.engine.cost import ledger
from dbt_dex.files.dbt_package import macros
from dbt_dex.testing import PROJECT_FILE
from dbt_dex.yaml.key_edits import append_item, set_key
from tests.support.common import BIN, assert_clean, codes, install_package, only, plain_dbt


def sleepers(count, seconds):
    return {
        f"models/slow_{n}.sql": f"{{{{ config(materialized='table') }}}} select 1 as n from pg_sleep({seconds})"
        for n in range(count)
    }


def test_who_may_spend(postgres, cli):
    project = postgres.project(budget="{}")
    for flags in ([], ["--confirm"], ["--budget", "60"]):
        assert cli(project, "run", *flags, "--json")[1]["status"] == "needs_confirmation"
    assert (
        cli(project, "show", "--inline", "select 1")[0] == 3 and cli(project, "run-operation", "dbt.type_int")[0] == 3
    )
    assert postgres.tables(postgres.dev) == set()
    assert cli(project, "compile")[0] == 0
    project.write({".dex/config.yml": "budget: {ceiling: 1min}"})
    assert cli(project, "transform", "build")[0] == 3 and cli(project, "run", "--budget", "2min")[0] == 3
    assert cli(project, "transform", "build", "--confirm")[0] == 0
    code, output = cli(project, "run")
    assert code == 0 and re.search(r"Spent [\d.]+ s of a budget of 60.0 s; the estimate was", output)


def test_estimating_runs_no_macro_query(postgres):
    model = "{{ config(materialized='table') }} {% do run_query('select pg_sleep(600)') %} select 1 as a"
    report = postgres.project({"models/m.sql": model}, budget="{}").dex.build("--quiet")
    assert report.exit_code == 3 and "1 guessed" in report.cost["estimate_basis"]


@pytest.mark.parametrize("amount", ["0", "-1", "nan", "inf", "", "lots", "5GB", "1e999", True])
def test_a_bad_amount_never_becomes_no_limit(amount):
    with pytest.raises(DexError):
        parse_amount(amount, "seconds", "--budget")
    assert macros().as_limit(amount) is None


def test_a_bad_amount_stops_the_run_wherever_it_is_given(postgres, monkeypatch):
    project = postgres.project()
    assert "--budget must be" in project.dex.dbt("run", "--confirm", "--budget", "0").errors[0]
    assert "budget.ceiling" in postgres.project(budget="{ceiling: -1}").dex.dbt("run").errors[0]
    assert codes(postgres.project(vars="{dex_run_seconds: 0}").dex.dbt("run")) == ["invalid_limit"]
    assert codes(postgres.project(vars="{dex_max_nodes: 1}").dex.dbt("run", "--vars", "dex_max_nodes: 9")) == [
        "too_many_nodes"
    ]
    monkeypatch.setenv("DBT_DEX_SESSION_CEILING", "none")
    assert project.dex.dbt("run").exit_code == 2 and postgres.tables(postgres.dev) == set()


def test_raising_a_cap_in_a_plan_needs_confirmation(postgres):
    project = postgres.project(vars="{dex_run_seconds: 60}")
    assert project.plan({"dbt_project.yml": PROJECT_FILE + "vars: {dex_run_seconds: 61}"}).exit_code == 3
    assert_clean(project.plan({"dbt_project.yml": PROJECT_FILE + "vars: {dex_run_seconds: 59}"}))


@pytest.mark.parametrize(
    ("count", "seconds"),
    [(4, 60), pytest.param(40, 0.7, marks=pytest.mark.not_on_dbt_2("it runs all forty at once"))],
    ids=["long", "many"],
)
def test_four_threads_stop_within_a_tenth_of_the_ceiling(postgres, count, seconds):
    project = postgres.project(sleepers(count, seconds), threads=4, vars="{dex_run_seconds: 8}")
    report = project.dex.dbt("run", "--quiet", "--select", "slow_*")
    assert (report.exit_code, report.data["status"]) == (1, "timeout") and only(report, "budget_spent")
    assert 7.2 <= report.cost["spent"] <= 8.8
    assert postgres.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == [(0,)]
    assert not [name for name in postgres.tables(postgres.dev) if "__dbt" in name]

    result, printed = plain_dbt(install_package(project, root_macro=True), "run", "--select", "slow_*")
    assert not result.success and 7.2 <= float(re.search(r"spent ([\d.]+) s of its ceiling of 8 s", printed)[1]) <= 8.8


def test_a_cap_never_raises_the_administrators_lower_one(postgres):
    postgres.sql(
        f"create role {postgres.dev} login superuser", f"alter role {postgres.dev} set statement_timeout = '1s'"
    )
    project = postgres.project(sleepers(1, 3), user=postgres.dev, vars="{dex_statement_seconds: 30}")
    assert "statement timeout" in only(project.dex.dbt("run", "--quiet", "-s", "slow_0"), "node_failed").message
    assert "statement timeout" in plain_dbt(install_package(project, root_macro=True), "run", "-s", "slow_0")[1]


def start(project, *args):
    return subprocess.Popen(
        [BIN / "dbt-dex", *args, "--json"], cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def test_two_runs_at_once_cannot_together_pass_the_daily_ceiling(postgres):
    project = postgres.project(sleepers(4, 60), threads=2, budget="{ceiling: 6, session_ceiling: 10}")
    postgres.sql(f"create schema {postgres.dev}")
    runs = [start(project, "run", "--target-path", f"t{n}", "--select", f"slow_{n}", f"slow_{n + 2}") for n in range(2)]
    costs = [json.loads(run.communicate(timeout=120)[0])["cost"] for run in runs]
    assert 8.5 < sum(cost["spent"] for cost in costs) <= 10 and max(cost["budget"] for cost in costs) == 6


def test_a_crashed_run_keeps_its_reservation_until_the_day_ends(postgres, monkeypatch):
    project = postgres.project(sleepers(1, 4), budget="{ceiling: 100, session_ceiling: 100}")
    run = start(project, "run", "--select", "slow_0")
    while not postgres.sql(
        f"select 1 from pg_stat_activity where wait_event = 'PgSleep' and query like '%{postgres.dev}%' and pid <> pg_backend_pid()"
    ):
        assert run.poll() is None
        time.sleep(0.05)
    run.kill(), run.communicate()
    assert "left of today's 100 s" in only(project.dex.dbt("run", "-s", "stg_orders"), "over_budget").message
    assert_clean(project.plan({"models/free.sql": "select * from {{ ref('revenue') }}"}))
    monkeypatch.setattr(ledger, "today", lambda: "2999-01-01")
    assert project.dex.dbt("run", "-s", "stg_orders").ok
    project.write({".dex/spend.json": '{"format": 1, "entries": 3}'})
    assert "spend.json is damaged" in project.dex.dbt("run", "-s", "stg_orders").errors[0]


def test_the_daily_ceiling_is_suggested_until_it_is_answered(postgres, monkeypatch):
    project = postgres.project(budget="  # mine")
    assert project.dex.build("--quiet", "--budget", "30").cost["suggested_session_ceiling"] == 300
    assert project.dex.build("--quiet", "--no-session-ceiling").exit_code == 3
    assert "suggested_session_ceiling" not in project.dex.build("--quiet").cost
    assert project.dex.build("--quiet", "--confirm", "--budget", "30", "--session-ceiling", "20").cost["budget"] == 20
    assert project.read(".dex/config.yml") == "budget:   # mine\n  session_ceiling: 20\n"
    for flags in (["--session-ceiling", "21"], ["--no-session-ceiling"]):
        assert "cannot lift" in project.dex.build("--quiet", "--confirm", "--budget", "30", *flags).errors[0]
    monkeypatch.setenv("DBT_DEX_SESSION_CEILING", "0.001")
    assert "The host set" in only(project.dex.build("--quiet", "--confirm", "--budget", "30"), "over_budget").fix


@pytest.mark.parametrize(("typed", "code"), [(b"n\n", 3), (b"45\n1h\n", 0)])
def test_at_a_terminal_it_asks(postgres, typed, code):
    project = postgres.project(budget="{}")
    ours, theirs = pty.openpty()
    os.write(ours, typed)
    assert (
        subprocess.run(
            [BIN / "dbt-dex", "run", "--quiet"],
            cwd=project.root,
            stdin=theirs,
            stderr=theirs,
            stdout=theirs,
            timeout=120,
        ).returncode
        == code
    )
    shown = os.read(ours, 65536).decode()
    os.close(ours), os.close(theirs)
    assert "Allow up to 60.0 s?" in shown and ("of a budget of 45.0 s" in shown) == (code == 0)
    assert yaml.safe_load(project.read(".dex/config.yml")) == {"budget": {"session_ceiling": 3600} if code == 0 else {}}


def test_a_dev_target_that_cannot_be_written_is_refused_for_free_with_the_fix(postgres):
    role = postgres.dev
    postgres.sql(f"create role {role} login")
    project = postgres.project({"models/m.sql": "select 1 as a"}, user=role, budget="{}")
    for _ in ("the schema is missing", "the schema is somebody else's"):
        postgres.sql(only(project.dex.build("--quiet", "-s", "m"), "dev_target_unwritable").data["sql"])
        assert codes(project.dex.build("--quiet", "-s", "m")) == ["cost_unconfirmed"]
        postgres.sql(f"alter schema {role} owner to admin")
    report = postgres.project(dbname="absent", budget="{}").dex.build("--quiet")
    assert only(report, "dev_target_unwritable").data["sql"].startswith('create database "absent"')


def test_a_config_that_disagrees_with_the_profile_is_refused(postgres):
    project = postgres.project()
    project.write({".dex/config.yml": "connector: postgres\npostgres: {dev_schema: elsewhere}\n"})
    message = only(project.dex.build("--quiet"), "config_mismatch").message
    assert "elsewhere" in message and postgres.dev in message
    project.write({".dex/config.yml": f"connector: postgres\npostgres: {{dev_schema: {postgres.dev}}}\n"})
    assert codes(project.dex.build("--quiet")) == ["cost_unconfirmed"]


def test_the_server_refuses_a_write_hidden_in_a_function_while_planning(postgres):
    project = postgres.project()
    postgres.sql(
        f"create function {postgres.raw}.tidy() returns int language sql as 'delete from {postgres.raw}.orders returning 1'"
    )
    for query in (f"select {postgres.raw}.tidy()", f"commit; select {postgres.raw}.tidy(); commit"):
        assert project.plan({"models/m.sql": f"{{% do run_query('{query}') %}} select 1 as a"}).findings
    assert postgres.sql(f"select count(*) from {postgres.raw}.orders") == [(3,)]


def test_an_unreachable_server_is_unchecked_and_the_password_stays_hidden(postgres):
    from tests.support.engines import free_port

    report = postgres.project(port=free_port()).plan({"models/m.sql": "select nope from {{ ref('revenue') }}"})
    assert report.ok and report.data["unchecked"] == ["binding"] and "hunter2" not in json.dumps(report.envelope())


def test_an_adapter_with_no_plugin_still_plans_builds_and_is_guarded(postgres):
    project = postgres.project(
        {"models/hooked.sql": f"{{{{ config(post_hook='truncate {postgres.raw}.orders') }}}} select 1 as a"}
    )
    project.write({".dex/config.yml": "disabled_plugins: [postgres]\nbudget: {ceiling: 60}\n"})
    assert codes(project.plan({"models/m.sql": "select totl from {{ ref('revenue') }}"})) == ["unknown_column"]
    assert codes(project.dex.dbt("build", "--quiet")) == ["source_write"]
    assert project.dex.dbt("build", "--quiet", "--exclude", "hooked").ok and "revenue" in postgres.tables(postgres.dev)


SETTINGS = st.sampled_from(
    [
        "",
        "# c\n",
        "a: 1",
        "a: 1\n\n# end\n",
        "budget:\n",
        "budget: {}\n",
        "budget: {ceiling: 1}  # c\n",
        "budget:\n    ceiling: 1  # c\nz: é\n",
        "{a: 1}",
        "budget:\n  session_ceiling: 5\n",
        "a: |\n  text\n",
        "packages: []\n",
        "packages:\n- local: a\n",
        "packages:\n  - git: a\n    revision: b # c\n\nz: 1\n",
        "packages: [{local: a}]\n",
    ]
)


@given(
    SETTINGS,
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.one_of(st.integers(), st.booleans(), st.text("a: #'\"{é", max_size=8)),
)
def test_settings_are_spliced_and_the_rest_stays(text, ending, bom, value):
    text = "\ufeff" * bom + text.replace("\n", ending)
    before = yaml.safe_load(text) or {}
    keyed, listed = (
        set_key(text, "f", ("budget", "session_ceiling"), value),
        append_item(text, "f", "packages", {"local": value}),
    )
    assert yaml.safe_load(keyed) == before | {"budget": (before.get("budget") or {}) | {"session_ceiling": value}}
    assert yaml.safe_load(listed) == before | {"packages": [*before.get("packages", []), {"local": value}]}
    for result in (keyed, listed):
        assert result.count("# c") == text.count("# c") and result.startswith("\ufeff") == bom
        assert "\r" not in text or result.count("\r\n") == result.count("\n")


def test_ctrl_c_at_the_question_cancels_without_a_traceback(postgres, capsys):
    from dbt_dex.base.scope import Scope, Spend
    from dbt_dex.runs import passthrough as run

    def interrupted(question):
        raise KeyboardInterrupt

    root = str(postgres.project(budget="{}").root)
    report = run.dbt(Scope(root, root, spend=Spend(ask=interrupted)), ["run"])
    assert report.exit_code == 2 and report.data["status"] == "canceled" and not postgres.tables(postgres.dev)
    assert "Traceback" not in "".join(capsys.readouterr())
