"""Will the edit build? The warehouse binds it, and everything that reads it."""

import pytest

from tests.support.common import SHOP, assert_clean, codes, only

STAGING, REVENUE = "models/stg_orders.sql", "models/revenue.sql"
NO_STATUS = {STAGING: SHOP[STAGING].replace("    status,\n", "")}
NO_DATE = {STAGING: SHOP[STAGING].replace(",\n    ordered_at", "")}
INCREMENTAL = """\
{{ config(materialized='incremental', unique_key='order_id') }}
select order_id, ordered_at
from {{ ref('stg_orders') }}
{% if is_incremental() %}
where ordered_at > (select max(ordered_at) from {{ this }})
{% endif %}
"""
STAR = "{% macro star(r) %}{{ adapter.get_columns_in_relation(r) | map(attribute='name') | join(', ') if execute }}{% endmacro %}"


@pytest.mark.parametrize(
    ("old", "new", "code", "line", "hint"),
    [
        ("sum(amount)", "sum(amuont)", "unknown_column", 3, "`amount`"),
        ("where status", "where statsu", "unknown_column", 5, "`status`"),
        ("where", "cross join {{ ref('stg_customers') }}\nwhere", "ambiguous_column", 7, "table's name"),
        ("sum(amount)", "sum(status)", "bind_failed", 3, None),
        ("group by customer_id\n", "", "bind_failed", 2, None),
        ("sum(amount) as", "sum(amount) as as", "bind_failed", 3, None),
        ("sum(amount)", "{{ to_unit('amount') }}", "unknown_macro", 3, "`to_units`"),
        ("'stg_orders'", "'stg_order'", "dangling_reference", 4, "`stg_orders`"),
        ("ref('stg_orders')", "source('shop', 'ordres')", "dangling_reference", 4, "`shop.orders`"),
        ("select", "{{ config(materialized='tabel') }} select", "unknown_materialization", 1, "`table`"),
        ("where", "{% if %} where", "parse_failed", 5, None),
        ("group by customer_id", "group by customer_id;", "not_a_select", 6, None),
        (
            "group by customer_id",
            "group by 1) as q; drop table raw.orders; select * from (select 1",
            "not_a_select",
            6,
            None,
        ),
    ],
)
def test_a_faulty_model_is_refused_at_its_source_line(shop, old, new, code, line, hint):
    project = shop()
    report = project.plan({REVENUE: SHOP[REVENUE].replace(old, new, 1)})
    finding = only(report, code)
    assert (report.exit_code, finding.path, report.data["plan_id"]) == (1, REVENUE, None)
    assert finding.line in ((2, 7) if code == "ambiguous_column" else (line,))
    assert hint is None or hint in finding.fix
    assert project.read(REVENUE) == SHOP[REVENUE]
    assert project.sql("select count(*) from raw.orders") == [(3,)]


def test_lines_are_counted_in_the_file_not_in_the_compiled_sql(shop):
    sql = "\n\n{# note\n#}\nselect\n{% for s in ['a', 'b', 'c'] %}\n  status = '{{ s }}' as is_{{ s }},\n{% endfor %}\n  -- amont\n  amont\nfrom {{ ref('stg_orders') }}\n"
    assert only(shop().plan({"models/flags.sql": sql}), "unknown_column").line == 10


def test_a_sound_edit_lists_its_columns_and_who_is_downstream(shop):
    edited = (
        SHOP[STAGING]
        .replace("    ordered_at", "    id + 1 as next_id")
        .replace("id as order_id", "id::text as order_id")
    )
    report = shop().plan({STAGING: edited})
    assert_clean(report)
    assert report.data["columns"]["model.sandbox.stg_orders"] == {
        "added": [{"name": "next_id", "type": "INTEGER"}],
        "removed": [{"name": "ordered_at", "type": "TIMESTAMP"}],
        "retyped": [{"name": "order_id", "type": "VARCHAR", "was": "INTEGER"}],
    }
    assert {"column_added", "column_removed", "column_retyped"} <= set(codes(report))
    assert report.data["affected"] == ["model.sandbox.revenue"]


