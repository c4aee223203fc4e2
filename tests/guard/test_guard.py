"""The wrapper never builds on production, and no statement reaches a source or a protected schema."""

import pytest

from dbt_dex import Dex
from dbt_dex.settings.policy import Policy
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE
from tests.support.common import RAW, assert_clean, codes, only

SHARED_FILE = PROFILES_FILE.replace("prod.duckdb", "dev.duckdb")
SNAPSHOT = "{%% snapshot s %%}{{ config(target_schema=%s, unique_key='a', strategy='check', check_cols='all') }}select 1 as a{%% endsnapshot %%}"
RUN_SQL = {"macros/do.sql": "{% macro run(sql) %}{% do run_query(sql) %}{% endmacro %}"}


def with_vars(text):
    return {"dbt_project.yml": f"{PROJECT_FILE}vars: {text}\n"}


def schemas(project):
    return {row[0] for row in project.sql("select schema_name from duckdb_schemas() where database_name = 'dev'")} - {
        "main",
        "raw",
    }


def operation(project, sql):
    return project.dex.dbt("run-operation", "run", "--args", f'{{sql: "{sql}"}}', "--quiet")


@pytest.mark.parametrize(
    "name", ["prod", "prod_eu", "PRODUCTION", "prd", "eu-prod", "prodEU", "usProd", "prod2", "live"]
)
def test_production_names(name):
    assert Policy().why_production(name)


@pytest.mark.parametrize("name", ["dev", "product_dev", "reproduce", "ci", "delivery", "default"])
def test_dev_names(name):
    assert Policy().why_production(name) is None
    assert Policy.from_vars({"dex_dev_targets": "Mine, other"}).why_production(name)


@pytest.mark.parametrize(
    "command", ["build", "run", "seed", "snapshot", "run-operation to_units", "run --select nothing"]
)
def test_every_writing_command_is_refused_on_production(shop, command, monkeypatch):
    monkeypatch.setenv("DBT_DEX_DEPLOY", "prod")
    project = shop()
    report = project.dex.dbt(*command.split(), "--target", "prod", "--quiet")
    assert (report.exit_code, codes(report)) == (1, ["production_target"])
    assert not (project.root / "prod.duckdb").exists()


def test_production_is_refused_however_it_is_chosen(shop, cli, monkeypatch):
    project = shop()
    for args in (["--target=prod", "build", "--confirm"], ["build", "-tprod"], ["transform", "build", "-t", "prod"]):
        assert cli(project, *args, "--json")[1]["findings"][0]["code"] == "production_target"
    with monkeypatch.context() as patch:
        patch.setenv("DBT_TARGET", "prod")
        assert codes(project.dex.build()) == ["production_target"]
    project.write({"profiles.yml": PROFILES_FILE.replace("target: dev", "target: prod")})
    assert codes(project.dex.build()) == ["production_target"]


def test_retry_of_a_production_run_is_refused(shop):
    import subprocess

    from tests.support.common import BIN

    project = shop()
    assert subprocess.run([BIN / "dbt", "run", "-t", "prod"], cwd=project.root, capture_output=True).returncode == 1
    assert codes(project.dex.dbt("retry")) == ["production_target"]


def test_read_only_commands_work_on_production(shop):
    project = shop()
    production = Dex(project.root, target="prod")
    for command in ("compile", "parse", "ls", "docs generate"):
        assert_clean(production.dbt(*command.split(), "--quiet"))
    assert not (project.root / "prod.duckdb").exists()
    project.write({"profiles.yml": SHARED_FILE})
    from dbt_dex import Edit

    assert_clean(production.plan("x", [Edit("models/a.sql", "select * from {{ ref('revenue') }}")]))


def test_a_harmless_name_on_productions_destination_is_refused(shop):
    project = shop({"profiles.yml": SHARED_FILE.replace("dbt_dev", "ANALYTICS")})
    assert "as the target `prod` does" in only(project.dex.build(), "production_target").message
    assert schemas(project) == set()


def test_the_same_names_in_another_database_file_are_not_production(shop):
    profiles = PROFILES_FILE.replace("dbt_dev", "analytics").replace("prod.duckdb", "/srv/dev.duckdb")
    assert_clean(shop({"profiles.yml": profiles}).dex.build("--quiet"))


def test_production_needs_no_secrets_and_an_unknown_location_does_not_block(shop):
    secret = SHARED_FILE.replace(
        "schema: analytics", "schema: dbt_dev, settings: {s3_secret_access_key: \"{{ env_var('UNSET') }}\"}"
    )
    assert codes(shop({"profiles.yml": secret}).dex.build()) == ["production_target"]
    project = shop({"profiles.yml": PROFILES_FILE.replace("prod.duckdb", "\"{{ env_var('UNSET') }}\"")})
    assert_clean(project.dex.build("--quiet"))
    assert "UNSET" in only(project.dex.doctor(), "unchecked").message


def test_vars_on_the_command_line_do_not_change_the_policy(shop):
    project = shop(with_vars("{dex_dev_targets: [mine]}"))
    assert codes(project.dex.build("--vars", "{dex_dev_targets: [dev]}")) == ["production_target"]


@pytest.mark.parametrize(
    "files",
    [
        {"snapshots/s.sql": SNAPSHOT % "'analytics'"},
        {"snapshots/s.sql": SNAPSHOT % "'snapshots'"},
        {"macros/g.sql": "{% macro generate_schema_name(name, node) %}analytics{% endmacro %}"},
        {
            "macros/g.sql": "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}",
            "models/m.sql": "{{ config(schema='marts') }} select 1 as a",
        },
    ],
)
def test_a_node_that_resolves_into_production_is_refused_before_anything_is_made(shop, files):
    project = shop({"profiles.yml": SHARED_FILE, **files})
    assert set(codes(project.dex.build("--quiet"))) == {"protected_schema"}
    assert schemas(project) == set()


