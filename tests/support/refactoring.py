"""What the lineage and refactoring tests share."""

import re
import shutil

import duckdb

from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE, Sandbox
from tests.support.common import RAW, SHOP

ORDERS, CUSTOMERS = "{{ ref('stg_orders') }}", "{{ ref('stg_customers') }}"


def project(tmp_path_factory, parse_cache, files, sql=""):
    """The shop, for a fixture that a whole module shares."""
    sandbox = Sandbox(tmp_path_factory.mktemp("shared"))
    sandbox.write({"dbt_project.yml": PROJECT_FILE, "profiles.yml": PROFILES_FILE, **SHOP, **files})
    sandbox.sql(RAW + sql)
    (sandbox.root / "target").mkdir()
    shutil.copy(parse_cache, sandbox.root / "target")
    return sandbox


def side(text, which):
    """Text in which «old|new» marks what must change: side 1 is before, and side 2 after."""
    return re.sub(r"(?s)«(.*?)\|(.*?)»", lambda found: found[which], text)


def before(files):
    return {path: side(text, 1) for path, text in files.items()}


def assert_edited(sandbox, files):
    assert {path: sandbox.read(path) for path in files} == {path: side(text, 2) for path, text in files.items()}


def applied(sandbox, report):
    assert report.ok, (report.findings, report.errors)
    assert sandbox.dex.apply(report.data["plan_id"]).ok
    return report


def build(sandbox, *flags):
    report = sandbox.dex.build("--quiet", *flags)
    assert report.ok, ([node for node in report.data.get("nodes", ()) if node["status"] in ("error", "fail")], report)


def contents(sandbox):
    """Each built relation's column names and sorted rows."""
    with duckdb.connect(str(sandbox.root / "dev.duckdb")) as connection:

        def rows(sql):
            return connection.execute(sql).fetchall()

        tables = rows("select table_name from information_schema.tables where table_schema = 'dbt_dev'")
        return {
            name: ([row[0] for row in rows(f"describe dbt_dev.{name}")], rows(f"from dbt_dev.{name} order by all"))
            for (name,) in tables
        }


def refusals(report):
    assert report.exit_code == 1 and report.data["plan_id"] is None, (report.findings, report.errors)
    return {(found.code, found.path, found.line) for found in report.findings if found.severity == "error"}
