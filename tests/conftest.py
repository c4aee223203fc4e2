import gc
import json
import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import settings

from dbt_dex.cli.main import main
from dbt_dex.testing import Sandbox
from tests.support.common import RAW, SHOP
from tests.support.engines import engine, postgres, servers  # noqa: F401
from tests.support.plain import dbt, dbt_2, files_that_dbt_2_opens, users_dbt  # noqa: F401

os.environ["DO_NOT_TRACK"] = "1"
os.environ["DBT_DEX_WORKER"] = "0"
os.environ["DBT_DEX_DBT"] = "library"
os.environ.pop("GITHUB_ACTIONS", None)
os.environ["DBT_DEX_TRACEBACK"] = "1"
# The suite writes 2 GB in small files, many with fsync, so it runs in memory where there is ample room.
if (
    os.path.isdir("/dev/shm")
    and shutil.disk_usage("/dev/shm").free > 8e9
    and not os.statvfs("/dev/shm").f_flag & os.ST_NOEXEC
):
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
    tempfile.tempdir = os.environ.setdefault("TMPDIR", "/dev/shm")
# A background job or `nohup` inherits these as ignored, and the tests that send them would wait in vain.
for number, handler in {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}.items():
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--on-dbt-2", action="store_true", help="Make dbt 2 the user's dbt, as `make test-dbt-2` does.")


@pytest.fixture(scope="session", autouse=True)
def quicker_dbt():
    """Hundreds of parses in one process. Tests that start a process of their own get none of this."""
    from dbt_common.behavior_flags import BehaviorFlagRendered
    from dbt_common.tests import enable_test_caching

    from dbt_dex.base.swapping import swapped
    from dbt_dex.engine import rare_garbage_collection

    enable_test_caching()  # dbt's own switch for its own tests: it keeps the Jinja that it has parsed.
    gc.freeze()
    with rare_garbage_collection(), swapped(BehaviorFlagRendered, "_default_source", staticmethod(lambda: "dbt")):
        yield


@pytest.fixture(scope="session")
def parse_cache(tmp_path_factory):
    """A saved parse of dbt's own macros, which would otherwise take most of each test's time."""
    from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE

    sandbox = Sandbox(tmp_path_factory.mktemp("warm"))
    sandbox.write({"dbt_project.yml": PROJECT_FILE, "profiles.yml": PROFILES_FILE})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBT_DEX_DBT", "library")
        assert sandbox.dex.dbt("parse", "--quiet").ok
    return sandbox.root / "target" / "partial_parse.msgpack"


@pytest.fixture(scope="session")
def raw_database(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("raw"))
    sandbox.sql(RAW)
    return sandbox.root / "dev.duckdb"


@pytest.fixture
def shop(dex_project, parse_cache, raw_database):
    """Makes a never-built project over two raw tables, with any extra or replaced files."""

    def create(files=None, **options):
        sandbox = dex_project(SHOP | (files or {}), **options)
        if "sql" not in options:
            shutil.copy(raw_database, sandbox.root)
        (sandbox.root / "target").mkdir()
        shutil.copy(parse_cache, sandbox.root / "target")
        return sandbox

    return create


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process. Returns the exit code and the output, which --json makes an envelope."""

    def invoke(folder, *args):
        monkeypatch.chdir(folder.root if isinstance(folder, Sandbox) else folder)
        capsys.readouterr()
        code = main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        return code, json.loads(out) if "--json" in args else out + err

    return invoke
