"""`ci` on the shapes that real projects and checkouts have. DuckDB, since none of this depends on the warehouse."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbt_dex import Dex
from dbt_dex.sql.cosmetic_changes import same_template
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE, Sandbox
from tests.support.branches import branch, classes, commit, contents, fail_on, ran, reasons, start
from tests.support.common import SHOP, codes, git, only, plain_dbt

STAGING, REVENUE = "models/stg_orders.sql", "models/revenue.sql"
ONE_FILE = {"profiles.yml": PROFILES_FILE.replace("prod.duckdb", "dev.duckdb")}
DOUBLED = {REVENUE: SHOP[REVENUE].replace("sum(amount)", "sum(amount + amount)")}
COMMENT = {REVENUE: f"-- Paid orders only.\n{SHOP[REVENUE]}"}
FLAGGING = """
from dbt_dex import Finding, hookimpl

@hookimpl
def dex_validate(change):
    return [Finding("house_rule", "warning", "{}")] if change else []
"""


def review(project, files, **options):
    report = branch(project, files).dex.ci("main", **options)
    assert not report.errors
    return report


def test_fixed_schemas_snapshots_seeds_and_hooks_all_land_in_throwaway_schemas(shop):
    files = ONE_FILE | {
        "dbt_project.yml": PROJECT_FILE
        + "models: {+schema: marts}\nseeds: {+schema: raw}\n"
        + "on-run-start: ['create schema if not exists {{ target.schema }}_log']\n"
        + "on-run-end: ['create or replace table {{ target.schema }}_log.runs as select 1 as a']\n",
        "macros/names.sql": "{% macro generate_schema_name(name, node) %}{{ name or 'marts' }}{% endmacro %}",
        "seeds/rates.csv": "status,rate\npaid,1\ncancelled,0\n",
        "models/more.yml": "sources: [{name: files, schema: raw, tables: [{name: rates}]}]",
        "models/picked.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('stg_orders') }}",
        "models/rated.sql": "{{ config(materialized='external', location='rated.csv') }}"
        "select order_id, rate from {{ ref('picked') }} join {{ source('files', 'rates') }} using (status)",
        "snapshots/history.sql": "{% snapshot history %}{{ config(target_schema='snapshots', unique_key='order_id',"
        " strategy='check', check_cols='all') }} select * from {{ ref('rated') }}{% endsnapshot %}",
        "tests/kept.sql": "{{ config(store_failures=true) }} select * from {{ ref('rated') }} where rate < 0",
    }
    project = start(shop(files))
    for command in ("seed", "build"):
        assert plain_dbt(project, command, "--target", "prod")[0].success
    commit(project)
    was = contents(project.sql, "raw", "snapshots", "analytics_log"), project.read("rated.csv")
    report = review(project, {"seeds/rates.csv": "status,rate\npaid,2\ncancelled,0\n"})
    assert report.ok and classes(report) == {"rates": "data"}, str(report.findings)
    assert ran(report) == {"rates", "rated", "history"} and report.data["deferred"] == ["model.sandbox.stg_orders"]
    prefix = report.data["schemas"][0]
    assert [
        name.removeprefix(prefix) for name in report.data["schemas"] if not re.search("_next|_was|_full", name)
    ] == [
        "",
        "_dbt_test__audit",
        "_log",
        "_marts",
        "_raw",
        "_snapshots",
    ]
    assert (contents(project.sql, "raw", "snapshots", "analytics_log"), project.read("rated.csv")) == was

    report = review(project, {"models/orders.sql": "{{ config(schema='raw') }} select 1 as id"})
    assert codes(report, "error") == ["source_write"] and report.data["nodes"] == []


def test_production_in_another_file_is_read_and_no_file_is_left(shop):
    project = start(shop())
    (project.root / "dev.duckdb").rename(project.root / "prod.duckdb")
    assert plain_dbt(project, "run", "--target", "prod", "--target-path", "target/prod")[0].success
    was = (project.root / "prod.duckdb").read_bytes()
    joined = {
        "models/both.sql": "select o.id from {{ source('shop', 'orders') }} o join {{ ref('revenue') }} using (customer_id)"
    }
    for state in (None, project.root / "target/prod/manifest.json"):
        report = review(project, DOUBLED | joined, state=state)
        assert report.ok and classes(report) == {"revenue": "data", "both": "safe"}, report.findings
        assert ran(report) == {"revenue", "both"} and reasons(report, "revenue").startswith(
            "`revenue` rises by 12.50 (+100.0%)"
        )
    assert (project.root / "prod.duckdb").read_bytes() == was and not (project.root / "dev.duckdb").exists()


def test_metrics_and_unit_tests_follow_their_models_out_of_the_dev_schema(shop):
    semantic = """
