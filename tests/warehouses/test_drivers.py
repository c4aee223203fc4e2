"""What no local engine of BigQuery, Databricks or Redshift has: bills, timeouts and logins. The driver is scripted."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from unittest.mock import MagicMock

import pytest

from dbt_dex import Column, Dex
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.session import open_session
from dbt_dex.testing import PROJECT_FILE
from tests.support.common import assert_clean, codes, git, install_package, only, plain_dbt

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


@pytest.mark.parametrize(("after", "spent"), [("; select 2", 2 * GB), ("", 0)], ids=["script", "query"])
def test_bigquery_counts_a_failed_script_but_not_a_failed_query(bigquery, after, spent):
    from google.api_core.exceptions import BadRequest

    def query(query, job_config, send=bigquery.client.query, **more):
        if "`orders`" in query and not job_config.dry_run:
            raise BadRequest("", errors=[{"reason": "invalidQuery", "message": "division by zero"}])
        return send(query, job_config, **more)

    bigquery.client.query = query
    hook = f"select * from {{{{ source('shop', 'orders') }}}}{after}"
    project = bigquery({"models/a.sql": f'{{{{ config(pre_hook="{hook}") }}}} select 1 as id'}, job_retries=0)
    report = project.dex.build("--quiet", "-s", "a", "--confirm", "--budget", "9GB")
    assert "division by zero" in only(report, "node_failed").message and report.cost["spent"] == spent


def test_bigquery_plans_for_free_and_guards_its_api_calls(bigquery):
    assert only(bigquery().plan({"models/c.sql": "select\n  idd\nfrom {{ ref('a') }}"}), "unknown_column").line == 2
    assert all("select 1" in sql for sql, _ in bigquery.jobs)
    dropping = {"models/a.sql": "{% do adapter.drop_relation(source('shop', 'orders')) if execute %} select 1 as id"}
    for files in (DELETING, dropping):
        assert codes(bigquery(files).dex.build("--quiet", "--confirm", "--budget", "9GB")) == ["source_write"]
    assert not bigquery.client.delete_table.called and not [sql for sql, _ in bigquery.jobs if "delete" in sql]


def test_bigquery_api_calls_name_what_they_write(bigquery):
    source = "source('shop', 'orders')"
    for call in (
        f"copy_table(this, {source}.incorporate(path={{'identifier': 'orders$20250101'}}), 'table')",
        f"sync_struct_columns('sync_all_columns', this, {source}, {{}})",
        "upload_file('a.csv', 'my-project', 'raw', 'orders')",
        "run_sql_for_tests('delete from raw.orders where true', none, none)",
    ):
        files = {"models/a.sql": f"{{% do adapter.{call} if execute %}} select 1 as id"}
        assert codes(bigquery(files).dex.build("--quiet", "--confirm", "--budget", "9GB")) == ["source_write"], call
    assert not {name for name, *_ in bigquery.client.method_calls} & {
        "copy_table",
        "update_table",
        "load_table_from_file",
    }


def test_bigquery_incremental_scripts_are_read(bigquery):
    config = "materialized='incremental', incremental_strategy='insert_overwrite', partition_by={'field': 'd', 'data_type': 'date'}"
    hook = "pre_hook='declare x date default (select current_date()); set x = null'"
    files = {"models/a.sql": f"{{{{ config({config}, {hook}) }}}} select current_date() as d"}
    assert_clean(bigquery(files).dex.build("--quiet", "--confirm", "--budget", "9GB"))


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
        self.ps = {"row_desc": [{"type_modifier": -1}] * len(self.description)}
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


@contextmanager
def database_of(project):
    with open_session(project.dex.scope) as session:
        parsed = Parser(session, "plan").parse({}).project
        yield parsed.database, parsed.sources


@pytest.mark.parametrize(
    ("warehouse", "view", "row", "kind"),
    [
        (databricks, "information_schema.columns", ("decimal(9,2)",), "decimal(9,2)"),
        (redshift, "svv_columns", ("numeric", None, 9, 2), "numeric(9,2)"),
    ],
)
def test_the_catalog_is_one_query(dex_project, monkeypatch, warehouse, view, row, kind):
    driver, target, _ = warehouse(monkeypatch)
    driver.answers[view] = (" ".join("abcdefg"[: 3 + len(row)]), [("raw", "Orders", "cents", *row)])
    with database_of(project_on(dex_project, target)) as (database, sources):
        assert database.catalog(sources) == {sources[0].id: [Column("cents", kind)]}
    assert len([sql for sql in driver.sent if "pg_backend_pid" not in sql]) == 1


@pytest.mark.parametrize(("warehouse", "asked"), [(databricks, []), (redshift, ["select pg_cancel_backend(7)"])])
def test_a_command_goes_on_after_one_of_its_queries_is_cancelled(dex_project, monkeypatch, warehouse, asked):
    driver, target, _ = warehouse(monkeypatch)
    with database_of(project_on(dex_project, target)) as (database, _):
        database.rows("select 1")
        connection = database.adapter.connections.get_thread_connection()

        def cancel():
            with database.unmetered(judged=False):
                database.warehouse.cancel(database, connection)

        with ThreadPoolExecutor() as watchdog:
            watchdog.submit(copy_context().run, cancel).result()
        assert [sql for sql in driver.sent if re.search("cancel|terminate", sql)] == asked
        assert database.why_unreachable() is None


def test_a_streaming_table_cannot_replace_a_source(dex_project, monkeypatch):
    driver, target, _ = databricks(monkeypatch)
    hook = "create or refresh streaming table shop.raw.orders as select 1"
    project = project_on(dex_project, target, {"models/a.sql": f"{{{{ config(pre_hook='{hook}') }}}} select 1 as id"})
    assert codes(project.dex.build("--quiet", "--confirm", "--budget", "60")) == ["source_write"]
    assert hook not in driver.sent


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"PASSWORD": "t0k3n"}, {"user": "u", "password": "t0k3n"}),
        (
            {"METHOD": "iam", "CLUSTER_ID": "c"},
            {"iam": True, "db_user": "u", "cluster_identifier": "c", "profile": None},
        ),
        ({"METHOD": "iam_role", "HOST": "w.redshift-serverless.test"}, {"iam": True, "cluster_identifier": None}),
    ],
)
def test_a_new_redshift_project_signs_in_by_password_or_iam(tmp_path, monkeypatch, environment, expected):
    driver, _, _ = redshift(monkeypatch)
    logins = []
    monkeypatch.setattr("redshift_connector.connect", lambda **given: logins.append(given) or driver)
    for name, value in ({"HOST": "127.0.0.1", "USER": "u", "DATABASE": "shop"} | environment).items():
        monkeypatch.setenv(f"REDSHIFT_{name}", value)
    report = Dex(tmp_path).init("shop", "redshift")
    assert (report.ok, report.warnings) == (True, [])
    assert [{key: login[key] for key in expected} for login in logins] == [expected]


def test_types_that_cannot_be_cast_to_text():
    import duckdb
    import sqlglot

    from dbt_dex_plugins.warehouses.redshift import Redshift

    flags = sqlglot.transpile(Redshift().as_text("flag", "boolean"), read="redshift", write="duckdb")[0]
    assert "CAST" not in flags and Redshift().as_text("x", "SUPER") == "json_serialize(x)"
    rows = duckdb.connect().sql(f"select {flags} from (values (true), (false), (null)) as given(flag)").fetchall()
    assert rows == [("true",), ("false",), (None,)]


def test_a_missing_databricks_catalog_is_refused_with_the_fix(dex_project, monkeypatch):
    _, target, _ = databricks(monkeypatch)
    report = project_on(dex_project, target | {"catalog": "absent"}).dex.build("--quiet")
    assert only(report, "dev_target_unwritable").data["sql"] == "create catalog `absent`;"


def test_snowflake_is_billed_by_the_clock_and_the_warehouse_size():
    from dbt_dex_plugins.warehouses.snowflake import Snowflake

    database = MagicMock(type="snowflake", profile={"warehouse": "dev_wh"})
    database.records.return_value = [{"name": "BIG", "size": "4X-Large"}, {"name": "DEV_WH", "size": "Medium"}]
    assert Snowflake().billing(database, 900)["credits"] == 1 and Snowflake().by_the_clock(database)


def test_a_budget_stops_a_microbatch_model_between_batches(bigquery):
    config = (
        "materialized='incremental', incremental_strategy='microbatch', event_time='d', batch_size='day',"
        " begin='2025-01-01', partition_by={'field': 'd', 'data_type': 'date', 'granularity': 'day'}"
    )
    files = {"models/a.sql": f"{{{{ config({config}) }}}} select d from {{{{ source('shop', 'orders') }}}}"}
    days = ("--event-time-start", "2025-01-01", "--event-time-end", "2025-01-09")
    report = bigquery(files).dex.build("--quiet", "-s", "a", *days, "--confirm", "--budget", "5GB")
    assert only(report, "budget_spent") and report.cost["spent"] == 4 * GB

    bigquery.jobs.clear()
    project = bigquery(files, vars=f"{{dex_run_bytes: {5 * GB}}}", maximum_bytes_billed=2 * GB)
    assert not plain_dbt(install_package(project, root_macro=True), "run", "-s", "a", *days)[0].success
    assert len([sql for sql, _ in bigquery.jobs if "`orders`" in sql]) == 2


def test_bigquery_leaves_productions_dataset_and_sources_alone(bigquery):
    from google.cloud.bigquery import Dataset

    bigquery.client.get_dataset = lambda reference, **_: Dataset(reference)
    granting = "{{ config(grant_access_to=[{'project': 'my-project', 'dataset': '%s'}]) }} select 1 as id"

    def build(model):
        return codes(bigquery({"models/a.sql": model}).dex.build("-q", "-s", "a", "--confirm", "--budget", "9GB"))

    for hook, code in (
        ("load data overwrite my-project.raw.orders from files (uris=['gs://x'])", "source_write"),
        ("drop all row access policies on my-project.analytics.revenue", "protected_schema"),
    ):
        assert build(f'{{{{ config(pre_hook="{hook}") }}}} select 1 as id') == [code]
        assert not [sql for sql, _ in bigquery.jobs if hook in sql]
    assert build(granting % "analytics") == ["protected_schema"]

    project = bigquery({".gitignore": "target\nlogs\n", ".dex/config.yml": "budget: {ceiling: 90GB}"})
    for args in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "start"]):
        git(project.root, *args)
    project.write({"models/v.sql": granting % "raw"})
    assert project.dex.ci("main").ok and [sql for sql, _ in bigquery.jobs if "view" in sql and "`v`" in sql]
    assert not bigquery.client.update_dataset.called
    # An authorized view over a source is what the setting is for.
    assert build(granting % "raw") == [] and bigquery.client.update_dataset.called


def test_databricks_paths_and_workspaces(dex_project, monkeypatch):
    driver, target, _ = databricks(monkeypatch)

    def build(config, **files):
        project = project_on(
            dex_project, target, {"models/a.sql": f"{{{{ config({config}) }}}} select 1 as id", **files}
        )
        return codes(project.dex.build("--quiet", "-s", "a", "--confirm", "--budget", "60"))

    stored = "materialized='table', location_root='s3://lake/t'"
    theirs = {"models/b.sql": f"{{{{ config({stored}) }}}} select 1 as id"}
    assert build(stored) == build("pre_hook='delete from delta.`s3://lake/t/b`'", **theirs) == ["protected_path"]
    outputs = {
        "dev": {**target, "schema": "analytics"},
        "prod": {**target, "schema": "analytics", "host": "other.test"},
    }
    assert build("a=1", **{"profiles.yml": json.dumps({"sandbox": {"target": "dev", "outputs": outputs}})}) == [
        "production_target"
    ]
    assert not [sql for sql in driver.sent if "s3://" in sql or "analytics" in sql]
    assert build(f"{stored}, include_full_name_in_path=true") == []
    assert [sql for sql in driver.sent if "location 's3://lake/t/shop/dbt_dev/a'" in sql]
