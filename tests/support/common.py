"""The project that most tests start from, and what they ask of a report."""

import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

from tests.support.plain import dbt  # noqa: F401

BIN = Path(sys.executable).parent
REPO = Path(__file__).resolve().parents[2]

RAW = """
create schema raw;
create table raw.customers (id integer, email varchar, country varchar);
insert into raw.customers values (1, 'ada@example.com', 'NL'), (2, 'bo@example.com', 'DE'), (3, null, 'NL');
create table raw.orders (id integer, customer_id integer, status varchar, cents integer, ordered_at timestamp);
insert into raw.orders values
    (1, 1, 'paid', 1000, '2025-01-01'), (2, 1, 'paid', 250, '2025-01-02'), (3, 2, 'cancelled', 900, '2025-01-03');
"""
SHOP = {
    "models/sources.yml": "sources:\n  - name: shop\n    schema: raw\n    tables:\n      - name: customers\n      - name: orders\n",
    "models/stg_customers.sql": "select id as customer_id, country from {{ source('shop', 'customers') }}\n",
    "models/stg_orders.sql": (
        "select\n    id as order_id,\n    customer_id,\n    status,\n    {{ to_units('cents') }} as amount,\n"
        "    ordered_at\nfrom {{ source('shop', 'orders') }}\n"
    ),
    "models/revenue.sql": (
        "select\n    customer_id,\n    sum(amount) as revenue\nfrom {{ ref('stg_orders') }}\n"
        "where status = 'paid'\ngroup by customer_id\n"
    ),
    "macros/to_units.sql": "{% macro to_units(column) %}cast({{ column }} / 100.0 as decimal(12, 2)){% endmacro %}\n",
}


def codes(report, severity=None):
    return [finding.code for finding in report.findings if severity in (None, finding.severity)]


def only(report, code):
    matching = [finding for finding in report.findings if finding.code == code]
    assert len(matching) == 1, (report.findings, report.errors)
    return matching[0]


def assert_clean(report):
    """Nothing is wrong. That an edit changes rows is worth a warning, but is no fault."""
    assert report.ok and not set(codes(report, "error") + codes(report, "warning")) - {"rows_changed"}, (
        report.findings,
        report.errors,
    )


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True, text=True).stdout


def plain_dbt(project, *args):
    """dbt with no wrapper, in this process. Returns its result and what it printed."""
    from dbt.adapters.duckdb.connections import DuckDBConnectionManager
    from dbt.cli.main import dbtRunner
    from dbt.deprecations import reset_deprecations

    reset_deprecations()
    printed = []

    def collect(event):
        if event.info.level != "debug":
            printed.append(event.info.msg)

    with chdir(project.root):
        result = dbtRunner(callbacks=[collect]).invoke([*args, "--log-level", "none"])
    DuckDBConnectionManager.close_all_connections()
    return result, "\n".join(printed)


def install_package(project, root_macro=False):
    """What `dbt deps` does for a `local:` package."""
    project.write({"packages.yml": f"packages:\n  - local: {REPO}\n"})
    (project.root / "dbt_packages").mkdir()
    (project.root / "dbt_packages/dbt_dex").symlink_to(REPO)
    if root_macro:
        shutil.copytree(REPO / "integration_tests/macros", project.root / "macros", dirs_exist_ok=True)
    return project
