"""Real warehouses for the tests, each started on 127.0.0.1 when first needed."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from dbt_dex.testing import PROJECT_FILE

REPO = Path(__file__).resolve().parents[2]
ENGINES = os.environ.get("DBT_DEX_ENGINES", "duckdb,postgres").split(",")
ORDERS = "(1, 1, 'paid', 1000), (2, 1, 'paid', 250), (3, 2, 'cancelled', 900)"
FILES = {
    "models/stg_orders.sql": "select\n    id as order_id,\n    customer_id,\n    status,\n    cents\nfrom {{ source('shop', 'orders') }}\n",
    "models/revenue.sql": "{{ config(materialized='table') }}\nselect\n    customer_id,\n    sum(cents) as total\nfrom {{ ref('stg_orders') }}\nwhere status = 'paid'\ngroup by customer_id\n",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(argv, connect, log, **options):
    with log.open("wb") as output:
        process = subprocess.Popen(argv, stdout=output, stderr=output, start_new_session=True, **options)
    try:
        deadline = time.monotonic() + 240
        while True:
            try:
                connect()
                break
            except Exception:
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.2)
        yield
    finally:
        os.killpg(process.pid, 2)
        process.wait(60)


def run_on(connection, statements):
    with closing(connection):
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
            rows = cursor.fetchall() if cursor.description else []
        return [tuple(row) for row in rows]


@contextmanager
def start_postgres(folder):
    import psycopg2

    candidates = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))), shutil.which("initdb")]
    if not any(candidates):
        assert not os.environ.get("DBT_DEX_REQUIRE_POSTGRES"), "Postgres is required here"
        pytest.skip("Postgres's server binaries (initdb) are not installed")
    binaries, port = Path(next(filter(None, candidates))).parent, free_port()
    # Postgres refuses to run as root.
    owner = {"user": "nobody", "cwd": folder} if os.geteuid() == 0 else {}
    if owner:
        shutil.chown(folder, "nobody")
    subprocess.run(
        [binaries / "initdb", "-A", "trust", "-U", "admin", "-E", "UTF8", "--no-sync", folder / "data"],
        check=True,
        capture_output=True,
        **owner,
    )

    def sql(*statements):
        connection = psycopg2.connect(host="127.0.0.1", port=port, user="admin", dbname="postgres")
        connection.autocommit = True
        return run_on(connection, statements)

    argv = [binaries / "postgres", "-D", folder / "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
    argv += ["-c", "log_connections=on"]
    with serving(argv, lambda: sql("select 1"), folder / "log", **owner):
        yield (
            {
                "host": "127.0.0.1",
                "port": port,
                "user": "admin",
                "password": "pg-hunter2",
                "dbname": "postgres",
                "retries": 0,
            },
            sql,
        )


@contextmanager
def start_trino(folder):
    import trino

    home, port = REPO / ".venv-trino", free_port()
    (folder / "plugins").mkdir()
    (folder / "plugins/memory").symlink_to(home / "opt/trino-server/plugin/memory")
    settings = {
        "node.properties": f"node.environment=test\nnode.data-dir={folder}/data\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1\nplugin.dir={folder}/plugins",
        "config.properties": f"coordinator=true\nhttp-server.http.port={port}\ndiscovery.uri=http://127.0.0.1:{port}",
        "jvm.config": "-Xmx1G\n-XX:TieredStopAtLevel=1\n-Djdk.attach.allowAttachSelf=true",
        "catalog/memory.properties": "connector.name=memory",
    }
    for name, text in settings.items():
        (folder / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "etc" / name).write_text(text + "\n")

    def sql(*statements):
        return run_on(
            trino.dbapi.connect(host="127.0.0.1", port=port, user="admin", catalog="memory", max_attempts=1), statements
        )

    path = os.pathsep.join([str(home / "lib/jvm/bin"), str(home / "bin"), os.environ["PATH"]])
    argv = ["bash", home / "bin/trino-server", "run", "--etc-dir", folder / "etc"]
    with serving(
        argv,
        lambda: sql("create table if not exists default.ready as select 1 as a"),
        folder / "log",
        env=os.environ | {"PATH": path},
    ):
        yield {"host": "127.0.0.1", "port": port, "user": "admin", "database": "memory", "method": "none"}, sql


@contextmanager
def start_clickhouse(folder):
    import clickhouse_connect

    real = clickhouse_connect.get_client

    def in_process(**given):
        settings = {key: value for key, value in given.get("settings", {}).items() if key != "session_id"}
        return real(interface="chdb", path=str(folder / "data"), settings=settings)

    def sql(*statements):
        for statement in statements[:-1]:
            client.command(statement)
        return [tuple(row) for row in client.query(statements[-1]).result_rows]

    with closing(in_process()) as client, pytest.MonkeyPatch.context() as patch:
        patch.setattr(clickhouse_connect, "get_client", in_process)
        yield {"host": "127.0.0.1", "driver": "http", "check_exchange": False}, sql


@contextmanager
def start_snowflake(folder):
    import snowflake.connector

    port = free_port()
    profile = {
        "account": "test",
        "user": "admin",
        "password": "sf-hunter2",
        "host": "127.0.0.1",
        "port": port,
        "protocol": "http",
        "database": "SHOP",
        "platform_detection_timeout_seconds": 0,
    }

    def sql(*statements):
        socket.create_connection(("127.0.0.1", port)).close()
        return run_on(
            snowflake.connector.connect(**profile, session_parameters={"CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False}),
            statements,
        )

    app = "tests.support.services.snowflake_app:app"
    argv = [REPO / ".venv-fakesnow/bin/uvicorn", app, "--host", "127.0.0.1", "--port", str(port)]
    with serving(argv, lambda: sql("select 1"), folder / "log", cwd=REPO):
        yield profile, sql


@contextmanager
def start_bigquery(folder):
    from google.cloud import bigquery
    from google.oauth2.credentials import Credentials

    port = free_port()
    profile = {"method": "oauth-secrets", "token": "bq-hunter2", "project": "my-project", "job_retries": 0}
    profile["api_endpoint"] = f"http://127.0.0.1:{port}"
    client = bigquery.Client("my-project", Credentials("t"), client_options={"api_endpoint": profile["api_endpoint"]})

    def sql(*statements):
        socket.create_connection(("127.0.0.1", port)).close()
        if listed := re.search(r"information_schema.(?:schemata|tables.* = '(\w+)')", statements[-1]):
            schemas = [each.dataset_id for each in client.list_datasets()]
            tables = client.list_tables(listed[1]) if listed[1] in schemas else ()
            return [(each.table_id,) for each in tables] if listed[1] else [(name,) for name in schemas]
        return [[tuple(row) for row in client.query(each, job_retry=None).result()] for each in statements][-1]

    argv = [sys.executable, "-m", "tests.support.services.bigquery_api", str(port)]
    with serving(argv, lambda: sql("select 1"), folder / "log", cwd=REPO):
        yield profile, sql


@contextmanager
def start_databricks(folder):
    from tests.support.services.databricks import CATALOG, in_place_of_the_driver

    profile = {"host": "127.0.0.1", "http_path": "/sql/1.0/warehouses/w", "token": "dbx-hunter2", "catalog": CATALOG}
    with in_place_of_the_driver(folder) as connect:
        yield profile, lambda *statements: run_on(connect(), statements)


@contextmanager
def start_redshift(folder):
    from tests.support.services.redshift import SETUP, in_front_of

    with start_postgres(folder) as (profile, sql), in_front_of(profile["port"]) as port:
        sql(*SETUP)
        yield profile | {"port": port, "sslmode": "disable", "region": "us-east-1"}, sql


class Engine:
    """One warehouse, with schemas of its own for one test."""

    def __init__(self, name, profile, sql, dex_project):
        self.name, self._profile, self._sql, self._dex_project = name, profile, sql, dex_project
        self.raw, self.dev, self.prod = (f"{role}_{secrets.token_hex(4)}" for role in ("raw", "dev", "analytics"))
        self.budget, self.unit = ("600GB", "bytes") if name == "bigquery" else (600, "seconds")
        self.text = {"clickhouse": "String", "bigquery": "string", "databricks": "string"}.get(name, "varchar")

    def sql(self, *statements):
        return self._sql(*statements) if self._sql else self._last.sql(";".join(statements))

    def tables(self, schema):
        query = f"select table_name from information_schema.tables where lower(table_schema) = '{schema}'"
        return {row[0].lower() for row in self.sql(query)}

    def project(self, files=None, *, budget=None, vars="{}", **dev):
        target = {"type": self.name, "threads": 1, **self._profile}
        outputs = {"dev": {**target, "schema": self.dev, **dev}, "prod": {**target, "schema": self.prod}}
        self._last = self._dex_project(
            {
                "profiles.yml": json.dumps({"sandbox": {"target": "dev", "outputs": outputs}}),
                "dbt_project.yml": f"{PROJECT_FILE}vars: {vars}\n",
                ".dex/config.yml": f"budget: {budget or f'{{ceiling: {self.budget}}}'}\n",
                "models/sources.yml": f"sources: [{{name: shop, schema: {self.raw}, tables: [{{name: orders}}]}}]",
                **FILES,
                **(files or {}),
            }
        )
        clickhouse = self.name == "clickhouse"
        if not self.tables(self.raw):
            self.sql(
                f"create {'database' if clickhouse else 'schema'} {self.raw}",
                f"create table {self.raw}.orders (id int, customer_id int, status {self.text}, cents int){' order by id' * clickhouse}",
                f"insert into {self.raw}.orders values {ORDERS}",
                "select 1",
            )
        return self._last


@pytest.fixture(scope="session")
def servers():
    started = {"duckdb": ({"path": "dev.duckdb"}, None)}
    with ExitStack() as stack:

        def get(name):
            if name not in started:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"dbt-dex-{name}-")))
                started[name] = stack.enter_context(globals()[f"start_{name}"](folder))
            return started[name]

        yield get


@pytest.fixture(params=ENGINES)
def engine(request, servers, dex_project):
    return Engine(request.param, *servers(request.param), dex_project)


@pytest.fixture
def postgres(servers, dex_project):
    return Engine("postgres", *servers("postgres"), dex_project)
