"""Which dbt is used, warned about or refused. Each is faked on the path of a process of its own."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from dbt_dex.base.errors import DexError
from dbt_dex.engine.dbt_errors import adapter_fix
from dbt_dex.engine.patches.versions import TESTED, dbt_version, dotted
from tests.support.common import BIN
from tests.worker.test_worker import PROBE, Shell

REPO = Path(__file__).resolve().parents[2]
NEWER = f"1.{TESTED[-1][1] + 1}.0"
WARNING = f"warning: dbt-core {NEWER} is newer than any"
# Changes a module of dbt as soon as it is loaded, as a new release might have.
CHANGING = """
import sys
from importlib.machinery import SourceFileLoader

def exec_module(self, module, usual=SourceFileLoader.exec_module):
    usual(self, module)
    exec({changes!r}.get(module.__name__, ""), vars(module))

SourceFileLoader.exec_module = exec_module
"""
DBT_PLUGIN = """
from pathlib import Path
from dbt.plugins import dbtPlugin

class Plugin(dbtPlugin):
    def initialize(self):
        Path(__file__).with_suffix(".started").touch()

plugins = [Plugin]
"""


@pytest.fixture
def site(tmp_path_factory):
    """Makes a folder for the path, with the metadata of `name version` and with changes to dbt's modules."""

    def create(*installed, changes=None):
        folder = tmp_path_factory.mktemp("site")
        for name, version in map(str.split, installed):
            (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        if changes:
            (folder / "sitecustomize.py").write_text(CHANGING.format(changes=changes))
        return folder

    return create


def run(project, site, *args):
    env = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run([BIN / "dbt-dex", *args], cwd=project.root, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def refusal(project, site):
    code, out, err = run(project, site, "build", "--json")
    (error,) = json.loads(out)["errors"]
    assert (code, err) == (2, "") and not (project.root / "target/run").exists()
    return error


@pytest.mark.parametrize(
    ("installed", "words"),
    [
        ([], "dbt is not installed"),
        (["dbt 1.0.0.40.7"], "dbt is not installed"),
        (["dbt-core 1.10.9"], "dbt-core 1.10.9 is not supported; dbt-dex needs 1.11 or later"),
        (["dbt-core 1.9.0"], "dbt-core 1.9.0 is not supported"),
        (["dbt 2.0.0rc196"], r"holds dbt 2 \(dbt 2.0.0rc196\)"),
        (["dbt-oss 2.1.0"], r"holds dbt 2 \(dbt-oss 2.1.0\)"),
        (["dbt-core 2.0.0a1"], r"holds dbt 2 \(dbt-core 2.0.0a1\)"),
        (["dbt-core 1.12.8", "dbt 2.0.1"], "holds dbt 2"),
        (["dbt-core 1.12.8", "dbt-core 2.0.0rc9"], "holds dbt 2"),
    ],
)
def test_the_wrong_dbt_is_refused_with_the_fix(site, installed, words):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(DexError, match=rf"{words}.*uv tool install 'dbt-dex\["):
        patch.setattr(sys, "path", [str(site(each)) for each in installed])
        dbt_version()


@pytest.mark.parametrize("other", ["dbt 0.40.7", "dbt 1.0.0.40.7", "dbt-core-experimental-parser 2.0.15"])
def test_a_namesake_is_not_dbt_2(site, monkeypatch, other):
    monkeypatch.syspath_prepend(site("dbt-core 1.12.8", other))
    assert dbt_version() == "1.12.8"


def test_dbt_2_installed_over_dbt_1_is_refused_before_it_is_imported(shop, site):
    folder = site("dbt 2.0.1")
    (folder / "dbt").mkdir()
    (folder / "dbt/__init__.py").write_text("raise SystemExit('imported')")
    project = shop()
    assert "holds dbt 2 (dbt 2.0.1)" in (error := refusal(project, folder)) and "on PATH" in error
    code, out, err = run(project, folder, "doctor")
    assert code and "holds dbt 2" in out + err and "Traceback" not in err


@pytest.mark.parametrize(("version", "warnings"), [(NEWER, 1), (f"{dotted(TESTED[-1])}.99", 0)])
def test_a_newer_dbt_that_fits_builds_with_one_warning(shop, site, version, warnings):
    # Neither a speed-up that does not fit nor an optional patch that has nothing to patch is a fault.
    changes = {
        "dbt.parser.manifest": "_check_resource_uniqueness = lambda manifest, config, new=None: None",
        "dbt.adapters.sql.impl": "del SQLAdapter.run_sql_for_tests",
    }
    project = shop()
    code, out, err = run(project, site(f"dbt-core {version}", changes=changes), "build", "--json")
    assert (code, json.loads(out)["errors"]) == (0, []) and project.sql("select count(*) from dbt_dev.revenue")
    assert (err.count("is newer than"), err.count(WARNING)) == (warnings, warnings) and "is newer than" not in out


def test_the_warning_comes_once_for_each_command_however_often_it_uses_dbt(shop, site):
    script = """
from dbt_dex.base import cancelling
from dbt_dex.base.scope import Scope
from dbt_dex.engine.session import open_session
for command in range(2):
    with cancelling.command():
        for use in range(3):
            with open_session(Scope()):
                pass
"""
    env = os.environ | {"PYTHONPATH": str(site(f"dbt-core {NEWER}"))}
    done = subprocess.run([sys.executable, "-c", script], cwd=shop().root, env=env, capture_output=True, text=True)
    assert done.stdout == "" and [line.startswith(WARNING) for line in done.stderr.splitlines()] == [True, True]


def test_the_worker_warns_each_command_that_uses_dbt(shop, site):
    project = shop({"probe.py": PROBE, ".dex/config.yml": "plugins: [probe.py]\n"})
    shell = Shell(PYTHONPATH=str(site(f"dbt-core {NEWER}")))
    try:
        shell.warm(project)
        for _ in range(2):
            code, out, err = shell.run(project, "ls", "--json")
            assert (code, json.loads(out)["errors"], err.count(WARNING)) == (0, [], 1)
        _, out, err = shell.run(project, "probe")
        assert json.loads(out)["warm"] and err == ""
    finally:
        shell.close()


def test_a_newer_dbt_is_refused_with_all_that_it_lacks(shop, site):
    changes = {
        "dbt.task.run": "RunTask.get_hooks_by_type = None",
        "dbt.adapters.sql.impl": "SQLAdapter.run_sql_for_tests = lambda self: None",
        "dbt.adapters.base.connections": "BaseConnectionManager.__init__ = lambda self, profile, mp_context: None",
        "dbt.context.providers": "del BaseResolver.resolve_event_time_filter",
        "dbt.parser.unit_tests": "del UnitTestManifestLoader",
    }
    error = refusal(shop(), site(f"dbt-core {NEWER}", changes=changes))
    assert error.startswith(f"dbt-dex cannot work with dbt-core {NEWER}: ") and "Upgrade dbt-dex" in error
    for fault in (
        "RunTask.get_hooks_by_type` no longer takes",
        "SQLAdapter.run_sql_for_tests` no longer takes",
        "SQLConnectionManager.query_header` is missing",
        "BaseResolver.resolve_event_time_filter` is missing",
        "`dbt.parser.unit_tests.UnitTestManifestLoader` is missing",
    ):
        assert fault in error


@pytest.mark.parametrize(("version", "fix"), [(NEWER, "Upgrade dbt-dex"), ("1.12.8", "Reinstall")])
def test_a_dbt_that_cannot_be_imported_is_refused(shop, site, version, fix):
    error = refusal(shop(), site(f"dbt-core {version}", changes={"dbt.cli.main": "import dbt.gone"}))
    assert "cannot be imported" in error and "dbt.gone" in error and fix in error


def test_dbt_state_is_left_off_and_dbts_other_plugins_are_not(shop, site):
    project, folder = shop(), site()
    for name in ("dbt_state", "dbt_other"):
        (folder / f"{name}.py").write_text(DBT_PLUGIN)
    project.write({".env": "DBT_ENGINE_MANAGE_STATE=true\n"})  # Before 1.13, it is on wherever it is installed.
    code, _, err = run(project, folder, "build")
    assert (code, err.count("warning: dbt State is left off")) == (0, 1)
    assert [file.stem for file in folder.glob("*.started")] == ["dbt_other"]


def test_each_built_in_warehouse_has_an_extra_that_brings_dbt_and_its_adapter():
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    warehouses = {name for name, module in project["entry-points"]["dbt_dex"].items() if ".warehouses." in module}
    extras = project["optional-dependencies"]
    assert extras.keys() - {"dbt", "demo", "dev", "mcp", "metrics"} == warehouses
    assert extras["dbt"] == [f"dbt-core>={dotted(TESTED[0])},<2"]
    for name in warehouses:
        core, adapter = extras[name]
        assert [core] == extras["dbt"] and Requirement(adapter).name == f"dbt-{name}"
        assert f"'dbt-dex[{name}]'" in adapter_fix(name)


@pytest.mark.parametrize(("kind", "fix"), [("trino", "'dbt-dex[trino]'"), ("trinno", "Correct the target's `type`")])
def test_a_missing_adapter_is_answered_with_its_extra(shop, monkeypatch, kind, fix):
    monkeypatch.setitem(sys.modules, f"dbt.adapters.{kind}", None)
    project = shop()
    project.write(
        {"profiles.yml": (project.root / "profiles.yml").read_text().replace("type: duckdb", f"type: {kind}")}
    )
    assert fix in project.dex.dbt("build", "--quiet").errors[0]
