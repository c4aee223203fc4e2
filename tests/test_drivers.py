"""BigQuery, Databricks and Redshift: the real dbt adapter over a scripted driver. Nothing here opens a socket."""

import json
import re
import socket
from unittest.mock import MagicMock

import pytest
from conftest import assert_clean, codes, install_package, only, plain_dbt

from dbt_dex.testing import PROJECT_FILE

GB = 10**9
FILES = {
    "models/sources.yml": "sources: [{name: shop, schema: raw, tables: [{name: orders}]}]",
    "models/a.sql": "{{ config(materialized='table') }} select id from {{ source('shop', 'orders') }}",
    "models/b.sql": "{{ config(materialized='table') }} select id from {{ source('shop', 'orders') }}",
}
DELETING = {
    "models/a.sql": "{{ config(pre_hook=\"delete from {{ source('shop', 'orders') }} where true\") }} select 1 as id"
}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("a driver tried to reach the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


def project_on(dex_project, target, files=None, vars="{}"):
    outputs = {"dev": {**target, "schema": "dbt_dev", "threads": 1}, "prod": {**target, "schema": "analytics"}}
    profiles = json.dumps({"sandbox": {"target": "dev", "outputs": outputs}})
    return dex_project(
        {**FILES, "profiles.yml": profiles, "dbt_project.yml": f"{PROJECT_FILE}vars: {vars}\n", **(files or {})}
    )


@pytest.fixture
def bigquery(dex_project, monkeypatch):
    connections = pytest.importorskip("dbt.adapters.bigquery.connections", reason="runs in `make test-engines`")
    from google.api_core.exceptions import BadRequest, NotFound
    from google.cloud.bigquery import SchemaField

    jobs = []

    def query(query, job_config, **_):
        if line := next((n for n, text in enumerate(query.split("\n"), 1) if "idd" in text), None):
            raise BadRequest(
                "",
                errors=[
                    {"reason": "invalidQuery", "message": f"Unrecognized name: idd; Did you mean id? at [{line}:8]"}
                ],
            )
        size = 2 * GB if "`orders`" in query and "limit 0" not in query else 0
        if not job_config.dry_run:
            jobs.append((query, job_config.maximum_bytes_billed))
        job = MagicMock(
            total_bytes_processed=size, total_bytes_billed=0 if job_config.dry_run else size, referenced_tables=[1]
        )
        job.configure_mock(
            statement_type="SCRIPT",
            location="US",
            project="p",
            job_id="j",
            slot_millis=1,
            schema=[SchemaField("id", "INT64")],
        )
        return job

    client = MagicMock(query=query, list_tables=lambda *_, **__: [], list_datasets=lambda *_, **__: [])
    client.get_table.side_effect = client.get_routine.side_effect = NotFound("no table")
    monkeypatch.setattr(connections, "create_bigquery_client", lambda _: client)

    def create(files=None, vars="{}", **profile):
        return project_on(
            dex_project,
            {"type": "bigquery", "method": "oauth-secrets", "token": "t0k3n", "project": "my-project", **profile},
            files,
            vars,
        )

    create.jobs, create.client = jobs, client
    return create


def test_bigquery_is_priced_by_dry_run_and_capped_at_what_is_left(bigquery):
    project = bigquery()
    report = project.dex.build("--quiet")
    assert (report.exit_code, report.cost["unit"], report.cost["estimate"], report.cost["estimate_quality"]) == (
        3,
        "bytes",
        4 * GB,
        "good",
    )
    assert codes(project.dex.build("--quiet", "--confirm", "--budget", "3GB")) == ["over_budget"]
    assert bigquery.jobs == []
    report = project.dex.build("--quiet", "--confirm", "--budget", "5GB")
    assert_clean(report)
    assert report.cost["spent"] == 4 * GB and report.warnings == []
    assert [cap for sql, cap in bigquery.jobs if "`orders`" in sql] == [5 * GB, 3 * GB]


def test_bigquery_stops_at_a_cost_that_no_estimate_saw_and_keeps_the_profiles_cap(bigquery):
    hook = {"models/a.sql": "{{ config(pre_hook=\"select * from {{ source('shop', 'orders') }}\") }} select 1 as id"}
    report = bigquery(hook, maximum_bytes_billed=2_500_000_000).dex.build("--quiet", "--confirm", "--budget", "3GB")
    assert only(report, "budget_spent") and report.cost["spent"] == 2 * GB
    assert [cap for sql, cap in bigquery.jobs if "`orders`" in sql] == [2_500_000_000]
    assert only(
        bigquery(hook, vars="{dex_statement_bytes: 1000}").dex.build(
            "--quiet", "-s", "a", "--confirm", "--budget", "9GB"
        ),
        "statement_cap",
    )


def test_bigquery_plans_for_free_and_guards_its_api_calls(bigquery):
    assert only(bigquery().plan({"models/c.sql": "select\n  idd\nfrom {{ ref('a') }}"}), "unknown_column").line == 2
    assert all("select 1" in sql for sql, _ in bigquery.jobs)
    dropping = {"models/a.sql": "{% do adapter.drop_relation(source('shop', 'orders')) if execute %} select 1 as id"}
    for files in (DELETING, dropping):
        assert codes(bigquery(files).dex.build("--quiet", "--confirm", "--budget", "9GB")) == ["source_write"]
    assert not bigquery.client.delete_table.called and not [sql for sql, _ in bigquery.jobs if "delete" in sql]


def test_bigquery_caps_under_plain_dbt(bigquery):
    caps = f"{{dex_run_bytes: {3 * GB}}}"
    assert (
        f"maximum_bytes_billed: {3 * GB}" in plain_dbt(install_package(bigquery(vars=caps), root_macro=True), "run")[1]
    )
    result, printed = plain_dbt(
        install_package(bigquery(vars=caps, maximum_bytes_billed=2 * GB), root_macro=True), "run"
    )
    assert (
        not result.success and "reached its ceiling" in printed and "spent 2.0 GB of its ceiling of 3.0 GB" in printed
    )


class ScriptedDriver:
    """A DB-API connection and cursor in one, which answers by pattern and records what it is sent."""

    rowcount, open, query_id, active_command_id = 0, True, "q", None

    def __init__(self, answers):
        self.connection = self
        self.answers, self.sent, self.description, self._rows = answers, [], None, []

    def execute(self, sql, *_):
        sql = re.sub(r"/\*.*?\*/", "", sql, flags=re.DOTALL).strip()
        self.sent.append(sql)
        names, self._rows = next(
            (answer for pattern, answer in self.answers.items() if re.search(pattern, sql, re.I | re.S)), ("", [])
        )
        self.description = [(name, 23, None, None, None, None, None) for name in names.split()]
        return self

    def fetchall(self):
        return self._rows

    def fetchone(self):
        return self._rows[0] if self._rows else None

    def cursor(self):
        return self

    __enter__ = cursor

    def get_session_id_hex(self):
        return "s"

    def close(self, *_):
        pass

    __exit__ = rollback = commit = close


def databricks(monkeypatch):
    handle = pytest.importorskip("dbt.adapters.databricks.handle", reason="runs in `make test-engines`")
    from dbt.adapters.databricks.credentials import DatabricksCredentials

    driver = ScriptedDriver(
        {
            r"^set statement_timeout$": ("key value", [("statement_timeout", "20")]),
            r"^show catalogs": ("catalog", [("shop",)]),
            r"^describe query": ("col_name data_type comment", [("id", "int", None)]),
            r"^explain cost": (
                "plan",
                [("+- Relation shop.raw.orders[id#1] parquet, Statistics(sizeInBytes=4.0 GiB)",)],
            ),
        }
    )
    monkeypatch.setattr(handle.dbsql, "connect", lambda **_: driver)
    monkeypatch.setattr("dbt.adapters.databricks.connections.check_spog_preconditions", lambda **_: None)
    monkeypatch.setattr(DatabricksCredentials, "authenticate", lambda _: MagicMock())
    target = {
        "type": "databricks",
        "host": "127.0.0.1",
        "http_path": "/sql/1.0/warehouses/w",
        "token": "t0k3n",
        "catalog": "shop",
    }
    return driver, target, "set statement_timeout = 20"


def redshift(monkeypatch):
    connector = pytest.importorskip("redshift_connector", reason="runs in `make test-engines`")
    driver = ScriptedDriver(
        {
            r"^show statement_timeout": ("statement_timeout", [("20000",)]),
            r"pg_backend_pid|current_user": ("value", [("7",)]),
            r"has_database_privilege": ("allowed", [(True,)]),
            r"^explain": ("plan", [("XN Seq Scan on orders  (cost=0.00..1.72 rows=500000000 width=4)",)]),
            r"dex_empty": ("id", []),
        }
    )
    monkeypatch.setattr(connector, "connect", lambda **_: driver)
    target = {"type": "redshift", "host": "127.0.0.1", "port": 1, "user": "u", "password": "t0k3n", "dbname": "shop"}
    return driver, target, "set statement_timeout = 20000"


@pytest.mark.parametrize("warehouse", [databricks, redshift])
def test_a_timed_warehouse_is_estimated_capped_and_guarded(dex_project, monkeypatch, warehouse):
    driver, target, capped_at_the_admins_limit = warehouse(monkeypatch)

    def caps_before_the_first_table():
        first = next(at for at, sql in enumerate(driver.sent) if re.match(r"create\s+(or replace )?table", sql))
        return [sql for sql in driver.sent[:first] if sql.startswith("set statement_timeout =")][-1:]

    project = project_on(dex_project, target)
    assert_clean(project.plan({"models/c.sql": "select id from {{ ref('a') }}"}))
    report = project.dex.build("--quiet")
    assert (report.exit_code, report.cost["estimate_quality"]) == (3, "rough") and 8 < report.cost["estimate"] < 9
    assert not [sql for sql in driver.sent if sql.startswith("create")]
    assert_clean(project.dex.build("--quiet", "--confirm", "--budget", "60"))
    assert caps_before_the_first_table() == [capped_at_the_admins_limit]
    assert codes(project.dex.build("--quiet", "-t", "prod")) == ["production_target"]
    assert codes(project_on(dex_project, target, DELETING).dex.build("--quiet", "--confirm", "--budget", "60")) == [
        "source_write"
    ]

    driver.sent.clear()
    project = install_package(project_on(dex_project, target, vars="{dex_statement_seconds: 5}"), root_macro=True)
    assert plain_dbt(project, "run")[0].success
    assert caps_before_the_first_table() == [capped_at_the_admins_limit.replace("20", "5")]


def test_a_missing_databricks_catalog_is_refused_with_the_fix(dex_project, monkeypatch):
    _, target, _ = databricks(monkeypatch)
    report = project_on(dex_project, target | {"catalog": "absent"}).dex.build("--quiet")
    assert only(report, "dev_target_unwritable").data["sql"] == "create catalog `absent`;"


def test_snowflake_is_billed_by_the_clock_and_the_warehouse_size():
    from dbt_dex_plugins.warehouses.snowflake import Snowflake

    database = MagicMock(type="snowflake", profile={"warehouse": "dev_wh"})
    database.records.return_value = [{"name": "BIG", "size": "4X-Large"}, {"name": "DEV_WH", "size": "Medium"}]
    assert Snowflake().billing(database, 900)["credits"] == 1 and Snowflake().by_the_clock(database)