def test_the_walk_stops_where_columns_are_unchanged(shop):
    report = shop().plan({STAGING: f"-- reviewed\n{SHOP[STAGING]}"})
    assert report.findings == []
    assert report.data["checked"] == ["model.sandbox.stg_orders"]


def test_every_reader_of_a_dropped_column_is_named(shop):
    project = shop(
        {
            "models/passes.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('stg_orders') }}",
            "models/wide.sql": "select * from {{ ref('passes') }}",
            "models/deep.sql": "select wide.ordered_at from {{ ref('wide') }}",
            "models/metricflow_time_spine.sql": "select * from {{ ref('wide') }}",
            "models/contracted.sql": "select * exclude (customer_id, status, amount) from {{ ref('wide') }}",
            "tests/recent.sql": "select * from {{ ref('stg_orders') }} where ordered_at > now()",
            "snapshots/history.sql": "{% snapshot history %}{{ config(unique_key='order_id', strategy='timestamp', updated_at='ordered_at') }}\nselect * from {{ ref('wide') }}{% endsnapshot %}",
            "models/schema.yml": """
models:
  - name: wide
    columns: [{name: ordered_at, data_tests: [not_null]}]
  - name: metricflow_time_spine
    time_spine: {standard_granularity_column: ordered_at}
    columns: [{name: ordered_at, granularity: day}]
  - name: contracted
    config: {contract: {enforced: true}}
    columns: [{name: order_id, data_type: int}, {name: ordered_at, data_type: timestamp}]
unit_tests:
  - name: sums_paid_orders
    model: revenue
    given: [{input: ref('stg_orders'), rows: [{customer_id: 1, status: paid, amount: 2, ordered_at: '2025-01-01'}]}]
    expect: {rows: [{customer_id: 1, revenue: 2}]}
semantic_models:
  - name: sales
    model: ref('wide')
    defaults: {agg_time_dimension: day}
    entities: [{name: order_id, type: primary}]
    dimensions: [{name: day, expr: current_date, type: time, type_params: {time_granularity: day}}]
    measures: [{name: total, agg: sum, expr: amount}, {name: last_order, agg: max, expr: ordered_at}]
""",
        }
    )
    report = project.plan(NO_DATE)
    errors = {(f.code, f.node.split(".")[2]) for f in report.findings if f.severity == "error"}
    assert errors == {
        ("unknown_column", "deep"),
        ("unknown_column", "recent"),
        ("unknown_column", "history"),
        ("unknown_column", "not_null_wide_ordered_at"),
        ("time_spine_broken", "metricflow_time_spine"),
        ("contract_broken", "contracted"),
        ("fixture_mismatch", "revenue"),
        ("semantic_broken", "sales"),
    }
    assert {f.column for f in report.findings if f.severity == "error"} == {"ordered_at"}
    assert all(f.path and f.line for f in report.findings if f.severity == "error")
    # The same readers stay quiet about a change that keeps what they read.
    kept = SHOP[STAGING].replace("    status,", "    upper(status) as status,")
    report = project.plan({STAGING: kept.replace("customer_id", "customer_id::bigint as customer_id")})
    assert report.ok and set(codes(report, "warning")) <= {"rows_changed", "incremental_schema_change"}
    assert "will fail" not in only(report, "incremental_schema_change").message


def test_a_drop_is_accepted_together_with_the_edits_to_its_readers(shop):
    project = shop()
    assert only(project.plan(NO_STATUS), "unknown_column").node == "model.sandbox.revenue"
    assert_clean(project.plan(NO_STATUS | {REVENUE: SHOP[REVENUE].replace("where status = 'paid'\n", "")}))


def test_a_column_that_is_only_documented_gives_a_warning(shop):
    report = shop({"models/docs.yml": "models:\n  - name: stg_orders\n    columns:\n      - name: ordered_at\n"}).plan(
        NO_DATE
    )
    finding = only(report, "documented_column_missing")
    assert (report.ok, finding.severity, finding.path, finding.line) == (True, "warning", "models/docs.yml", 4)


