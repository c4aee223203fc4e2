"""A column's rename stops where its name is stored or promised, and `--through` goes on."""

import pytest

from tests.support.branches import start
from tests.support.common import codes, only, plain_dbt
from tests.support.refactoring import ORDERS, applied, assert_edited, before, build, contents, project

GROWING = "{{ config(materialized='incremental', unique_key=['order_id', 'status']) }}\n"
NEW_ONLY = "{% if is_incremental() %} where «status|state» not in (select status from {{ this }}) {% endif %}"
STOPPED = {
    "models/named.sql": f"{GROWING}select order_id, «status|state as status», amount from {ORDERS} {NEW_ONLY}",
    "models/starred.sql": f"{GROWING}select *«| rename (state as status)» from {ORDERS} {NEW_ONLY}",
    "models/in_a_cte.sql": f"{GROWING}with o as (select order_id, «status|state as status» from {ORDERS}) select * from o where status <> ''",
    "models/padded.sql": f"{{{{ config(materialized='incremental', unique_key='order_id') }}}} select 0 as order_id, null::text as status union all select order_id, «status|state as status» from {ORDERS}",
    "models/looped.sql": f"{GROWING}«|select * rename (state as status)\nfrom (\n\n»select {{% for c in ['order_id', '«status|state»'] %}} {{{{ c }}}}, {{% endfor %}} from {ORDERS}«|\n\n) as before_rename»",
    "models/promised.sql": f"select «status|state as status», order_id from {ORDERS}",
    "models/shared.sql": f"{{{{ config(access='public') }}}} select «status|state as status» from {ORDERS} group by «status|state»",
    "snapshots/history.sql": "{% snapshot history %}{{ config(unique_key='order_id', strategy='check', check_cols=['status']) }}\n"
    f"select order_id, «status|state as status» from {ORDERS}\n{{% endsnapshot %}}\n",
    "snapshots/_listed.yml": "snapshots:\n  - name: listed\n    relation: «ref('stg_orders')|\"ref('listed_input')\"»\n"
    "    config: {unique_key: order_id, strategy: check, check_cols: [status]}\n",
}
AROUND = {
    "models/only_reads.sql": f"{{{{ config(materialized='incremental') }}}} select order_id from {ORDERS} where «status|state» = 'x'",
    "models/below.sql": "select n.status, l.status as was from {{ ref('named') }} n join {{ ref('listed') }} l using (order_id)",
    "models/_m.yml": """\
models:
  - {name: named, columns: [{name: status, data_tests: [not_null]}]}
  - name: promised
    config: {materialized: table, contract: {enforced: true}}
    columns: [{name: status, data_type: varchar}, {name: order_id, data_type: integer}]
""",
}


def test_it_stops_at_what_is_stored_or_promised_and_no_table_changes(tmp_path_factory, parse_cache):
    sandbox = project(tmp_path_factory, parse_cache, before(STOPPED | AROUND))
    build(sandbox)
    was = contents(sandbox)
    for column in ("named.status", "listed.status", "promised.status", "shared.status"):
        assert "--through" in sandbox.dex.rename("column", column, "state").errors[0]
    report = applied(sandbox, sandbox.dex.rename("column", "stg_orders.status", "state"))
    assert_edited(sandbox, STOPPED | AROUND)
    assert set(codes(report)) == {"rename_stopped"} and len(report.findings) == len(STOPPED)
    assert all("--through" in found.fix for found in report.findings) and "deploy" not in report.data
    # Plain dbt, which goes on from its saved parse.
    result, printed = plain_dbt(sandbox, "build")
    assert result.success, printed
    now = contents(sandbox)
    assert now.pop("stg_orders") != was.pop("stg_orders") and now == was


def test_a_snapshot_keeps_its_history_where_stars_are_written_out(postgres):
    files = {
        "snapshots/_s.yml": "snapshots: [{name: kept, relation: \"ref('stg_orders')\", config: {unique_key: order_id, strategy: check, check_cols: all}}]",
        "models/grown.sql": f"{GROWING}select * from {ORDERS}",
        "models/cast.sql": f"{GROWING}select order_id, status::text from {ORDERS}",
    }
    sandbox = postgres.project(files)
    assert sandbox.dex.dbt("build", "--quiet").ok
    was = postgres.sql(f"select * from {postgres.dev}.kept order by order_id")
    applied(sandbox, sandbox.dex.rename("column", "stg_orders.status", "state"))
    applied(sandbox, sandbox.dex.rename("column", "stg_orders.customer_id", "buyer"))
    assert "ref('kept_input')" in sandbox.read("snapshots/_s.yml")
    assert all(
        "buyer as customer_id, state as status, " in sandbox.read(p)
        for p in ("models/kept_input.sql", "models/grown.sql")
    )
    assert sandbox.dex.dbt("build", "--quiet").ok
    assert postgres.sql(f"select * from {postgres.dev}.kept order by order_id") == was


