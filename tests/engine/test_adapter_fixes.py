"""What differs between warehouses in ways that the conformance suite does not reach."""

from types import SimpleNamespace

import pytest

from dbt_dex import Relation
from dbt_dex_plugins.warehouses.bigquery import BigQuery
from dbt_dex_plugins.warehouses.postgres import _COMMON_TYPES
from dbt_dex_plugins.warehouses.redshift import Redshift
from tests.support.common import codes


def test_user_in_a_search_path_is_the_roles_own_schema(postgres):
    hooked = {"models/m.sql": "{{ config(pre_hook='delete from orders') }} select 1 as a"}
    project = postgres.project(hooked, search_path="$user", role=postgres.raw)
    postgres.sql(f"create role {postgres.raw} superuser", f"create role {postgres.dev} superuser")
    assert "source_write" in codes(project.dex.dbt("run", "-s", "m", "--quiet"))
    postgres.sql(f"create table {postgres.dev}.orders as select 1 as a")
    assert postgres.project(hooked, search_path="$user", role=postgres.dev).dex.dbt("run", "-s", "m", "--quiet").ok
    counts = [postgres.sql(f"select count(*) from {schema}.orders") for schema in (postgres.raw, postgres.dev)]
    assert counts == [[(3,)], [(0,)]]


def test_the_type_names_that_are_not_asked_for_are_the_servers(postgres):
    asked = f"select oid::int, format_type(oid, -1) from pg_type where oid in {tuple(_COMMON_TYPES)}"
    assert dict(postgres.sql(asked)) == _COMMON_TYPES


def test_a_statement_that_must_go_alone_is_still_capped(postgres):
    hooks = [{"sql": sql, "transaction": False} for sql in ("vacuum {{ this }}", "select pg_sleep(600)")]
    files = {"models/m.sql": f"{{{{ config(materialized='table', post_hook={hooks}) }}}} select 1 as a"}
    report = postgres.project(files, vars="{dex_statement_seconds: 1}").dex.dbt("run", "-s", "m", "--quiet")
    assert "statement_cap" in codes(report) and "statement timeout" in str(report.envelope())


def test_redshift_judges_privileges_only_in_the_database_that_it_is_connected_to(postgres):
    """Redshift's queries for this are Postgres's, so a Postgres role without rights answers them."""
    postgres.sql(f"create role {postgres.dev}")
    database = SimpleNamespace(
        profile={"database": "postgres"},
        rows=lambda sql: postgres.sql(f"set role {postgres.dev}", sql),
        quote='"{}"'.format,
        literal="'{}'".format,
    )
    assert "may not create it" in Redshift().why_unwritable(database, Relation("postgres", "absent"))[0]
    assert Redshift().why_unwritable(database, Relation("other", "absent")) is None


@pytest.mark.parametrize(
    ("warehouse", "kind", "expected"),
    [
        (BigQuery, "BYTES", "to_json_string(x)"),
        (BigQuery, "GEOGRAPHY", "to_json_string(x)"),
        (BigQuery, "INT64", "cast(x as string)"),
        (Redshift, "varbyte", "to_hex(x)"),
        (Redshift, "GEOMETRY", "st_astext(x)"),
        (Redshift, "geography", "st_astext(x)"),
        (Redshift, "integer", "cast(x as varchar(65535))"),
    ],
)
def test_bytes_and_shapes_become_text_without_a_cast(warehouse, kind, expected):
    assert warehouse().as_text("x", kind) == expected
