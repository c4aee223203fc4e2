"""Reviews, plans, lineage and renames on a project that is written for dbt 2."""

import duckdb
import pytest

from dbt_dex.engine.semantic_rules import reads_yaml_on_models
from dbt_dex.testing import PROJECT_FILE
from dbt_dex.yaml.newer_scalars import load_as_dbt_2
from tests.support.branches import branch, classes, fail_on, ran, start
from tests.support.common import SHOP, assert_clean, codes, only

FOR_DBT_2 = (
    PROJECT_FILE
    + """\
  warn_error_options: {silence: [JinjaTypeCheckFailed]}
  use_v2_compatible_package_downloads: true
require-dbt-version: ">=2.0.0"
sync: {schema_refresh_interval: 1h}
models:
  +static_analysis: "off"
  +state: {lag_tolerance: 4h}
  +compute: remote
sources:
  +schema_origin: remote
"""
)
# `split` is a filter of dbt 2's Jinja only.
PAID = "select {{ 'order_id amount' | split | join(', ') }} from {{ ref('stg_orders') }}\n"
ASIDE = {"models/paid.sql": PAID, "models/total.sql": "select sum(amount) as total from {{ ref('paid') }}\n"}
ON_THE_MODEL = """\
models:
  - name: stg_orders
    semantic_model: {enabled: true}
    agg_time_dimension: ordered_at
    columns:
      - {name: order_id, entity: {type: primary, name: sale}}
      - {name: ordered_at, granularity: day, dimension: {type: time}}
    metrics:
      - {name: takings, label: Takings, type: simple, agg: sum, expr: amount}
"""
before_1_12 = pytest.mark.skipif(reads_yaml_on_models(), reason="this dbt reads it itself")


def commented(path):
    return {path: f"-- A note.\n{SHOP[path]}"}


def widened(path):
    return {path: SHOP[path].replace("select", "select 1 as one,")}


def unchecked(report, check):
    return [f.path for f in report.findings if f.code == "unchecked" and f.data["check"] == check]


def test_without_dbt_2_a_project_that_requires_it_is_checked_but_not_built(shop):
    project = shop({"dbt_project.yml": FOR_DBT_2})
    report = project.plan({"models/revenue.sql": "select nope from {{ ref('stg_orders') }}"})
    assert codes(report, "error") == ["unknown_column"] and unchecked(report, "dbt_2") == ["dbt_project.yml"]
    assert not project.dex.dbt("run").ok


def test_a_requirement_of_another_dbt_1_still_holds(shop):
    report = shop().plan({"dbt_project.yml": f'{PROJECT_FILE}require-dbt-version: "<1.5.0"\n'})
    assert codes(report, "error") == ["parse_failed"]


@before_1_12
def test_a_semantic_model_that_dbt_1_passes_over_is_unchecked_where_a_change_reaches_it(shop):
    project = shop({"models/orders.yml": ON_THE_MODEL})
    assert unchecked(project.plan(widened("models/stg_orders.sql")), "semantic_yaml") == ["models/orders.yml"]
    assert_clean(project.plan(widened("models/stg_customers.sql")))
    assert only(project.dex.rename("column", "stg_orders.amount", "price"), "unproven").path == "models/orders.yml"


def test_settings_of_dbt_2_stop_nothing(shop, dbt_2):
    package = {
        "packages.yml": "packages: [{package: someone/extra, version: 1.0.0}]\n",
        "dbt_packages/extra/dbt_project.yml": "name: extra\nrequire-dbt-version: ['>=2.0.0', '<3.0.0']\n",
    }
    project = start(shop({"dbt_project.yml": FOR_DBT_2, **package}))
    report = branch(project, widened("models/revenue.sql")).dex.ci(base="main")
    assert_clean(report)
    assert classes(report) == {"revenue": "safe"} and "revenue" in ran(report)
    assert not (project.root / "package-lock.yml").exists()  # dbt 2 was left no package to look up.


def test_an_error_of_dbt_2_refuses_a_plan_at_its_line(shop, dbt_2):
    project = shop()
    entry = "models:\n  - name: revenue\n    config:\n      {}: table\n"
    fault = only(project.plan({"models/revenue.yml": entry.format("materialised")}), "parse_failed")
    assert (fault.path, fault.line) == ("models/revenue.yml", 4) and "materialised" in fault.message
    assert "dbt-dex-" not in fault.message and "<unknown>" not in fault.message
    assert_clean(project.plan({"models/revenue.yml": entry.format("materialized")}))


def test_an_old_error_of_dbt_2_is_no_pass(shop, dbt_2):
    project = shop({"models/old.sql": "select {{ [{'a': 1}] | sum(attribute='a') }} as a"})
    report = project.plan(commented("models/revenue.sql"))
    assert report.ok and report.data["verdict"] == "unknown" and unchecked(report, "dbt_2") == ["models/old.sql"]