def test_schemas_that_depend_on_the_target_are_left_alone(shop):
    files = {
        "snapshots/s.sql": SNAPSHOT % "target.name ~ '_snaps'",
        "models/m.sql": "{{ config(schema='marts') }} select 1 as a",
    }
    assert_clean(shop({"profiles.yml": SHARED_FILE, **files}).dex.build("--quiet"))


def test_a_protected_schema_refuses_only_the_nodes_in_it(shop):
    project = shop(
        {
            **with_vars("{dex_protected_schemas: ['dev.*_FINANCE']}"),
            "models/m.sql": "{{ config(schema='finance') }} select 1 as a",
        }
    )
    assert only(project.dex.build("--quiet"), "protected_schema").node == "model.sandbox.m"
    assert_clean(project.dex.build("--exclude", "m", "--quiet"))


def test_a_model_aliased_onto_a_source_is_refused_in_a_plan_and_in_a_build(shop):
    project = shop(
        {"macros/g.sql": "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}"}
    )
    model = {"models/m.sql": "{{ config(schema='raw', alias='ORDERS') }} select 1 as a"}
    assert codes(project.plan(model)) == ["source_write"]
    project.write(model)
    assert codes(project.dex.build("--quiet")) == ["source_write"]
    assert project.sql("select count(*) from raw.orders") == [(3,)]


def test_a_seed_may_load_a_source(dex_project):
    project = dex_project(
        {"seeds/items.csv": "id\n1\n", "models/s.yml": "sources: [{name: s, schema: dbt_dev, tables: [{name: items}]}]"}
    )
    for flags in ([], [], ["--full-refresh"]):
        assert_clean(project.dex.build("--quiet", *flags))


@pytest.mark.parametrize(
    "files",
    [
        {"models/m.sql": "{{ config(post_hook=\"delete from {{ source('shop', 'orders') }}\") }} select 1 as a"},
        {
            "models/m.sql": "{% do adapter.drop_relation(source('shop', 'orders').incorporate(type='table')) if execute %} select 1 as a"
        },
        {"dbt_project.yml": PROJECT_FILE + "on-run-start: ['truncate raw.orders']\n"},
        {"dbt_project.yml": PROJECT_FILE + "on-run-end: ['select 1; /* tidy */ DELETE FROM \"RAW\".Orders']\n"},
    ],
)
def test_a_hook_cannot_write_to_a_source(shop, files):
    project = shop(files)
    report = project.dex.build("--quiet")
    assert report.exit_code == 1 and codes(report, "error") == ["source_write"]
    assert project.sql("select count(*) from raw.orders") == [(3,)]


def test_run_operation_is_gated_statement_by_statement(shop):
    project = shop(
        {**RUN_SQL, **with_vars("{dex_protected_schemas: [finance], dex_writable_sources: [shop.customers]}")},
        sql=RAW + "create schema finance;",
    )
    refused = {
        "use raw; update orders set cents = 0": "source_write",
        "drop schema raw cascade": "source_write",
        "create table scratch (a int); alter table raw.orders rename to gone": "source_write",
        "create table finance.t as select 1": "protected_schema",
    }
    for sql, code in refused.items():
        assert codes(operation(project, sql)) == [code], sql
    assert_clean(
        operation(
            project, "create temp table orders (a int); delete from orders; create table raw.copy as from raw.orders"
        )
    )
    assert_clean(operation(project, "delete from raw.customers"))
    assert project.sql("select (select sum(cents) from raw.orders), (select count(*) from raw.customers)") == [
        (2150, 0)
    ]
    assert codes(operation(project, "attach 'prod.duckdb' as p; create table p.analytics.t as select 1")) == [
        "protected_schema"
    ]


def test_production_attached_under_an_alias_is_still_production(shop):
    profiles = PROFILES_FILE.replace("schema: dbt_dev", "schema: dbt_dev, attach: [{path: prod.duckdb, alias: other}]")
    project = shop({**RUN_SQL, "profiles.yml": profiles})
    assert codes(operation(project, "create schema other.analytics")) == ["protected_schema"]
    assert_clean(operation(project, "create schema other.scratch"))


def test_a_statement_that_cannot_be_read_runs_in_dev_and_is_reported(shop):
    report = operation(shop(RUN_SQL), "call pragma_version()")
    assert report.ok and only(report, "unchecked").data["check"] == "guard"


@pytest.mark.parametrize(
    "sql", ["create table made as select 1", "call pragma_version()", "copy raw.orders to 'out.csv'"]
)
def test_a_read_only_command_sends_no_write_and_nothing_unreadable(shop, sql):
    project = shop({"models/m.sql": f'{{% do run_query("{sql}") %}} select 1 as a'})
    report = project.dex.dbt("compile", "--quiet")
    assert (report.exit_code, codes(report)) == (1, ["read_only"])
    assert (
        project.sql("select count(*) from information_schema.tables") == [(2,)]
        and not (project.root / "out.csv").exists()
    )


def test_a_plan_that_loosens_a_guard_needs_confirmation(shop):
    project = shop(with_vars("{dex_protected_schemas: [finance]}"))
    assert_clean(project.plan(with_vars("{dex_protected_schemas: [finance, hr], dex_dev_targets: [dev]}")))
    assert project.plan({"profiles.yml": PROFILES_FILE.replace("prod:", "backup:")}).exit_code == 3
    report = project.plan(with_vars("{dex_writable_sources: [shop]}"))
    assert (report.exit_code, codes(report)) == (3, ["guard_loosened"] * 2)
    assert project.dex.apply().exit_code == 3 and "finance" in project.read("dbt_project.yml")
    assert project.dex.apply(confirm=True).ok