@pytest.mark.parametrize("body", ["{{ column }}_x", "{{ helper(column) }}"])
def test_a_macro_edit_that_breaks_its_callers_names_them(shop, body):
    report = shop().plan({"macros/to_units.sql": f"{{% macro to_units(column) %}}{body}{{% endmacro %}}"})
    assert [f.node for f in report.findings if f.severity == "error"] == ["model.sandbox.stg_orders"]


def test_a_macro_reached_only_by_dispatch_at_run_time_counts_too(shop):
    macros = "{% macro pick() %}{{ adapter.dispatch('pick')() }}{% endmacro %}"
    project = shop(
        {
            "macros/pick.sql": macros,
            "macros/default.sql": "{% macro default__pick() %}status{% endmacro %}",
            "models/picked.sql": "select {{ pick() if execute }} from {{ ref('stg_orders') }}",
        }
    )
    report = project.plan({"macros/duck.sql": "{% macro duckdb__pick() %}nothing{% endmacro %}"})
    assert only(report, "unknown_column").node == "model.sandbox.picked"


def test_a_var_edit_that_breaks_its_users_names_them(shop):
    project = shop({"models/picked.sql": "select {{ var('pick', 'status') }} from {{ ref('stg_orders') }}"})
    settings = project.read("dbt_project.yml")
    assert (
        only(project.plan({"dbt_project.yml": settings + "vars: {pick: nope}\n"}), "unknown_column").node
        == "model.sandbox.picked"
    )
    assert project.plan({"dbt_project.yml": settings + "vars: {pick: amount}\n"}).data["changed"] == [
        "model.sandbox.picked"
    ]


def test_disabling_a_model_that_another_reads_is_refused(shop):
    project = shop({"tests/t.sql": "select 1 from {{ ref('revenue') }}"})
    off = "{{ config(enabled=false) }}"
    assert "is disabled" in only(project.plan({STAGING: off + SHOP[STAGING]}), "dangling_reference").message
    assert_clean(project.plan({REVENUE: off + SHOP[REVENUE]}))


def test_a_cycle_is_refused(shop):
    assert "revenue" in only(shop().plan({STAGING: "select * from {{ ref('revenue') }}"}), "cycle").message


def test_a_delete_names_every_survivor_that_reads_it(shop):
    project = shop(
        {
            "models/other.sql": "select * from {{ ref('stg_orders') }}",
            "tests/t.sql": "select 1 from {{ ref('stg_orders') }}",
        }
    )
    report = project.plan({STAGING: None})
    assert {f.path for f in report.findings if f.code == "dangling_reference"} == {
        REVENUE,
        "models/other.sql",
        "tests/t.sql",
    }
    renamed = {
        path: project.read(path).replace("stg_orders", "orders")
        for path in (REVENUE, "models/other.sql", "tests/t.sql")
    }
    assert_clean(project.plan({STAGING: None, "models/orders.sql": SHOP[STAGING], **renamed}))


def test_a_test_left_behind_by_a_delete_is_refused_and_a_yaml_entry_is_warned_about(shop):
    entry = "models:\n  - name: revenue\n    columns: [{name: revenue, data_tests: [not_null]}]\n"
    project = shop({"models/docs.yml": entry, "tests/t.sql": "select 1 from {{ ref('revenue') }}"})
    assert only(project.plan({REVENUE: None}), "dangling_reference").path == "tests/t.sql"
    report = project.plan({REVENUE: None, "tests/t.sql": None})
    assert report.ok and only(report, "orphan_entry").line == 2


