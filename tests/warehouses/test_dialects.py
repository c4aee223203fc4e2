"""Models that only one warehouse takes, each held to what plain dbt does with it."""

import json

import pytest

from tests.support.branches import branch, start
from tests.support.common import assert_clean, codes, only, plain_dbt
from tests.support.teams import CLOUD, checked, deployed, measuring, on, told, with_events

EVENTS = "{{ source('app', 'events') }}"
TABLE = "{{ config(materialized='table') }}"
DAILY = "materialized='incremental', partition_by={'field': 'made_at', 'data_type': 'timestamp'%s}"
OVERWRITING = (
    f"{{{{ config({DAILY % ''}, incremental_strategy='insert_overwrite') }}}} select id, made_at from {EVENTS}"
)
INGESTED = (
    f"{{{{ config({DAILY % ', time_ingestion_partitioning: true'}) }}}} select id, made_at from {EVENTS}".replace(
        "time_ingestion_partitioning", "'time_ingestion_partitioning'"
    )
)
NEWER = " {%% if is_incremental() %%} where made_at > %s {%% endif %%}"
FUNCTION = "{% call set_sql_header(config) %} create temp function twice(a int64) as (a * 2); {% endcall %}"
VARIABLE = "{{ config(materialized='table', sql_header='declare least_id int64 default 3;') }}"
NESTED = [{"name": "s.a", "data_type": "int64"}, {"name": "s.b", "data_type": "string"}]
CONTRACT = json.dumps({"models": [{"name": "m", "config": {"contract": {"enforced": True}}, "columns": NESTED}]})
HEADED = "{{ config(materialized='table', sql_header='%s') }} "
COUNTING = "with recursive c as (select 1 as n union all select n + 1 from c where n < 3) select n from c"
GUARDED = f"{{{{ config({DAILY % ''}, require_partition_filter=true) }}}} select id, made_at from {EVENTS}"
BEHIND_A_VIEW = {"p.sql": GUARDED, "v.sql": "select id, made_at from {{ ref('p') }}"}
ON_BIGQUERY = {
    "header with no semicolon": (HEADED % "declare lo int64 default 3" + "select lo", False),
    "variables named like other things": (
        HEADED % "declare c, n, day, kind, lo int64 default 3;" + f"with c as (select * except (kind) from {EVENTS})"
        " select date_trunc(made_at, day) as d, count(*) n from c where id > lo group by 1",
        True,
    ),
    "function that calls another": (
        HEADED % "declare lo int64; create temp function f(a int64) as (a); create temp function g(a int64) as (f(a));"
        + "select g(1) as a",
        True,
    ),
    "recursion in a merge": ("{{ config(materialized='incremental') }}" + COUNTING, False),
    "partition filter through a view": (
        BEHIND_A_VIEW | {"m.sql": f"{TABLE} select id from {{{{ ref('v') }}}} where made_at > '2026-03-02'"},
        True,
    ),
    "no partition filter through a view": (
        BEHIND_A_VIEW | {"m.sql": f"{TABLE} select made_at from {{{{ ref('v') }}}} where id > 0 group by made_at"},
        False,
    ),
    "max partition": (OVERWRITING + NEWER % "_dbt_max_partition", True),
    "max partition as a date": (OVERWRITING + NEWER % "date(_dbt_max_partition)", False),
    "max partition in a table": (f"{TABLE} select id from {EVENTS} where made_at > _dbt_max_partition", False),
    "ingestion time": (INGESTED + NEWER % "(select max(_PARTITIONTIME) from {{ this }})", True),
    "no ingestion time": (OVERWRITING + NEWER % "(select max(_PARTITIONTIME) from {{ this }})", False),
    "function": (f"{TABLE}{FUNCTION} select twice(id) as a from {EVENTS}", True),
    "function of text": (f"{TABLE}{FUNCTION} select twice(kind) as a from {EVENTS}", False),
    "function in a view": (f"{FUNCTION} select twice(id) as a from {EVENTS}", False),
    "variable": (f"{VARIABLE} select id, least_id from {EVENTS} where id > least_id", True),
    "variable and a typo": (f"{VARIABLE} select idd from {EVENTS} where id > least_id", False),
    "contract": ({"m.sql": f"{TABLE} select struct(id as a, kind as b) as s from {EVENTS}", "m.yml": CONTRACT}, True),
    "broken contract": (
        {"m.sql": f"{TABLE} select struct(id as a, id as b) as s from {EVENTS}", "m.yml": CONTRACT},
        False,
    ),
    "column with no name": (f"{TABLE} select id + 1 from {EVENTS}", False),
}


