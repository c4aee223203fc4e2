"""`test` on production only reads."""

from tests.support.common import codes, install_package, only

TESTS = """
models:
  - name: revenue
    columns:
      - name: total
        tests:
          - not_null: {config: {store_failures: true}}
          - unique: {config: {store_failures_as: view}}
unit_tests:
  - name: sums
    model: revenue
    given: [{input: "ref('stg_orders')", rows: []}]
    expect: {rows: []}
"""
HOOKS = """
on-run-start: "create table {{ target.schema }}.started (id int)"
on-run-end: "create table {{ target.schema }}.ended (id int)"
query-comment: "{{ dbt_dex.guard_connection(node) }}"
"""


def production(engine, **options):
    files = {
        "models/tests.yml": TESTS,
        "tests/plain.sql": "select * from {{ ref('revenue') }} where total < 0",
        "tests/writes.sql": "{% do run_query('delete from ' ~ ref('revenue')) if execute %} select 1 where false",
    }
    project = install_package(engine.project(files, **options), root_macro=True)
    project.write({"dbt_project.yml": project.read("dbt_project.yml") + HOOKS})
    engine.sql(
        f"create schema {engine.prod}", f"create table {engine.prod}.revenue as select 1 as total union all select 1"
    )
    return project


def test_tests_run_and_nothing_is_written(engine):
    project = production(engine)
    report = project.dex.dbt("test", "--target", "prod", "--store-failures", "--quiet")
    statuses = {node["node"].split(".")[2]: node["status"] for node in report.data["nodes"]}
    assert statuses == {
        "not_null_revenue_total": "pass",
        "unique_revenue_total": "fail",
        "plain": "pass",
        "writes": "error",
    }, (report.findings, report.errors)
    assert only(report, "test_failed").data["failures"] == 1 and report.exit_code == 1
    hooks, unit_tests, stored = report.warnings
    assert "2 hooks" in hooks and "1 unit test:" in unit_tests and "4 tests" in stored
    schemas = f"select schema_name from information_schema.schemata where schema_name like '{engine.prod}%'"
    assert engine.sql(schemas) == [(engine.prod,)] and engine.tables(engine.prod) == {"revenue"}
    assert engine.sql(f"select count(*) from {engine.prod}.revenue") == [(2,)]
    if engine.name == "duckdb":
        assert codes(project.dex.dbt("retry", "--target", "prod", "--quiet"), "error") == ["production_target"]


def test_production_under_another_name_only_reads_too_and_needs_a_budget(postgres):
    project = production(postgres, schema=postgres.prod, budget="{}")
    report = project.dex.dbt("test", "--quiet")
    assert report.exit_code == 3 and report.data["read_only"] and not report.data["nodes"], report