CONTRACT = "config: {materialized: table, contract: {enforced: true}}"
VERSIONED = {
    "models/_m.yml": f"""\
models:
  - name: promised«|
    latest_version: 2»
    {CONTRACT}
    constraints: [{{type: unique, columns: [order_id, status]}}]
    columns:
      - {{name: order_id, data_type: integer}}
      - {{name: status, data_type: varchar, data_tests: [not_null]}}
      - {{name: customer_id, data_type: integer}}«|
    versions:
      - v: 1
        config: {{alias: promised}}
      - v: 2
        constraints:
          - {{type: unique, columns: [order_id, state]}}
        columns:
          - include: [order_id]
          - {{name: state, data_type: varchar, data_tests: [not_null]}}
          - {{name: customer_id, data_type: integer}}»
  - name: dim
    latest_version: «2|3»
    {CONTRACT}
    columns: [{{name: status, data_type: varchar}}]
    versions:
      - v: 1
      - v: 2«|
      - v: 3
        columns:
          - include: []
          - {{name: state, data_type: varchar}}»
unit_tests:
  - name: passes_on
    model: dim«|
    versions: {{exclude: [3]}}»
    given: [{{input: "ref('promised')", rows: [{{«status|state»: a}}]}}]
    expect: {{rows: [{{status: a}}]}}«|
  - name: passes_on_v3
    model: dim
    given:
      - {{input: ref('promised'), rows: [{{state: a}}]}}
    expect: {{rows: [{{state: a}}]}}
    versions: {{include: [3]}}»
""",
    "models/dim_v1.sql": "select «status|state as status» from {{ ref('promised') }}",
    "models/follows.sql": "{{ config(access='public') }} select «status|state» from {{ ref('dim') }}",
    "models/pinned.sql": "select status from {{ ref('dim', v=2) }}",
    "models/grown.sql": f"{{{{ config(materialized='incremental', unique_key='order_id') }}}} select * from {ORDERS}",
    "tests/filled.sql": "select * from {{ ref('dim') }} where «status|state» is null",
}
PLAIN_FILES = {
    "models/promised.sql": f"select order_id, status, customer_id from {ORDERS}",
    "models/dim.sql": "select status from {{ ref('promised') }}",
}


def test_through_a_contract_it_adds_a_version_and_lists_the_steps(shop):
    sandbox = shop(before(VERSIONED) | PLAIN_FILES)
    build(sandbox)
    start(sandbox)
    was = contents(sandbox)
    report = applied(sandbox, sandbox.dex.rename("column", "stg_orders.status", "state", through=True))
    assert_edited(sandbox, VERSIONED)
    assert only(report, "public_column_renamed").node == "model.sandbox.follows"
    assert codes(report).count("version_added") == 2
    (step,) = report.data["deploy"]
    assert step["command"].endswith('."grown" rename column "status" to "state"') and "dbt_dev" not in step["command"]
    sandbox.sql("alter table dbt_dev.grown rename column status to state")
    assert "test_weakened" not in codes(sandbox.dex.review())
    result, printed = plain_dbt(sandbox, "build")
    assert result.success, printed
    now = contents(sandbox)
    assert all(now[name] == was[name] for name in ("promised", "dim_v1", "dim_v2", "pinned"))
    assert now["promised_v2"] == (["order_id", "state", "customer_id"], was["promised"][1])
    assert now["follows"] == (["state"], was["follows"][1])


ENTRY = "models: [{name: m, %s, columns: [{name: a, data_type: integer}]%%s}]" % CONTRACT  # noqa: UP031


@pytest.mark.parametrize(
    ("files", "column", "said"),
    [
        ({"models/m.sql": "{{ config(alias='n') }} select 1 as a", "models/m.yml": ENTRY % ""}, "m.a", "sets an alias"),
        ({"models/m_v2.sql": "select 1 as a", "models/m.yml": ENTRY % ", latest_version: 1, versions: [{v: 1}, {v: 2}]"}, "m.a", "prerelease"),
        ({"models/m_v2.sql": "select 1 as a", "models/m_v1.sql": "select 1 as a", "models/m.sql": None, "models/m.yml": ENTRY % ", versions: [{v: 1}, {v: 2}]"}, "m.v1.a", "latest version"),
    ],
)  # fmt: skip
def test_a_version_that_cannot_be_added_safely_is_refused(shop, files, column, said):
    sandbox = shop({path: text for path, text in ({"models/m.sql": "select 1 as a"} | files).items() if text})
    assert said in sandbox.dex.rename("column", column, "b", through=True).errors[0]


def test_a_contracts_own_column_gets_a_version_with_its_own_alias(shop):
    sandbox = shop({"models/m.sql": "select 1 as a", "models/m.yml": (ENTRY % "").replace("{mat", "{alias: n, mat")})
    applied(sandbox, sandbox.dex.rename("column", "m.a", "b", through=True))
    build(sandbox, "--select", "m")
    assert contents(sandbox) == {"n": (["a"], [(1,)]), "n_v2": (["b"], [(1,)])}
    assert "is for a column" in sandbox.dex.rename("model", "m", "k", through=True).errors[0]


def test_the_new_version_of_an_incremental_model_needs_no_migration(shop):
    sql = "{{ config(unique_key='a') }} select 1 as a {% if is_incremental() %} where a not in (select a from {{ this }}) {% endif %}"
    files = {"models/m.sql": sql, "models/m.yml": (ENTRY % "").replace("table", "incremental, on_schema_change: fail")}
    sandbox = shop(files | {"models/off.sql": "{{ config(enabled=var('on', false)) }} select a from {{ ref('m') }}"})
    report = applied(sandbox, sandbox.dex.rename("column", "m.a", "b", through=True))
    assert report.data["deploy"] == [] and "starts with a full build" in only(report, "warehouse_step").message
    assert sandbox.read("models/m_v1.sql") == sql and "unique_key='b'" in sandbox.read("models/m_v2.sql")
    assert "select b from" in sandbox.read("models/off.sql")