def agrees_with_dbt(engine, model, builds):
    project = with_events(engine, {})
    files = {f"models/{name}": text for name, text in (model if isinstance(model, dict) else {"m.sql": model}).items()}
    report = checked(project.plan(files))
    project.write(files)
    runs = [plain_dbt(project, "run", "--select", "+m") for _ in range(2)]
    assert all(result.success for result, _ in runs) == builds, runs[-1][1]
    assert report.ok == builds, told(report)


@on("bigquery")
@pytest.mark.parametrize("case", ON_BIGQUERY)
def test_bigquery_scripts_and_columns(engine, case):
    agrees_with_dbt(engine, *ON_BIGQUERY[case])


@on("bigquery")
def test_a_change_of_a_header_is_measured(engine):
    for model, old, new in ((ON_BIGQUERY["function"][0], "* 2", "* 3"), (ON_BIGQUERY["variable"][0], "3;", "4;")):
        files = {
            "models/m.sql": model.replace(EVENTS, "{{ source('shop', 'orders') }}").replace("id > least", "id < least")
        }
        project = start(engine.project(files | {"models/child.sql": "select * from {{ ref('m') }}"}))
        branch(project, {path: text.replace(old, new) for path, text in files.items()})
        report = checked(measuring(project).review("main"))
        assert report.data["verdict"] == "changes" and "model.sandbox.child" in report.data["value_diff"]


@on("bigquery")
def test_a_column_wins_over_a_variable_and_can_be_renamed(engine):
    model = (
        HEADED % "declare cents, lo int64 default 1;" + "select cents from {{ ref('stg_orders') }} where order_id > lo"
    )
    project = start(engine.project({"models/m.sql": model}))
    assert checked(project.dex.rename("column", "stg_orders.order_id", "sale_id")).data["proven"]
    branch(project, {"models/m.sql": model.replace("select cents", "select 1 as cents")})
    assert checked(measuring(project).review("main")).data["verdict"] == "changes"


@on("bigquery")
def test_what_reads_a_changed_function_of_a_header_is_built(engine):
    files = {
        "models/m.sql": ON_BIGQUERY["function"][0],
        "models/child.sql": f"{TABLE} select a from {{{{ ref('m') }}}}",
    }
    project = branch(deployed(engine, files), {"models/m.sql": files["models/m.sql"].replace("* 2", "* 3")})
    assert project.dex.build("--changed", "--quiet", "--confirm").ok and engine.tables(engine.dev) == {"m", "child"}


@on("bigquery", "redshift")
def test_dbt_puts_a_snapshot_and_a_test_in_a_subquery(engine):
    snapshot = "{%% snapshot s %%}{{ config(unique_key='n', strategy='check', check_cols='all') }}%s{%% endsnapshot %%}"
    for files in ({"snapshots/s.sql": snapshot % COUNTING}, {"tests/s.sql": COUNTING}):
        project = engine.project()
        assert "recursive" in only(project.plan(files), "bind_failed").message
        project.write(files)
        assert not plain_dbt(project, "build", "--select", "s")[0].success


@on("bigquery")
def test_a_table_that_requires_a_partition_filter(engine):
    daily = f"{{{{ config({DAILY % ''}, unique_key='id', require_partition_filter=true) }}}} select id, cents, made_at from {EVENTS}"
    recent = (
        "{{ config(materialized='table') }} select id from {{ source('big', 'daily') }} where made_at > '2026-03-02'"
    )
    source = f"sources: [{{name: big, schema: {engine.raw}, tables: [{{name: daily}}]}}]"
    project = deployed(engine, {"models/stored.sql": daily})
    engine.sql(f"create table {engine.raw}.daily clone {engine.prod}.stored")
    files = {
        "models/big.yml": source,
        "models/recent.sql": recent,
        "models/staged.sql": "select * from {{ source('big', 'daily') }}",
    }
    assert_clean(checked(project.plan(files)))
    assert only(project.plan(files | {"models/recent.sql": recent.replace("id", "idd")}), "unknown_column")
    unfiltered = project.plan(files | {"models/recent.sql": f"{TABLE} select id from {{{{ ref('staged') }}}}"})
    assert "without a filter" in only(unfiltered, "bind_failed").message
    branch(project, files | {"models/stored.sql": daily.replace("cents,", "cents * 2 as cents,")})
    assert checked(measuring(project).profile("big.daily")).data["tables"][0]["rows"] == 15
    report = checked(project.dex.ci("main"))
    assert "values_changed" in codes(report) and "production" in report.data["rehearsed"]["model.sandbox.stored"]