def test_both_branches_of_an_incremental_model_are_bound(shop):
    project = shop()
    assert_clean(project.plan({"models/inc.sql": INCREMENTAL}))
    finding = only(
        project.plan({"models/inc.sql": INCREMENTAL.replace("max(ordered_at)", "max(orderd_at)")}), "unknown_column"
    )
    assert finding.line == 5 and "incremental run" in finding.message
    assert (
        only(
            project.plan({"models/inc.sql": INCREMENTAL.replace("='order_id'", "='order_key'")}), "unknown_column"
        ).line
        == 1
    )
    strategy = INCREMENTAL.replace("unique_key", "incremental_strategy='delete+insrt', unique_key")
    assert "delete+insert" in only(project.plan({"models/inc.sql": strategy}), "unknown_materialization").fix


@pytest.mark.parametrize(
    ("setting", "outcome"),
    [("ignore", "will not get it"), ("fail", "will fail"), ("sync_all_columns", "null in the existing")],
)
def test_an_incremental_model_that_gains_a_column_follows_on_schema_change(shop, setting, outcome):
    model = INCREMENTAL.replace("unique_key", f"on_schema_change='{setting}', unique_key")
    report = shop({"models/inc.sql": model}).plan({"models/inc.sql": model.replace("order_id,", "order_id, status,")})
    assert report.ok and outcome in only(report, "incremental_schema_change").message


def test_unusual_but_valid_models_are_accepted(shop):
    report = shop().plan(
        {
            "models/branches.sql": "{% if target.name == 'dev' %}select 1 as a{% else %}select 2 as a{% endif %}",
            "macros/whole.sql": "{% macro whole() %}select * from {{ ref('stg_orders') }}{% endmacro %}",
            "models/one_call.sql": "{{ whole() }}",
            "models/looped.sql": "{% for n in range(3) %}select {{ n }} as n {{ 'union all' if not loop.last }} {% endfor %}",
            "models/exotic.sql": "from {{ ref('stg_orders') }} select columns('.*_id'), [x + 1 for x in [1]] as l, total: amount",
            "models/commented.sql": "select 'a; delete from b' as update -- the end",
            "models/shadowed.sql": "with stg_orders as (select 1 as x) select * from stg_orders, {{ ref('stg_orders') }} o",
            "models/qualified.sql": "select {{ ref('stg_orders') }}.amount, '{{ ref('stg_orders') }}' as origin from {{ ref('stg_orders') }}",
            "models/pivoted.sql": "pivot {{ ref('stg_orders') }} on status using sum(amount) group by customer_id",
            "models/from_pivot.sql": "select paid, cancelled from {{ ref('pivoted') }}",
            "models/typed.sql": "select null as nothing, {'a': [1]} as nested, 'x'::enum('x') as kind, 1 as \"two \"\"words\"",
            "models/from_typed.sql": 'select nested.a[1] as a, kind, nothing, "two ""words" from {{ ref(\'typed\') }}',
            "analyses/look.sql": "select * from {{ ref('revenue') }};\n",
        }
    )
    assert_clean(report)


def test_introspection_sees_the_planned_columns_and_rows(shop):
    values = "{% set r = run_query('select distinct status from ' ~ ref('stg_orders') ~ ' order by 1') %}"
    project = shop(
        {
            "macros/star.sql": STAR,
            "models/starred.sql": "select {{ star(ref('stg_orders')) }} from {{ ref('stg_orders') }}",
            "models/by_status.sql": values
            + "select {% for v in (r.columns[0] if execute else []) %}1 as {{ v }}, {% endfor %} 0 as n",
        }
    )
    assert project.dex.build("--quiet").ok
    report = project.plan(
        {STAGING: SHOP[STAGING].replace("    status,", "    'is_' || status as status,\n    1 as extra,")}
    )
    assert_clean(report)
    assert report.data["columns"]["model.sandbox.starred"]["added"] == [{"name": "extra", "type": "INTEGER"}]
    assert [column["name"] for column in report.data["columns"]["model.sandbox.by_status"]["added"]] == [
        "is_cancelled",
        "is_paid",
    ]