def test_errors_of_dbt_2_quote_no_secret_or_row(shop, dbt_2, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2-hunter2")
    project = shop()
    for files in (
        {"models/x.sql": "{{ exceptions.raise_compiler_error(env_var('SHOP_PASSWORD')) }}"},
        {"models/x.yml": "unit_tests:\n  - {name: u, model: revenue, given: Lovelace, expect: {rows: []}}\n"},
    ):
        message = only(project.plan(files), "parse_failed").message
        assert message.startswith("dbt 2") and "hunter2" not in message and "Lovelace" not in message


def test_a_test_that_loses_its_model_is_still_an_error(shop, dbt_2):
    project = shop({"tests/some.sql": "select * from {{ ref('revenue') }} where false"})
    assert only(project.plan({"models/revenue.sql": None}), "dangling_reference").path == "tests/some.sql"


def test_a_model_that_only_dbt_2_loads_is_unchecked_and_the_rest_is_checked(shop, dbt_2):
    project = shop(ASIDE)
    assert_clean(project.plan(widened("models/stg_customers.sql")))
    for files in (
        widened("models/stg_orders.sql"),
        {"models/paid.sql": PAID.replace("amount", "status")},
        {"models/total.sql": "select 1 as total from {{ ref('paid') }}"},
    ):
        report = project.plan(files)
        assert report.ok and report.data["verdict"] != "same" and unchecked(report, "set_aside") == ["models/paid.sql"]
    assert "model.sandbox.total" in project.plan({"models/paid.sql": f"{PAID} limit 1"}).data["affected"]
    broken = project.plan({"models/stg_orders.sql": SHOP["models/stg_orders.sql"].replace("status,", "")})
    assert only(broken, "unknown_column").path == "models/revenue.sql"
    assert {"model.sandbox.stg_orders", "model.sandbox.total"} <= set(project.dex.lineage("paid").data["nodes"])


def test_a_rename_that_meets_it_is_not_proven(shop, dbt_2):
    project = shop(ASIDE | {"models/paid.sql": PAID.replace("amount'", "amo' ~ 'unt'")})
    for rename in (("column", "stg_orders.amount", "price"), ("model", "stg_orders", "orders")):
        report = project.dex.rename(*rename)
        assert not report.data["proven"] and "models/paid.sql" in [f.path for f in report.findings]
    assert project.dex.rename("column", "stg_customers.country", "land").data["proven"]


def test_ci_builds_nothing_that_is_set_aside(shop, dbt_2):
    project = start(shop(ASIDE))
    edit = {"models/stg_orders.sql": SHOP["models/stg_orders.sql"] + "where id < 3\n"}
    report = branch(project, edit | {"models/paid.sql": f"{PAID} limit 1"}).dex.ci(base="main")
    assert report.ok and ran(report) == {"stg_orders", "revenue"}, report.findings
    assert classes(report) == {"stg_orders": "data", "paid": "unknown"} and unchecked(report, "build")
    fail_on(report, "unknown")
    assert not report.ok


@pytest.mark.parametrize(
    ("condition", "old", "new", "same"),
    [
        ("var('few')", "false", "no", False),
        ("var('few')", "no", "true", True),
        ("var('few') | as_bool", "'false'", "'true'", False),
        ("var('few') | as_bool", "false", "'false'", True),
        ("var('few') | as_number == 1", "'0'", "'1'", False),
    ],
)
def test_a_var_is_read_as_dbt_2_reads_it(shop, dbt_2, condition, old, new, same):
    model = f"select id from {{{{ source('shop', 'orders') }}}} {{% if {condition} %}} where id = 1 {{% endif %}}"
    project, counts = start(shop({"models/m.sql": model, "dbt_project.yml": f"{PROJECT_FILE}vars: {{few: {old}}}"})), []
    for value in (old, new):
        project.write({"dbt_project.yml": f"{PROJECT_FILE}vars: {{few: {value}}}"})
        assert dbt_2(project, "run", "-s", "m").success
        counts += project.sql("select count(*) from dbt_dev.m")
    assert (project.dex.review().data["verdict"] == "same") == (counts[0] == counts[1]) == same


def test_scalars_are_those_of_dbt_2(shop, dbt_2):
    words = "no Yes on True NULL ~ 010 0o10 0x10 1_000 12:30 1e3 .5 5. +1 2020-01-01 0b11 -010 0 1.10 a 1.2.3".split()
    model = "-- {% for v in var('all') %}{{ v is string }}:{{ v }} {% endfor %}\nselect 1 as a"
    project = shop({"dbt_project.yml": f"{PROJECT_FILE}vars: {{all: [{', '.join(words)}]}}", "models/m.sql": model})
    assert dbt_2(project, "compile", "-s", "m").success
    theirs = project.read("target/compiled/sandbox/models/m.sql").split()[1 : len(words) + 1]
    assert [f"{isinstance(value, str)}:{value}" for value in map(load_as_dbt_2, words)] == theirs


READER = "select * from {{ ref('stg_orders') }}"
KINDS = {
    "macro": (
        "macros/nest.sql",
        {
            "macros/nest.sql": "{% macro outer(a) %}{% macro inner() %}1{% endmacro %}{{ inner() }}{% endmacro %}",
            "models/x.sql": "select {{ outer(1) }} as one from {{ ref('stg_orders') }}",
        },
    ),
    "branch": (
        "models/x.sql",
        {"models/x.sql": READER + "{% if execute %} limit {{ '1' | split | first }}{% endif %}"},
    ),
    "comparison": ("models/x.sql", {"models/x.sql": READER + "{% if 0 < 5 < 1 %} limit 0{% endif %}"}),
    "source": (
        "models/x.yml",
        {
            "models/x.yml": "sources: [{name: other, catalog: dev, schema: raw, tables: [{name: orders}]}]",
            "models/x.sql": READER + " where exists (from {{ source('other', 'orders') }})",
        },
    ),
    "seed": (
        "seeds/rates.json",
        {"seeds/rates.json": '[{"rate": 1}]', "models/x.sql": READER + ", {{ ref('rates') }}"},
    ),
    "package": (
        "dbt_packages/extra/models/deep/x.sql",
        {
            "packages.yml": "packages: [{local: extra}]",
            "dbt_packages/extra/dbt_project.yml": "name: extra",
            "dbt_packages/extra/models/deep/x.sql": READER + " limit {{ [1, none] | sort | length }}",
            "dbt_packages/extra/models/other/y.sql": "select 1 as one",
        },
    ),
    "error in a macro": (
        "models/x.sql",
        {
            "macros/least.sql": "{% macro least_of(a) %}{{ [a, none] | sort | length }}{% endmacro %}",
            "models/x.sql": READER + " limit {{ least_of(1) }}",
            **{f"models/other_{n}.sql": "select {{ least_of(2) }} as a" for n in range(4)},
        },
    ),
    "vars": ("vars.yml", {"vars.yml": "vars: {most: 1}", "models/x.sql": READER + " limit {{ var('most', 2) }}"}),
    "metrics": (
        "models/x.yml",
        {
            "models/x.yml": f"{ON_THE_MODEL}metrics: [{{name: so_far, label: S, type: cumulative, input_metric: takings}}]"
        },
    ),
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[before_1_12] if kind in ("vars", "metrics") else []) for kind in KINDS]
)
def test_what_else_is_set_aside(shop, dbt_2, kind):
    path, files = KINDS[kind]
    project = start(shop(files))
    report = branch(project, widened("models/stg_orders.sql")).dex.ci(base="main")
    assert report.ok and report.data["verdict"] == "unknown", (report.findings, report.errors)
    assert {*unchecked(report, "set_aside"), *unchecked(report, "semantic_yaml")} == {path}
    assert ("x" in ran(report)) == (kind == "source")  # A source is only read, where dbt 2 says that it is.
    assert_clean(project.plan(widened("models/stg_customers.sql")))


@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_an_edit_to_a_seed_that_only_dbt_2_loads_is_not_passed_over(shop, dbt_2, suffix):
    project = shop({"models/x.sql": "select * from {{ ref('rates') }}", "seeds/.keep": ""})
    seed = project.root / f"seeds/rates.{suffix}"
    duckdb.execute(f"copy (select 1 as rate) to '{seed}'")
    start(project)
    assert project.dex.review().data["verdict"] == "same"
    duckdb.execute(f"copy (select 77123 as rate) to '{seed}'")
    for report in (project.dex.review(), project.dex.ci(base="main")):
        assert report.ok and report.data["verdict"] == "unknown", (report.findings, report.errors)
        assert unchecked(report, "set_aside") == [f"seeds/rates.{suffix}"] and "77123" not in str(report)


def test_diff_compares_what_it_can_and_says_why_not_the_rest(shop, dbt_2):
    project = start(shop(ASIDE))
    project.write({"models/stg_orders.sql": SHOP["models/stg_orders.sql"] + "where id > 1\n"})
    assert "values_changed" in codes(project.dex.diff("revenue"))
    for model in ("paid", "total"):
        assert "set aside" in " ".join(project.dex.diff(model).errors)