@on("bigquery")
def test_a_failed_login_names_its_cause(engine, tmp_path):
    project = engine.project(method="service-account", keyfile=str(tmp_path / "absent.json"))
    for report in (project.dex.doctor(), project.dex.build("--quiet"), project.dex.query("select 1 as a")):
        assert not report.ok and "absent.json" in " ".join(told(report)) and "AttributeError" not in str(told(report))
    assert "absent.json" in " ".join(told(project.plan({"models/a.sql": "select 1 as a"})))


WIDE = "named_struct(" + ", ".join(f"'f{n}', {n}" for n in range(30)) + ")"
HOOK = "pre_hook='create or replace temporary function twice(x int) returns int return 2 * x'"


@on("databricks")
def test_a_wide_struct_keeps_all_its_fields(engine):
    project = engine.project({"models/wide.sql": f"select {WIDE} as props"})
    reading = "select\n  props.f29 + 1 as a\nfrom {{ ref('wide') }}"
    assert_clean(checked(project.plan({"models/m.sql": reading})))
    assert not project.plan({"models/m.sql": reading.replace("f29", "f30")}).ok
    assert only(project.plan({"models/m.sql": reading.replace("props.f29", "idd")}), "unknown_column").line == 2
    retyped = project.plan({"models/wide.sql": f"select {WIDE.replace(', 29)', ', true)')} as props"})
    assert only(retyped, "column_retyped").data["type"].endswith("f29:boolean>")


@on("databricks")
@pytest.mark.parametrize("form", ["stream({})", "stream {}", "STREAM ( {} ) as s"])
@pytest.mark.parametrize("parent", ["{{ ref('stg_orders') }}", "{{ source('shop', 'orders') }}"])
def test_a_stream_is_bound_as_its_table(engine, form, parent):
    project = engine.project()
    model = f"{{{{ config(materialized='streaming_table') }}}} select status from {form.format(parent)}"
    assert_clean(checked(project.plan({"models/m.sql": model})))
    assert only(project.plan({"models/m.sql": model.replace("status", "state")}), "unknown_column")


@on("databricks")
def test_a_function_of_a_hook_and_a_hidden_column_are_unchecked(engine):
    project = engine.project()
    for model in (
        f"{{{{ config({HOOK}) }}}} select twice(1) as a",
        "select _metadata.file_path from {{ ref('revenue') }}",
    ):
        report = project.plan({"models/m.sql": model})
        assert report.ok and "unchecked" in codes(report), told(report)
    assert not project.plan({"models/m.sql": f"{{{{ config({HOOK}) }}}} select thrice(1) as a"}).ok


OWN = "{% materialization own, default %}{{ return({'relations': []}) }}{% endmaterialization %}"
NO_SELECT = {
    "bigquery": "{{ config(materialized='copy') }}\n-- {{ ref('revenue') }}",
    "databricks": "{{ config(materialized='metric_view') }}\nversion: 1.1\nsource: \"{{ ref('revenue') }}\"\n# it's YAML",
    "snowflake": "{{ config(materialized='semantic_view') }}\nTABLES (a as {{ ref('revenue') }}) METRICS (a.n as count(total))",
}


@on("duckdb", *CLOUD)
def test_a_materialization_that_is_no_select_is_unchecked(engine):
    project = engine.project({"macros/own.sql": OWN + OWN.replace("own", "semantic_view")})
    own = "{{ config(materialized='own') }} "
    for model in filter(None, [NO_SELECT.get(engine.name), f"{own}call refresh('{{{{ ref('revenue') }}}}');"]):
        report = project.plan({"models/m.sql": model, "models/child.sql": "select * from {{ ref('m') }}"})
        assert report.ok and report.data["verdict"] == "unknown" and "unchecked" in codes(report), told(report)
    assert only(project.plan({"models/m.sql": own + "select nope from {{ ref('revenue') }}"}), "unknown_column")
    adapters_own = {"snowflake": "dynamic_table", "databricks": "streaming_table"}.get(engine.name, "view")
    assert only(
        project.plan({"models/m.sql": f"{{{{ config(materialized='{adapters_own}') }}}} call f()"}), "not_a_select"
    )
