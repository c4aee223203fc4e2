"""Plain dbt of either major version, so that one test of the package holds for both."""

import json
import os
import platform
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pytest

# `make test-dbt-2` sets this to the environment that it made.
DBT_2 = os.environ.get("DBT_DEX_DBT_2")
only_dbt_2 = pytest.mark.parametrize("dbt", ["dbt2"], indirect=True)


@dataclass(frozen=True)
class Run:
    success: bool
    printed: str
    results: list[dict]

    @property
    def tests(self):
        """Each data test's result, by its name."""
        return {item["unique_id"].split(".")[2]: item for item in self.results if item["unique_id"].startswith("test.")}


class Dbt1:
    major = 1

    def __call__(self, project, *args):
        success, printed = self.invoke(project, args)
        path = project.root / "target/run_results.json"
        return Run(success, printed, json.loads(path.read_text())["results"] if path.exists() else [])

    def invoke(self, project, args):
        from tests.support.common import plain_dbt

        result, printed = plain_dbt(project, *args)
        return result.success, f"{printed}\n{result.exception or ''}"


class Dbt2(Dbt1):
    major = 2

    def __init__(self, home, folder):
        assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [], (
            "dbt 2 downloads any driver that it misses, so its tests run with no network: make test-dbt-2"
        )
        self.binary, self.seen = home / "bin/dbt", set()
        self.environment = offline_environment(home, folder)

    def invoke(self, project, args):
        if project.root not in self.seen and (project.root / "dev.duckdb").exists():
            store_for_older_duckdb(project.root / "dev.duckdb")
        self.seen.add(project.root)
        done = subprocess.run(
            [self.binary, *args],
            cwd=project.root,
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        return done.returncode == 0, done.stdout + done.stderr


def offline_environment(home, folder):
    """The variables under which the dbt 2 in `home` finds its drivers, which this links into `folder`."""
    (folder / "duckdb.toml").write_text(
        f'manifest_version = 1\n[Driver]\nentrypoint = "duckdb_adbc_init"\nshared = "{home}/duckdb/lib/libduckdb.so"\n'
    )
    # dbt 2 looks for the Postgres driver only in its cache, under the name of its own build of it.
    cache = folder / f"com.getdbt/adbc/{platform.machine()}-manylinux_2_17-linux-gnu"
    cache.mkdir(parents=True)
    (driver,) = home.glob("lib/*/site-packages/adbc_driver_postgresql/libadbc_driver_postgresql.so")
    (cache / "libadbc_driver_postgresql-0.21.0+dbt0.21.0.so").symlink_to(driver)
    return {
        "ADBC_DRIVER_PATH": str(folder),
        "XDG_CACHE_HOME": str(folder),
        "DBT_ALLOW_EXPERIMENTAL_ADAPTERS": "true",
        "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
        "DBT_DISABLE_VERSION_CHECK": "1",
        "NO_COLOR": "1",
        "RUST_BACKTRACE": "0",
    }


def store_for_older_duckdb(path):
    """dbt 2's driver cannot open a file that the tests' own, newer DuckDB has made."""
    newer = path.rename(path.with_name("newer.duckdb"))
    with duckdb.connect() as connection:
        connection.execute(f"attach '{newer}'; attach '{path}' as older (storage_version 'v1.4.0')")
        connection.execute("copy from database newer to older")


@pytest.fixture(params=["dbt1", "dbt2"])
def dbt(request, tmp_path_factory):
    if request.param == "dbt1":
        return Dbt1()
    if not DBT_2:
        pytest.skip("`make test-dbt-2` runs this")
    return Dbt2(Path(DBT_2).resolve(), tmp_path_factory.mktemp("drivers"))


@pytest.fixture
def dbt_2(tmp_path_factory, monkeypatch):
    """Makes dbt 2 the user's dbt, for the wrapper. It also runs as plain dbt when called."""
    if not DBT_2:
        pytest.skip("`make test-dbt-2` runs this")
    plain = Dbt2(Path(DBT_2).resolve(), tmp_path_factory.mktemp("drivers"))
    for name, value in (plain.environment | {"DBT_DEX_DBT": str(plain.binary)}).items():
        monkeypatch.setenv(name, value)
    return plain


@pytest.fixture(autouse=True)
def users_dbt(request):
    """Under `--on-dbt-2`, each test of the wrapper has dbt 2 as the user's dbt."""
    if request.config.getoption("--on-dbt-2"):
        if limit := request.node.get_closest_marker("not_on_dbt_2"):
            pytest.skip(limit.args[0])
        request.getfixturevalue("dbt_2")


@pytest.fixture(scope="session", autouse=True)
def files_that_dbt_2_opens(request):
    def connect(database=":memory:", read_only=False, config=None, usual=duckdb.connect):
        return usual(database, read_only, {"storage_compatibility_version": "v1.0.0"} | (config or {}))

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--on-dbt-2"):
            patch.setattr(duckdb, "connect", connect)
        yield