def test_a_new_model_on_a_new_model_and_a_new_seed_is_bound(shop):
    files = {
        "seeds/rates.csv": "country,rate\nNL,0.21\n",
        "models/a.sql": "select * from {{ ref('stg_customers') }} join {{ ref('rates') }} using (country)",
        "models/b.sql": "select sum(rate) as rate from {{ ref('a') }}",
    }
    project = shop()
    assert_clean(project.plan(files))
    assert (
        only(project.plan(files | {"seeds/rates.csv": "country,rate\nNL,high\n"}), "bind_failed").node
        == "model.sandbox.b"
    )
    assert project.sql("select count(*) from information_schema.tables") == [(2,)]


def test_code_wins_over_a_stale_table(shop):
    project = shop()
    assert project.dex.build("--quiet").ok
    project.write({STAGING: SHOP[STAGING].replace("ordered_at", "ordered_at as placed_at")})
    assert_clean(project.plan({"models/new.sql": "select placed_at from {{ ref('stg_orders') }}"}))
    assert codes(project.plan({"models/new.sql": "select ordered_at from {{ ref('stg_orders') }}"}), "error") == [
        "unknown_column"
    ]


def test_a_source_that_a_seed_loads_is_bound_from_the_seed(dex_project):
    project = dex_project(
        {
            "seeds/raw_items.csv": "id\n1\n",
            "models/s.yml": "sources: [{name: s, schema: dbt_dev, tables: [{name: raw_items}]}]",
        }
    )
    assert_clean(project.plan({"models/a.sql": "select id from {{ source('s', 'raw_items') }}"}))
    assert not (project.root / "dev.duckdb").exists()


def test_python_models_docs_blocks_and_yaml_snapshots_are_accepted(shop):
    report = shop().plan(
        {
            "models/py.py": "def model(dbt, session):\n    return dbt.ref('stg_orders')\n",
            "models/after_py.sql": "select anything from {{ ref('py') }}",
            "models/notes.md": "{% docs note %}Text.{% enddocs %}",
            "snapshots/s.yml": "snapshots:\n  - name: history\n    relation: ref('stg_orders')\n    config: {unique_key: order_id, strategy: check, check_cols: [status]}\n",
            "models/current.sql": "select order_id from {{ ref('history') }} where dbt_valid_to is null",
        }
    )
    assert report.ok and codes(report, "warning") == ["unchecked"]
    assert only(report, "unchecked").data["nodes"] == ["model.sandbox.py", "model.sandbox.after_py"]


def test_a_reader_that_was_already_broken_is_not_held_against_the_plan(shop):
    report = shop({"models/old.sql": "select gone from {{ ref('stg_orders') }}"}).plan(NO_DATE)
    assert report.ok and only(report, "already_broken").node == "model.sandbox.old"


@pytest.mark.parametrize(
    "broken",
    [
        {"models/old.sql": "select * from {{ ref('gone') }}", "models/older.sql": "select * from {{ ref('old') }}"},
        {"models/old.sql": "select {{ "},
        {"models/old.yml": "models: [\n"},
    ],
)
def test_a_project_that_dbt_cannot_parse_is_still_planned_on(shop, broken):
    project = shop(broken)
    report = project.plan(NO_DATE)
    assert report.ok and "already_broken" in codes(report)
    assert codes(project.plan(NO_STATUS), "error") == ["unknown_column"]
    assert_clean(project.plan(dict.fromkeys(broken)))


def test_a_write_while_compiling_never_runs(shop):
    project = shop()
    report = project.plan({"models/a.sql": "{% do run_query('delete from raw.orders') %} select 1 as a"})
    assert codes(report, "error") == ["source_write"]
    report = project.plan({"models/a.sql": "{% do run_query('create table raw.made as select 1') %} select 1 as a"})
    assert report.data["unchecked"] == ["binding"]
    assert project.sql("select count(*) from raw.orders") == [(3,)]
    assert project.sql("select count(*) from information_schema.tables") == [(2,)]


