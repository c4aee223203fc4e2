"""Inputs that production or dev has, and that are still not the branch's."""

import json

import pytest

from tests.runs.test_changed import TABLE, changed, deployed, edit, planned, reused
from tests.support.branches import branch, classes, commit, start
from tests.support.common import git, plain_dbt

on_duckdb = pytest.mark.parametrize("engine", ["duckdb"], indirect=True)
CHAIN = {
    "models/a.sql": f"{TABLE}select {{{{ var('first', 1) }}}} + 0 as x",
    "models/b.sql": f"{TABLE}select x from {{{{ ref('a') }}}}",
    "models/c.sql": f"{TABLE}select x * 1 as x from {{{{ ref('b') }}}}",
}


def held(engine, name):
    return engine.sql(f"select * from {engine.dev}.{name}")


@on_duckdb
def test_production_does_not_serve_what_it_made_from_other_code(engine):
    project = deployed(engine, CHAIN)
    edit(project, "c", "* 1", "* 10")
    assert planned(changed(project)) == {"c"}
    assert planned(changed(project, "--vars", "{first: 5}")) == {"a", "b", "c"} and held(engine, "c") == [(50,)]

    git(project.root, "restore", ".")
    branch(project, {"models/a.sql": CHAIN["models/a.sql"].replace("+ 0", "+ 1")})
    git(project.root, "switch", "-c", "stacked")
    edit(project, "c", "* 1", "* 10")
    assert changed(commit(project), "--base", "feature") and held(engine, "c") == [(20,)]
    assert "from 2 to 20" in json.dumps(project.dex.ci("feature").data["models"])

    git(project.root, "switch", "-c", "old", "main")
    git(project.root, "branch", "-f", "main", "feature")
    engine.sql(f"update {engine.prod}.b set x = 2")
    edit(project, "c", "* 1", "* 10")
    assert "other code" in str(changed(project).data["plan"]) and held(engine, "c") == [(10,)]


@pytest.mark.not_on_dbt_2("the preview has no unit tests on Postgres")
def test_nothing_is_reused_below_what_is_built(postgres):
    snapshot = (
        "{% snapshot kept %}{{ config(unique_key='k', strategy='check', check_cols='all') }}"
        " select 1 as k, x from {{ ref('a') }} {% endsnapshot %}"
    )
    files = {
        "snapshots/kept.sql": snapshot,
        "models/latest.sql": f"{TABLE}select x * 1 as x from {{{{ ref('kept') }}}} where dbt_valid_to is null",
        "models/viewed.sql": "select x from {{ ref('c') }}",
    }
    project = deployed(postgres, CHAIN | files)
    edit(project, "latest", "* 1", "* 10")
    edit(project, "c", "* 1", "* 10")
    given = {"name": "u", "model": "c", "given": [{"input": "ref('b')", "rows": []}], "expect": {"rows": []}}
    project.write({"models/u.yml": json.dumps({"unit_tests": [given]})})
    changed(project)
    assert reused(changed(project), "dev") == {"latest"} and held(postgres, "viewed") == [(10,)]
    edit(project, "a", "+ 0", "+ 1")
    assert not changed(project).warnings and held(postgres, "latest") == [(20,)]
    assert "earlier builds left in dev: `kept`" in changed(project).warnings[-1]


@on_duckdb
def test_what_hooks_and_local_packages_reach_is_built(engine, cli):
    files = {
        "packages.yml": "packages: [{local: kit}]",
        "kit/dbt_project.yml": "name: kit",
        "kit/macros/rate.sql": "{% macro rate() %}2{% endmacro %}",
        "macros/fill.sql": "{% macro fill() %}update {{ this }} set y = (from {{ ref('a') }}){% endmacro %}",
        "models/filled.sql": "{{ config(materialized='table', post_hook='{{ fill() }}') }}"
        " select count(*) as y from {{ ref('a') }}",
        "models/rated.sql": f"{TABLE}select {{{{ kit.rate() }}}} as r",
        "models/taxed.sql": f"{TABLE}select main.tax(10) as t",
    }
    project = engine.project(CHAIN | files)
    settings = project.read("dbt_project.yml") + "\non-run-start: create or replace macro tax(x) as x * 2"
    project.write({"dbt_project.yml": settings})
    assert project.dex.deps().ok and plain_dbt(project, "build", "--target", "prod")[0].success
    start(project).write({"kit/macros/rate.sql": "{% macro rate() %}3{% endmacro %}"})
    assert cli(project, "review", "--verify", "--json")[1]["data"]["altered"] == ["model.sandbox.rated"]
    assert planned(changed(project)) == {"rated"}
    project.write({"dbt_project.yml": settings.replace("x * 2", "x * 3")})
    edit(project, "a", "+ 0", "+ 6")
    assert planned(changed(project)) == {"rated", "taxed", "a", "b", "c", "filled"}
    assert (held(engine, "taxed"), held(engine, "filled")) == ([(30,)], [(7,)])
    git(project.root, "switch", "-c", "feature")
    assert "taxed" in classes(commit(project).dex.ci("main"))


@on_duckdb
def test_same_rows_are_not_remembered_of_a_base_that_reads_other_tables(engine):
    project = deployed(engine, CHAIN | {"models/twin.sql": f"{TABLE}select 1 as x"})
    edit(project, "b", "'a'", "'twin'")
    assert planned(changed(project)) == {"b"}
    engine.sql(*(f"update {engine.prod}.{name} set x = 9" for name in "abc"))
    assert planned(changed(project)) == {"c"}


@on_duckdb
def test_dev_tables_that_may_be_another_branchs_are_named(engine):
    project = deployed(engine, CHAIN | {"models/viewed.sql": "select x from {{ ref('c') }}"})
    assert "go on reading there: `viewed`" in project.dex.dbt("build", "-s", "viewed", "--quiet").warnings[0]
    edit(project, "c", "* 1", "* 10")
    changed(project)
    assert project.dex.query("select x from c").data["inputs"]["dev_of_unknown_age"] == []
    edit(project, "c", "* 10", "* 5")
    assert "`c`, `viewed` from dev, of unknown age" in project.dex.query("select x from c").warnings[0]


@on_duckdb
def test_rows_are_compared_after_a_macro_has_begun_a_transaction(engine, cli):
    asking = "{% call statement('n', fetch_result=true) %}select 1{% endcall %}"
    project = deployed(engine, CHAIN | {"models/b.sql": asking + CHAIN["models/b.sql"]})
    edit(project, "a", "+ 0", "+ 1")
    assert len(cli(project, "review", "--json")[1]["data"]["altered"]) == 3
