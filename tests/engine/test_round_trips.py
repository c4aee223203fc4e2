"""Logins and statements, counted in a Postgres server's own log. docs/warehouses.md gives these numbers."""

import re
from pathlib import Path

import pytest

from dbt_dex import Dex, Edit
from dbt_dex.engine.warehouse import logins
from tests.support.common import assert_clean, git, plain_dbt
from tests.support.engines import FILES

STAGING = "models/stg_orders.sql"
CHAINS = {
    f"models/m{n}.sql": f"select order_id, customer_id, cents from {{{{ ref('{f'm{n - 1}' if n % 3 else 'stg_orders'}') }}}}"
    for n in range(18)
}
TESTS = "models: [{name: revenue, columns: [{name: customer_id, data_tests: [unique]}]}]"


@pytest.fixture
def counting(postgres, monkeypatch):
    """Runs a command, and returns how often it logged in and how many messages it sent."""
    log = Path(postgres.sql("show data_directory")[0][0]).parent / "log"
    # Explore would also list what earlier tests left on this server.
    for (schema,) in postgres.sql(
        "select nspname from pg_namespace where nspname !~ '^(pg_|information_schema|public)'"
    ):
        postgres.sql(f'drop schema "{schema}" cascade', "select 1")
    monkeypatch.setenv("PGOPTIONS", "-c log_statement=all")

    def count(command):
        start = log.stat().st_size
        result = command()
        assert result.ok if hasattr(result, "ok") else result[0].success, result
        written = log.read_bytes()[start:].decode()
        return len(re.findall("LOG:  connection authorized", written)), len(re.findall("LOG:  statement:", written))

    return count


def test_the_logins_and_statements_of_each_command(postgres, counting):
    project = postgres.project({**CHAINS, "models/t.yml": TESTS, ".gitignore": "target\nlogs\n"})
    dex = Dex(project.root, profiles_dir=project.root, budget=600)
    measuring = Dex(project.root, profiles_dir=project.root, budget=600, measure=True)
    assert plain_dbt(project, "run")[0].success and dex.snapshot().ok
    for args in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "start"]):
        git(project.root, *args)
    edited = FILES[STAGING].replace("    status,", "    status,\n    id + 1 as next_id,")
    counts = {
        "dbt build -s revenue": counting(lambda: plain_dbt(project, "build", "-s", "revenue")),
        "build -s revenue": counting(lambda: project.dex.dbt("build", "-s", "revenue", "--quiet")),
        "transform plan": counting(lambda: project.dex.plan("x", [Edit(STAGING, edited)])),
        "maintain verify": counting(measuring.verify),
        "maintain check": counting(dex.check),
        "explore map": counting(measuring.map),
        "explore profile shop.orders": counting(lambda: measuring.profile("shop.orders")),
    }
    project.write({STAGING: edited})
    counts["review"] = counting(lambda: project.dex.review(base="main"))
    counts["diff stg_orders"] = counting(lambda: measuring.diff("stg_orders", base="main"))
    print(counts)
    page = (Path(__file__).parents[2] / "docs/warehouses.md").read_text()
    documented = {name: (int(a), int(b)) for name, a, b in re.findall(r"\| `(.+?)` \|.*?\| (\d+) \| (\d+) \|\n", page)}
    assert counts.keys() == documented.keys()
    for name, (logged_in, sent) in counts.items():
        # Plain dbt's own statements differ a little between versions of its adapter.
        assert logged_in == documented[name][0] and 0 < sent <= documented[name][1] + 3 * ("build" in name), name
    assert counts["build -s revenue"][0] <= counts["dbt build -s revenue"][0]


def test_no_login_outlives_its_command(postgres, monkeypatch):
    import psycopg2

    project, made, connect = postgres.project(), [], psycopg2.connect
    monkeypatch.setattr(psycopg2, "connect", lambda **given: made.append(connect(**given)) or made[-1])
    for command in (lambda: project.dex.dbt("run", "--quiet"), lambda: project.plan({"models/a.sql": "select 1 as a"})):
        assert command().ok and made and all(handle.closed for handle in made)


def test_a_login_that_has_waited_too_long_is_not_used_again(postgres, counting, monkeypatch):
    project = postgres.project()

    def build():
        return project.dex.dbt("run", "-s", "stg_orders", "--quiet")

    build()
    usual = counting(build)[0]
    monkeypatch.setattr(logins, "_MOST_IDLE_SECONDS", -1)
    assert counting(build)[0] > usual


def test_the_profiles_role_holds_for_reading_and_for_checks_around_a_build(postgres):
    role = f"{postgres.dev}_role"
    model = "{% if execute and run_query('select current_user')[0][0] == 'admin' %}{{ exceptions.raise_compiler_error('no role') }}{% endif %} select 1 as a"
    project = postgres.project({"models/who.sql": model}, role=role)
    postgres.sql(f"create role {role}")
    assert_clean(project.dex.dbt("compile", "-s", "who", "--quiet"))
    report = project.dex.dbt("run", "-s", "who", "--quiet")
    assert [finding.data["sql"] for finding in report.findings] == [
        f'create schema "{postgres.dev}" authorization "{role}";'
    ]


def test_the_server_refuses_a_write_that_the_gate_cannot_see(postgres):
    project = postgres.project()
    postgres.sql(
        f"create function {postgres.raw}.wipe() returns int as 'delete from {postgres.raw}.orders; select 1' language sql"
    )
    project.write({"models/w.sql": f"{{% do run_query('select {postgres.raw}.wipe()') %}} select 1 as a"})
    report = project.dex.dbt("compile", "-s", "w", "--quiet")
    assert "read-only transaction" in str(report.errors + report.findings)
    assert postgres.sql(f"select count(*) from {postgres.raw}.orders") == [(3,)]


@pytest.mark.parametrize(("autocommit", "rows"), [(False, []), (True, [(1,), (2,)])])
def test_a_node_is_stopped_half_way_only_if_that_undoes_it(postgres, autocommit, rows):
    hooks = ["insert into {{ this.schema }}.log values (1)", "select pg_sleep(0.7)", "select pg_sleep(0.7)"]
    hooks.append("insert into {{ this.schema }}.log values (2)")
    model = f"{{{{ config(pre_hook={hooks}) }}}} select 1 as a"
    project = postgres.project({"models/m.sql": model}, budget="{ceiling: 1.3}", autocommit=autocommit)
    postgres.sql(f"create schema {postgres.dev}", f"create table {postgres.dev}.log (step int)")
    assert project.dex.dbt("run", "-s", "m", "--quiet", "--no-verify").ok == autocommit
    assert postgres.sql(f"select step from {postgres.dev}.log order by step") == rows