def test_hooks_are_rendered_and_put_to_the_guard(shop):
    project = shop()

    def with_hook(sql):
        return project.plan(
            {"models/a.sql": f"{{{{ config(materialized='table', post_hook={sql!r}) }}}} select 1 as a"}
        )

    assert codes(with_hook("delete from raw.orders")) == ["source_write"]
    assert codes(with_hook("{{ no_such_macro() }}")) == ["unknown_macro"]
    assert codes(with_hook("delete from {{ this }} where a is null")) == []


def test_what_a_hook_creates_is_unchecked_not_refused(shop):
    model = "{{ config(pre_hook='create or replace macro twice(x) as x * 2') }} select twice(1) as a"
    project = shop()
    assert project.plan({"models/a.sql": model}).data["unchecked"] == ["binding", "hooks"]
    assert codes(project.plan({"models/a.sql": model.replace("select twice", "select thrice")})) == ["bind_failed"]


def test_a_source_that_dev_lacks_refuses_only_a_change_that_starts_to_read_it(shop):
    project = shop()
    project.sql("drop table raw.customers")
    assert codes(project.plan({"models/stg_customers.sql": SHOP["models/stg_customers.sql"] + "where id > 0"})) == [
        "unchecked"
    ]
    assert codes(project.plan({"models/new.sql": "select * from {{ source('shop', 'customers') }}"})) == [
        "source_missing"
    ]


def test_with_no_warehouse_the_plan_says_what_was_unchecked(shop):
    project = shop()
    project.write({"dev.duckdb": "not a database"})
    report = project.plan({REVENUE: SHOP[REVENUE].replace("sum(amount)", "sum(amuont)")})
    assert report.ok and report.data["unchecked"] == ["binding"]
    assert "out of reach" in only(report, "unchecked").message
    assert codes(project.plan({REVENUE: "delete from x"})) == ["not_a_select"]


def test_contract_types_and_extra_columns_are_checked(shop):
    contract = "models:\n  - name: revenue\n    config: {contract: {enforced: true}}\n    columns:\n      - {name: customer_id, data_type: int4}\n      - {name: revenue, data_type: 'numeric(38, 2)'}\n"
    project = shop()
    assert_clean(project.plan({"models/c.yml": contract}))
    assert only(project.plan({"models/c.yml": contract.replace("int4", "text")}), "contract_broken").line == 5
    assert (
        "does not list"
        in only(project.plan({"models/c.yml": contract.rpartition("      - ")[0]}), "contract_broken").message
    )


@pytest.mark.parametrize(
    ("given", "expect", "fits"),
    [
        ('format: csv, rows: "customer_id,amount\\n1,2"', "rows: [{revenue: 2}]", True),
        ('format: csv, rows: "customer_id,amont\\n1,2"', "rows: [{revenue: 2}]", False),
        ('format: sql, rows: "select 1 as customer_id, 2 as amount"', "rows: []", False),
        ("rows: []", "rows: [{revenu: 2}]", False),
        ("rows: []", "format: sql, rows: 'select 1 as customer_id, 2 as revenue'", True),
        ("rows: []", "format: sql, rows: 'select 1 as customer_id'", False),
    ],
)
def test_unit_test_fixtures_of_every_format(shop, given, expect, fits):
    yaml = f"unit_tests:\n  - name: u\n    model: revenue\n    given: [{{input: ref('stg_orders'), {given}}}]\n    expect: {{{expect}}}\n"
    assert codes(shop().plan({"models/u.yml": yaml})) == ([] if fits else ["fixture_mismatch"])


def test_a_planned_package_is_installed_out_of_sight(shop, tmp_path):
    (tmp_path / "macros").mkdir()
    (tmp_path / "dbt_project.yml").write_text("name: kit\n")
    (tmp_path / "macros/one.sql").write_text("{% macro one() %}1{% endmacro %}")
    project = shop()
    assert_clean(
        project.plan(
            {"packages.yml": f"packages:\n  - local: {tmp_path}\n", "models/a.sql": "select {{ kit.one() }} as a"}
        )
    )
    assert not (project.root / "dbt_packages").exists()
    assert project.plan({"packages.yml": "packages:\n  - local: nowhere\n"}).data["unchecked"] == ["packages"]