models: [{name: days, time_spine: {standard_granularity_column: day}, columns: [{name: day, granularity: day}]}]
semantic_models:
  - name: orders
    model: ref('stg_orders')
    defaults: {agg_time_dimension: ordered_at}
    entities: [{name: sale, type: primary, expr: order_id}]
    dimensions: [{name: ordered_at, type: time, type_params: {time_granularity: day}}]
    measures: [{name: amount, agg: sum}]
metrics: [{name: sales, label: Sales, type: simple, type_params: {measure: amount}}]
unit_tests:
  - name: sums
    model: revenue
    given: [{input: ref('stg_orders'), rows: [{customer_id: 1, status: paid, amount: 2}]}]
    expect: {rows: [{customer_id: 1, revenue: 2}]}
"""
    project = start(
        shop(ONE_FILE | {"models/semantic.yml": semantic, "models/days.sql": "select date '2025-01-01' as day"})
    )
    assert plain_dbt(project, "run", "--target", "prod")[0].success
    report = review(project, {STAGING: SHOP[STAGING].replace("'cents'", "'cents * 2'")})
    assert report.ok and "from 21.5 to 43" in only(report, "metric_changed").message

    report = review(project, {"models/semantic.yml": semantic.replace("revenue: 2", "revenue: 3")})
    assert codes(report, "error") == ["test_failed"] and ran(report) == {"revenue"} and classes(report) == {}


def test_what_production_lacks_is_built_and_its_schemas_are_guarded(shop):
    project = start(shop(ONE_FILE))
    assert plain_dbt(project, "run", "--target", "prod", "--target-path", "target/prod")[0].success
    commit(project, {STAGING: SHOP[STAGING].replace("    status,\n", "    status,\n    cents,\n")})
    report = review(project, {REVENUE: SHOP[REVENUE].replace("as revenue", "as revenue, sum(cents) as cents")})
    assert (
        report.ok
        and ran(report) == {"stg_orders", "revenue"}
        and reasons(report, "revenue").startswith("It gains `cents`.")
    )

    # Here only the manifest says where production is.
    git(project.root, "switch", "main")
    commit(project, {"profiles.yml": PROFILES_FILE.rpartition("    prod")[0]})
    hook = "{{ config(post_hook='drop view analytics.revenue') }}"
    report = review(project, {REVENUE: hook + SHOP[REVENUE]}, state=project.root / "target/prod")
    assert codes(report, "error") == ["protected_schema"] and project.sql("select count(*) from analytics.revenue")
    assert "There is no" in project.dex.ci("main", project.root / "models").errors[0]
    assert "not a dbt manifest" in project.dex.ci("main", project.root / "target/prod/run_results.json").errors[0]


def test_only_what_the_branch_made_worse_fails_it(shop):
    files = {
        "tests/big.sql": "select * from {{ ref('stg_orders') }} where amount > 9.5",
        "tests/mild.sql": "{{ config(severity='warn') }} select * from {{ ref('stg_orders') }}",
        "models/broken.sql": "select nope from {{ ref('stg_orders') }}",
        "seeds/staff.csv": "email\nada@example.com\n",
    }
    project = start(shop(files))
    wider = {STAGING: SHOP[STAGING].replace("    status,\n", "    status,\n    cents,\n")}
    touched = {
        "models/broken.sql": f"-- To do.\n{files['models/broken.sql']}",
        "seeds/staff.csv": "email\nbo@example.com\n",
    }
    report = review(project, wider | touched)
    old = {finding.data["code"] for finding in report.findings if finding.code == "already_broken"}
    assert report.ok and old == {"test_failed", "unknown_column", "seed_personal_data"}, report.findings
    assert not [finding for finding in report.findings if "mild" in finding.message]
    assert ran(report) == {"stg_orders", "staff", "broken"} and "model.sandbox.revenue" in str(report.data["reused"])

    report = review(project, {STAGING: SHOP[STAGING].replace("'cents'", "'cents * 2'")})
    assert only(report, "test_failed").message.endswith("2 failing rows. On the base it finds 1.")
    assert report.exit_code == 1 and classes(report) == {"stg_orders": "breaking"}
    # The failure hides nothing below it.
    assert {node["node"]: node["status"] for node in report.data["nodes"]}["model.sandbox.revenue"] == "success"
    assert not [row for row in project.sql("select schema_name from duckdb_schemas()") if "dbt_dex" in row[0]]


def test_an_incremental_model_is_run_twice(shop):
    head = "{{ config(materialized='incremental') }} select * from {{ ref('ids') }}\n"
    tail = "{% if is_incremental() %}\nwhere id > (select max(id) from {{ this }})\n{% endif %}"
    files = {
        "models/ids.sql": "{{ config(materialized='ephemeral') }} select id from {{ source('shop', 'orders') }}",
        "models/log.sql": head + tail,
        "models/log.yml": "models: [{name: log, columns: [{name: id, data_tests: [unique]}]}]",
    }
    project = start(shop(files))
    report = review(project, {"models/log.sql": head + tail.replace(">", ">=")})
    assert "from 3 to 4 rows" in only(report, "incremental_diverges").message and not report.ok
    report = review(project, {"models/log.sql": head + tail.replace("max(id)", "max(id) + 1")})
    assert only(report, "incremental_diverges").data["scene"] == "slices"
    report = review(project, {"models/log.sql": head + tail.replace("max(id)", "coalesce(max(id), 0)")})
    assert report.ok and classes(report) == {"log": "unknown"}


def test_macros_vars_sources_and_deleted_models(shop):
    settings = PROJECT_FILE + "vars: {country: NL}\n"
    files = {
        "dbt_project.yml": settings,
        "models/local.sql": "select * from {{ ref('stg_customers') }} where country = '{{ var('country') }}'",
    }
    project, macro = start(shop(files)), "macros/to_units.sql"
    report = review(
        project,
        {macro: SHOP[macro].replace("100.0", "10.0"), "dbt_project.yml": settings.replace("NL", "DE"), REVENUE: None},
    )
    assert report.ok and classes(report) == {
        "revenue": "breaking",
        "local": "data",
        "stg_orders": "data",
        "stg_customers": "safe",
    }
    fail_on(report, "breaking")
    assert only(report, "fail_on").message == "With --fail-on breaking, this fails for `revenue` (breaking)."

    assert (
        review(project, {macro: "{# From cents. #}\n" + SHOP[macro].replace("cast(", "cast( /* safe */ ")}).data[
            "nodes"
        ]
        == []
    )
    report = review(project, {STAGING: None}, fail_on="never")
    assert report.ok and only(report, "dangling_reference").data["severity"] == "error"
    assert classes(report) == {"stg_orders": "breaking"} and "`revenue`" in reasons(report, "stg_orders")

    project.sql("create table raw.few as from raw.orders where id = 1")
    moved = SHOP["models/sources.yml"].replace("- name: orders", "- {name: orders, identifier: few}")
    report = review(project, {"models/sources.yml": moved}, fail_on="data")
    assert classes(report) == {"stg_orders": "data"} and codes(report, "error") == ["fail_on"]


def test_a_branch_cannot_loosen_its_review_or_run_its_own_plugin(shop):
    config = "plugins: [checks/rule.py]\n"
    files = {
        "dbt_project.yml": PROJECT_FILE + "vars: {dex_max_nodes: 1}\n",
        ".dex/config.yml": config,
        "checks/rule.py": FLAGGING.format("base"),
    }
    project = start(shop(files))
    marking = f"open({str(project.root / 'ran')!r}, 'w').close()\n"
    loosened = {
        "dbt_project.yml": PROJECT_FILE,
        ".dex/config.yml": "plugins: [checks/rule.py, checks/own.py]\ndisabled_plugins: [rows]\n",
        "checks/rule.py": marking + FLAGGING.format("branch"),
        "checks/own.py": marking,
        "profiles.yml": PROFILES_FILE.replace("dev.duckdb", "elsewhere.duckdb"),
    }
    report = review(project, DOUBLED | loosened, confirm=True)
    assert codes(report, "error") == ["too_many_nodes"] and only(report, "house_rule").message == "base"
    assert codes(report).count("guard_loosened") == 2 and "values_changed" in codes(report)
    assert not (project.root / "ran").exists() and "connects with that of `main`" in only(report, "unchecked").message

    assert review(project, {".dex/config.yml": ""}).exit_code == 3 and project.dex.ci("main", confirm=True).ok
    assert codes(review(project, {".dex/config.yml": "plugin: []"})) == ["invalid_file"]
    assert codes(
        Dex(branch(project, COMMENT).root, profiles_dir=project.root, target="prod").ci("main", fail_on="never"),
        "error",
    ) == ["production_target"]
    project.write({".dex/spend.json": "{}"})
    git(project.root, "add", "--force", ".dex/spend.json")
    assert "local state" in project.dex.ci("main").errors[0]


def test_a_fresh_checkout_of_a_subfolder_with_an_edited_package(shop, tmp_path):
    half = "{% macro part(value) %}{{ value }} / 2{% endmacro %}"
    project = shop({"packages.yml": "packages: [{local: ../kit}]", "models/half.sql": "select {{ kit.part(8) }} as n"})
    shutil.copytree(project.root, tmp_path / "data stack")
    repository = Sandbox(tmp_path)
    repository.write({"kit/dbt_project.yml": "name: kit\n", "kit/macros/part.sql": half})
    branch(start(repository), {"kit/macros/part.sql": half.replace("/ 2", "/ 4")})
    report = Dex(tmp_path / "data stack").ci("main")
    assert report.ok and classes(report) == {"half": "data"} and ran(report) == {"half"}, (
        report.findings,
        report.errors,
    )


def test_a_lock_file_that_moves_a_git_package(shop, tmp_path):
    kit, half = Sandbox(tmp_path), "{% macro part(value) %}{{ value }} / 2{% endmacro %}"
    kit.write({"dbt_project.yml": "name: kit\n", "macros/part.sql": half})
    start(kit)
    listed = {"packages.yml": f"packages: [{{git: '{tmp_path.as_uri()}', revision: main}}]"}
    project = shop(listed | {"models/half.sql": "select {{ kit.part(8) }} as n"})
    assert project.dex.deps().ok
    old = git(tmp_path, "rev-parse", "HEAD").strip()
    new = git(commit(kit, {"macros/part.sql": half.replace("/ 2", "/ 4")}).root, "rev-parse", "HEAD").strip()
    report = review(start(project), {"package-lock.yml": project.read("package-lock.yml").replace(old, new)})
    assert report.ok and classes(report) == {"half": "data"} and "unchecked" not in codes(report)


def test_changes_that_show_only_in_production_are_not_called_safe(shop):
    naming = "{% macro generate_schema_name(name, node) %}{{ name if name and target.name == 'prod' else target.schema }}{% endmacro %}"
    limited = SHOP[REVENUE] + "{% if target.name == 'prod' %} limit 5 {% endif %}"
    python = "def model(dbt, session):\n    return dbt.ref('stg_customers').limit(2)\n"
    project = start(shop({"macros/names.sql": naming, REVENUE: limited, "models/few.py": python}))
    edits = {
        "models/stg_customers.sql": "{{ config(schema='staging') }}" + SHOP["models/stg_customers.sql"],
        REVENUE: limited.replace("5", "6"),
        "models/few.py": python.replace("2", "1"),
    }
    report = review(project, edits)
    assert report.ok and classes(report) == {"stg_customers": "breaking", "revenue": "unknown", "few": "unknown"}

    report = review(project, {REVENUE: None, "models/income.sql": "{{ config(alias='revenue') }}" + limited})
    assert classes(report) == {"income": "unknown"}
    report = review(project, {"dbt_project.yml": PROJECT_FILE + "on-run-end: ['select 1']"})
    assert only(report, "unchecked").path == "dbt_project.yml"


def test_a_branch_that_starts_the_project(shop, tmp_path):
    project = shop()
    repository = start(Sandbox(tmp_path))
    shutil.copytree(project.root, tmp_path / "dbt")
    branch(repository, {})
    report = Dex(tmp_path / "dbt").ci("main")
    assert (
        report.ok
        and ran(report) == {"stg_customers", "stg_orders", "revenue"}
        and set(classes(report).values()) == {"safe"}
    )


@pytest.mark.parametrize("checkout", ["feature", "merged"])
def test_a_shallow_clone_works_or_says_what_to_fetch(shop, tmp_path, checkout):
    origin = branch(start(shop()), {"README.md": "Not dbt's."})
    git(origin.root, "switch", "main")
    commit(origin, DOUBLED)
    git(origin.root, "switch", "-c", "merged")
    git(origin.root, "merge", "--no-ff", "feature", "-m", "as GitHub does")
    git(tmp_path, "clone", "--depth", "1", "--branch", checkout, origin.root.as_uri(), ".")
    dex = Dex(tmp_path)
    assert "git fetch --unshallow origin +main:refs/remotes/origin/main" in dex.ci("main").errors[0]
    git(tmp_path, "fetch", "--depth", "1", "origin", "main:refs/remotes/origin/main")
    if checkout == "feature":
        subprocess.run(shlex.split(dex.ci("origin/main").errors[0].partition("Run: ")[2]), cwd=tmp_path, check=True)
    report = dex.ci("main")
    # What main did meanwhile is not the branch's.
    assert report.ok and report.diffs == [] and json.dumps(report.envelope())


WORDS = [
    "select",
    "a",
    ",",
    "'x -- y'",
    "{{ ref('b') }}",
    "{% if c %}",
    "1",
    "{% else %}",
    "2",
    "{% endif %}",
    "from",
    "t",
]
FILLERS = st.lists(
    st.sampled_from([" ", "\r\n\t", " -- it's\n", " /* ' */ ", " {# {{ #} "]), min_size=len(WORDS), max_size=len(WORDS)
)


@given(FILLERS, st.integers(0, len(WORDS) - 1), st.sampled_from(["z", "'x  -- y'", "{{ ref('c') }}", "-- {{ d }}\n"]))
def test_only_comments_and_spacing_are_cosmetic(fillers, at, other):
    def written(words):
        return "".join(word + filler for word, filler in zip(words, fillers, strict=True))

    assert same_template(" ".join(WORDS), written(WORDS), "duckdb")
    assert not same_template(" ".join(WORDS), written([*WORDS[:at], other, *WORDS[at + 1 :]]), "duckdb")