def test_yaml_edited_with_its_time_kept_is_read_again(shop):
    import os

    project = shop()
    assert_clean(project.plan(NO_DATE))
    file = project.root / "models/sources.yml"
    times = file.stat()
    file.write_text(file.read_text().replace("name: customers", "name: clients\n        identifier: customers"))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert project.plan({"models/stg_customers.sql": "select * from {{ source('shop', 'clients') }}"}).ok


def test_planning_leaves_the_project_and_the_warehouse_untouched(shop):
    project = shop()

    def contents():
        return {
            path: path.read_bytes() for path in project.root.rglob("*") if path.is_file() and ".dex" not in path.parts
        }

    before = contents()
    assert project.plan(NO_DATE | {"models/new/deep.sql": "select 1 as a"}).ok
    assert contents() == before


def test_what_only_a_run_would_stumble_over_is_refused_and_its_sound_twin_is_not(shop):
    project = shop()
    narrower = "{{ config(materialized='incremental'%s) }} select order_id {%% if not is_incremental() %%}, amount {%% endif %%} from {{ ref('stg_orders') }}"
    assert "lacks `amount`" in only(project.plan({"models/m.sql": narrower % ""}), "bind_failed").message
    assert project.plan({"models/m.sql": narrower % ", on_schema_change='append_new_columns'"}).ok
    assert codes(project.plan({"models/m.sql": "{{ config(alias='REVENUE') }} select 1 as a"}), "error") == [
        "name_taken"
    ]
    for config, code in (
        ("materialized='materialized_view'", "unknown_materialization"),
        ("database='no'", "bind_failed"),
    ):
        assert codes(project.plan({"models/m.sql": f"{{{{ config({config}) }}}} select 1 as a"}), "error") == [code]
    checked = "models: [{name: m, config: {contract: {enforced: true}}, columns: [{name: a, data_type: int, constraints: [{type: check, expression: %s > 0}]}]}]"
    for name, errors in (("a", []), ("b", ["contract_broken"])):
        assert codes(project.plan({"models/m.sql": "select 1 as a", "models/m.yml": checked % name}), "error") == errors
    hooked = project.read("dbt_project.yml") + "on-run-start: ['%s']\n"
    assert codes(project.plan({"dbt_project.yml": hooked % "delete from raw.orders"}), "error") == ["source_write"]
    assert_clean(project.plan({"dbt_project.yml": hooked % "select 1"}))
    override = project.plan({"macros/m.sql": "{% macro create_table_as(a) %}{% endmacro %}"})
    assert "create_table_as" in only(override, "unchecked").message
    assert codes(project.plan({"models/a.sql": "select 1", "models/a.sql/b.sql": "select 1"})) == ["invalid_edit"]


def test_postgres_refuses_an_index_on_no_column_and_a_name_that_is_too_long(postgres):
    project = postgres.project()
    indexed = "{{ config(materialized='table', indexes=[{'columns': ['%s']}]) }} select 1 as a"
    assert project.plan({"models/m.sql": indexed % "a"}).ok
    assert codes(project.plan({"models/m.sql": indexed % "b"}), "error") == ["unknown_column"]
    assert codes(project.plan({f"models/{'m' * 64}.sql": "select 1 as a"}), "error") == ["bind_failed"]


def test_postgres_refuses_a_record_column_unless_it_is_never_stored(postgres):
    project, model = postgres.project(), "{{ config(materialized='%s') }} select row(1, 2) as r"
    assert only(project.plan({"models/m.sql": model % "table"}), "bind_failed").column == "r"
    assert project.plan({"models/m.sql": model % "ephemeral"}).ok


def test_a_tests_thresholds_and_incremental_predicates_are_bound(engine):
    def test(name, **config):
        return {"accepted_values": {"name": name, "arguments": {"values": ["paid"]}, "config": config}}

    tests = [
        test("bad_calc", fail_calc="sum(nope)"),
        test("bad_limit", warn_if="more than 3"),
        test("sound", fail_calc="coalesce(sum(n_records), 0)", error_if="> 10"),
    ]
    predicates = {
        "bad_name": "DBT_INTERNAL_DEST.nope > 1",
        "bad_syntax": "order_id >",
        "aliased": "DBT_INTERNAL_DEST.order_id > 1",
        "bare": "order_id > 1",
    }
    model = "{{ config(materialized='incremental', unique_key='order_id', incremental_strategy='delete+insert', incremental_predicates=['%s']) }} select order_id from {{ ref('stg_orders') }}"
    files = {f"models/{name}.sql": model % predicate for name, predicate in predicates.items()}
    files["models/t.yml"] = str(
        {"models": [{"name": "stg_orders", "columns": [{"name": "status", "data_tests": tests}]}]}
    )
    refused = {f.node.split(".")[2]: f.column for f in engine.project().plan(files).findings if f.severity == "error"}
    assert refused.keys() == {"bad_calc", "bad_limit", "bad_name", "bad_syntax"}
    assert refused["bad_calc"] == refused["bad_name"] == "nope"


def test_a_column_that_this_lacks_is_named(engine):
    model = INCREMENTAL.replace("order_id, ordered_at", "order_id, cents as paid").replace("ordered_at", "cents")
    finding = only(engine.project().plan({"models/m.sql": model}), "unknown_column")
    assert "`{{ this }}` has no column `cents`" in finding.message and "`paid`" in finding.fix and finding.line == 5


def test_a_comment_checks_the_model_alone(shop):
    project = shop({"models/t.yml": "models: [{name: revenue, columns: [{name: revenue, data_tests: [not_null]}]}]"})
    assert project.plan({STAGING: f"-- why\n{SHOP[STAGING]}"}).data["checked"] == ["model.sandbox.stg_orders"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("models/m.sql", "pivot (select email from {{ source('shop', 'customers') }}) on email"),
        (
            "models/stg_customers.sql",
            "select id as customer_id, timezone(split_part(email, '@', 1), now()) as country from {{ source('shop', 'customers') }}",
        ),
        ("seeds/s.csv", "Export\nid,email\n1,ada@example.com\n"),
        ("packages.yml", "packages: [{git: 'file://me:ada@nowhere/x.git'}]"),
    ],
)
def test_no_value_or_token_reaches_a_plans_output(shop, path, text):
    report = shop().plan({path: text})
    assert report.findings and "ada" not in str(report.envelope()).lower()


def test_a_var_that_is_read_through_another_var_reaches_its_readers(shop):
    settings = "name: sandbox\nprofile: sandbox\nvars:\n  inner: status\n  outer: \"{{ var('inner') }}\"\n  other: 1\n"
    project = shop(
        {"dbt_project.yml": settings, "models/m.sql": "select {{ var('outer') }} from {{ ref('stg_orders') }}"}
    )
    assert (
        only(project.plan({"dbt_project.yml": settings.replace("status", "gone")}), "unknown_column").node
        == "model.sandbox.m"
    )
    assert project.plan({"dbt_project.yml": settings.replace("other: 1", "other: 2")}).data["changed"] == []


def test_a_duckdb_view_may_read_its_own_schema_by_a_bare_name(shop):
    project = shop()
    project.sql("create schema dbt_dev; create table dbt_dev.nearby as select 1 as id")
    report = project.plan({"models/bare.sql": "select id from nearby"})
    assert report.ok and "`nearby` without `ref`" in only(report, "unchecked").message
    assert project.dex.apply().ok and project.dex.dbt("run", "--select", "bare", "--quiet").ok
    for sql in (
        "select id from faraway",
        "select id from raw.nearby",
        "{{ config(materialized='table') }} from nearby",
    ):
        assert not project.plan({"models/other.sql": sql}).ok, sql
