from importlib.metadata import version

import pytest

from tests.support.common import codes, only
from tests.support.refactoring import (
    CUSTOMERS,
    ORDERS,
    applied,
    assert_edited,
    before,
    build,
    contents,
    project,
    refusals,
    side,
)

# Each reads `stg_orders.status`, which becomes `state`. «old|new» marks what must change.
READERS = {
    "bare": f"select order_id, «status|state» from {ORDERS}",
    "aliased": f"select «status|state» as status, upper(«STATUS|state») as loud from {ORDERS} -- status",
    "starred": f"with o as (select * from {ORDERS}) select * from o where «status|state» <> 'status'",
    "second_step": "select «status|state», count(*) as n from {{ ref('starred') }} group by «status|state» order by «status|state»",
    "stops_at_alias": "select status from {{ ref('aliased') }}",
    "same_name": f"select s.status, o.«status|state» as theirs from {{{{ ref('statuses') }}}} s join {ORDERS} o on o.«status|state» = s.status",
    "using_star": f"select «*|* exclude (s.status)» from {ORDERS} o left join {{{{ ref('statuses') }}}} s «using (status)|on o.state = s.status»",
    "using_right": f"select «status|s.status», o.order_id from {{{{ ref('statuses') }}}} s join {ORDERS} o «using (status)|on s.status = o.state»",
    "using_full": f"select «status|coalesce(o.state, s.status) as state», label from {ORDERS} o full join {{{{ ref('statuses') }}}} s «using (status)|on o.state = s.status»",
    "using_both": f"select «status|state», a.order_id from {ORDERS} a join {ORDERS} b using («status|state», order_id)",
    "unioned": f"select * from {ORDERS} union all select * from {ORDERS} order by «status|state»",
    "second_branch": f"select status from {{{{ ref('statuses') }}}} union all select «status|state» from {ORDERS}",
    "excluding": f"select * exclude («status|state») from {ORDERS}",
    "replacing": f"select * replace (upper(«status|state») as «status|state») from {ORDERS}",
    "qualifying": f"select order_id from {ORDERS} qualify row_number() over (partition by «status|state» order by order_id) = 1",
    "correlated": f"select label, (select count(*) from {ORDERS} o where o.«status|state» = s.status) as n from {{{{ ref('statuses') }}}} s",
    "lateral_read": f"select l.w from {ORDERS} o, lateral (select o.«status|state» || '!' as w) l",
    "having": f"select order_id, max(«status|state») as status from {ORDERS} group by 1 having status <> max(«status|state».upper())",
    "quoted": f'select «"Status"|state» from {ORDERS}',
    "looped": f"select {{% for s in ['paid', 'open'] %}} count(*) filter («status|state» = '{{{{ s }}}}') as {{{{ s }}}}, {{% endfor %}} from {ORDERS}",
    "loop_list": f"select {{% for c in ['order_id', '«status|state»'] %}} {{{{ c }}}}, {{% endfor %}} from {ORDERS}",
    "branched": f"select order_id {{% if var('more', false) %}}, upper(«status|state») as loud {{% endif %}} from {ORDERS}",
    "argument": f"select {{{{ tagged('«status|state»', 'status') }}}} as tagged from {ORDERS}",
    "introspecting": f"select {{{{ listed(ref('stg_orders'), []) }}}} from {ORDERS}",
    "excepting": f"select {{{{ listed(ref('stg_orders'), ['«status|state»']) }}}} from {ORDERS}",
    "short_lived": f"{{{{ config(materialized='ephemeral') }}}} select * from {ORDERS}",
    "after_ephemeral": "select «status|state» from {{ ref('short_lived') }}",
    "crlf": f"-- é😀\r\nselect\r\n  'ü' as u,\r\n  «status|state»\r\nfrom {ORDERS}",
    "growing": (
        f"{{{{ config(materialized='incremental', unique_key=['order_id', '«status|state»'], tags=['status']) }}}}\nselect * from {ORDERS}\n"
        "{% if is_incremental() %} where «status|state» not in (select «status|state» from {{ this }}) {% endif %}"
    ),
}
OTHERS = {
    "snapshots/history.sql": (
        "{% snapshot history %}\n{{ config(unique_key='order_id', strategy='check', check_cols=['«status|state»']) }}\n"
        f"select order_id, «status|state» from {ORDERS}\n{{% endsnapshot %}}\n"
    ),
    "tests/no_blank.sql": f"select * from {ORDERS} where «status|state» = ''",
    "tests/fixtures/some_orders.csv": "order_id,«status|state»\r\n1,status\r\n",
    "models/stg_orders.sql": "select id as order_id, customer_id, «status|status as state», cents / 100 as amount, ordered_at from {{ source('shop', 'orders') }}",
    "models/revenue.sql": f"select customer_id, sum(amount) as revenue from {ORDERS} where «status|state» = 'paid' group by 1",
    "models/_models.yml": """\ufeff# é: status stays in comments
x-tests: &tests [not_null]
models:
  - name: stg_orders
    description: "{{ doc('status') }}"
    columns:
      - {name: "«status|state»", data_tests: *tests}   # flow
      - name: order_id
        data_tests:
          - not_null: {config: {where: "«status|state» <> 'status'"}}
  - name: bare
    config: {materialized: table}
    constraints:
      - {type: unique, columns: [order_id, «status|state»]}
      - type: check
        expression: >
          length(«status|state») > 0
    columns:
      - {name: order_id, data_type: integer}
      - {name: «status|state», data_type: varchar}
  - name: days
    time_spine: {standard_granularity_column: day}
    columns: [{name: day, granularity: day}]
seeds:
  - name: statuses
    columns:
      - name: status
        data_tests:
          - relationships:
              arguments: {to: "ref('stg_orders')", field: «status|state»}
          - accepted_values: {arguments: {values: [status, paid, cancelled]}}
unit_tests:
  - name: as_rows
    model: bare
    given: [{input: "ref('stg_orders')", rows: [{order_id: 1, «status|state»: status}]}]
    expect:
      format: csv
      rows: |
        order_id,«status|state»
        1,status
  - name: as_file
    model: aliased
    given: [{input: "ref('stg_orders')", format: csv, fixture: some_orders}]
    expect: {rows: [{status: status}]}
  - name: as_sql
    model: aliased
    given: [{input: "ref('stg_orders')", format: sql, rows: "select 'status' as «status|state»"}]
    expect: {rows: [{status: status}]}
semantic_models:
  - name: orders
    model: ref('stg_orders')
    entities: [{name: order_id, type: primary}]
    dimensions:
      - name: status«|\n        expr: state»
        type: categorical
      - {name: is_paid, type: categorical, expr: "«status|state» = 'paid'"}
""",
}
UNRELATED = {
    "seeds/statuses.csv": "status,label\npaid,Paid\ncancelled,Gone\n",
    "models/days.sql": "select date '2025-01-01' as day",
    "models/docs.md": "{% docs status %}The status.{% enddocs %}",
    "models/unreadable.sql": f"select status from (summarize select 1 as a) t(status), {CUSTOMERS} positional join range(1) using sample 100%",
    "macros/more.sql": """
{% macro tagged(column, label) %}'{{ label }}=' || {{ column }}{% endmacro %}
{% macro listed(relation, except) %}{% for c in adapter.get_columns_in_relation(relation) if c.name not in except %}"{{ c.name }}", {% endfor %}{% endmacro %}
{% macro unrelated(name) %}{{ ref(name) }} status {{ var(name) }}{% endmacro %}
""",
}
MARKED = {f"models/{name}.sql": sql for name, sql in READERS.items()} | OTHERS


@pytest.fixture(scope="module")
def renamed(tmp_path_factory, parse_cache):
    sandbox = project(tmp_path_factory, parse_cache, UNRELATED | before(MARKED))
    assert sandbox.dex.dbt("seed", "--quiet").ok and sandbox.dex.dbt("run", "--quiet").ok
    data = contents(sandbox)
    return (
        sandbox,
        data,
        applied(sandbox, sandbox.dex.rename("column", "stg_orders.status", "stg_orders.state", through=True)),
    )


@pytest.mark.parametrize("path", [*MARKED, *UNRELATED])
def test_only_the_bytes_that_must_change_do(renamed, path):
    assert renamed[0].read(path) == side((MARKED | UNRELATED)[path], 2)


def test_the_renamed_project_builds_and_holds_the_same_data(renamed):
    sandbox, data, _ = renamed
    build(sandbox, "--full-refresh")
    build(sandbox, "--select", "growing", "branched", "--vars", "{more: true}")
    after = contents(sandbox)
    for name in data.keys() - {"branched"}:
        assert after[name][1] == data[name][1], name
        assert [c.replace("state", "status") for c in after[name][0]] == [c.lower() for c in data[name][0]], name
    assert after["starred"][0][2] == "state" and after["branched"][0] == ["order_id", "loud"]


def test_it_says_what_is_left_to_do_in_the_warehouse(renamed):
    report = renamed[2]
    assert set(codes(report)) == {"warehouse_step"}
    assert {found.node for found in report.findings} == {"model.sandbox.growing", "snapshot.sandbox.history"}
    assert all("rename column status to state" in found.fix for found in report.findings)
    assert [step["nodes"] for step in report.data["deploy"]] == [
        ["model.sandbox.growing"],
        ["snapshot.sandbox.history"],
    ]
    assert report.data["proven"] and report.data["sites"]["definition"] == 1 and report.data["sites"]["unit_test"] == 4
    assert any("`short_lived` gets the new name with no edit" in note for note in report.data["notes"])


DEFINITIONS = {
    "alias": "with c as (select 1 as «x|y») select * from c where «x|y» > 0",
    "outermost": "with c as (select 1 as x) select «x|x as y» from c where x > 0 order by «x|y»",
    "star": "select 0 as first, «*|* rename (x as y)» from {{ ref('plain') }} where x > 0",
    "star_with_exclude": "select * exclude (z)«| rename (x as y)» from {{ ref('plain') }}",
    "star_with_rename": "select p.* rename («|x as y, »z as w) from {{ ref('plain') }} p",
    "asking_itself": "{{ config(materialized='incremental') }} select 1 as «x|y»{% if is_incremental() %} where {{ run_query('select count(«x|y») from ' ~ this)[0][0] }} >= 0{% endif %}",
    "inner_in_one_branch": "with c as (select 1 as «x|y») {% if var('a', true) %} select * from c {% else %} select c.«x|y» + 1 as «x|y» from c {% endif %}",
    "loop_then_star": "with c as (select {% for n in 'xz' %} 1 as {{ n }}, {% endfor %}) select «*|* rename (x as y)» from c",
    "loop": "{{ config(tags='x') }}\n«|select * rename (x as y)\nfrom (\n\n»select {% for n in 'xz' %} 1 as {{ n }}, {% endfor %}«|\n\n) as before_rename»\n",
    "branches": "{% if var('a', true) %} select 1 as «x|y» {% else %} select «*|* rename (x as y)» from {{ this.schema }}.plain {% endif %}\n-- {{ ref('plain') }}",
}


@pytest.mark.parametrize("case", DEFINITIONS)
def test_the_definition(shop, case):
    sandbox = shop({"models/m.sql": side(DEFINITIONS[case], 1), "models/plain.sql": "select 1 as x, 2 as z"})
    applied(sandbox, sandbox.dex.rename("column", "m.X", "y", through=case == "asking_itself"))
    assert sandbox.read("models/m.sql") == side(DEFINITIONS[case], 2)


def test_a_star_is_written_out_where_the_warehouse_cannot_rename_in_it(shop, monkeypatch):
    monkeypatch.setattr("dbt_dex_plugins.warehouses.duckdb.DuckDB.star_rename", False)
    sandbox = shop({"models/m.sql": f"select * from {CUSTOMERS}"})
    applied(sandbox, sandbox.dex.rename("column", "m.customer_id", "id"))
    assert sandbox.read("models/m.sql") == f"select customer_id as id, country from {CUSTOMERS}"


def test_a_seed_keeps_its_bytes_and_its_source_follows(shop):
    files = {
        "seeds/rates.csv": '\ufeffcode;"«rate|ratio»"\r\n"a\r\nrate";1',
        "seeds/_seeds.yml": "seeds: [{name: rates, config: {delimiter: ';', column_types: {«rate|ratio»: double}}}]\nsources: [{name: own, schema: dbt_dev, tables: [{name: rates}]}]",
        "models/m.sql": "select «rate|ratio» * 2 as twice from {{ source('own', 'rates') }}",
    }
    sandbox = shop(before(files))
    report = applied(sandbox, sandbox.dex.rename("column", "rates.rate", "ratio"))
    assert_edited(sandbox, files)
    assert "--full-refresh" in only(report, "warehouse_step").fix


def test_a_version_is_told_apart_from_a_model_with_its_file_name(shop):
    sandbox = shop(
        {
            "models/x_first.sql": "select 1 as a",
            "models/x_v1.sql": "{{ config(alias='plain') }} select 2 as a",
            "models/_x.yml": "models: [{name: x, versions: [{v: 1, defined_in: x_first, columns: [{name: a}]}]}, {name: x_v1, columns: [{name: a}]}]",
            "models/m.sql": "select p.a as p, q.a as q from {{ ref('x', v=1) }} p, {{ ref('x_v1') }} q",
        }
    )
    applied(sandbox, sandbox.dex.rename("column", "x.v1.a", "b"))
    assert sandbox.read("models/m.sql").startswith("select p.b as p, q.a as q")
    assert sandbox.read("models/_x.yml").endswith("columns: [{name: b}]}]}, {name: x_v1, columns: [{name: a}]}]")


M = "models/m.sql"
REFUSED = {
    "taken downstream": ({M: f"select *,\n1 as nation from {CUSTOMERS}"}, ("name_taken", M, 2)),
    "captured": ({M: f"select 1 as k from {CUSTOMERS} c where exists\n(select 1 from (select 'NL' as nation) t where nation = country)"}, ("unproven", M, 2)),
    "a label too": ({M: f"select\n{{% for c in ['country'] %}} max({{{{ c }}}}) as top_{{{{ c }}}} {{% endfor %}} from {CUSTOMERS}"}, ("not_editable", M, 2)),
    "built from parts": ({M: f"select 1 as k,\n{{{{ 'coun' ~ 'try' }}}} as c from {CUSTOMERS}"}, ("unknown_column", M, 2)),
    "a dead branch": ({M: f"select 1 as k from {CUSTOMERS}\n{{% if var('x', false) %}} where {{{{ gone() }}}}\n= country {{% endif %}}"}, ("branch_not_run", M, 3)),
    "a ref that did not run": ({M: "select 1 as k,\ncountry from {{ ref('stg_customers') if var('x', false) else source('shop', 'customers') }}"}, ("branch_not_run", M, 2)),
    "an alternative ref": ({M: "select country from\n{{ source('shop', 'customers') if var('x', false) else ref('stg_customers') }}"}, ("branch_not_run", M, 2)),
    "an alternative CTE": ({M: f"with a as (from {CUSTOMERS}), b as (select '' as country)\nselect country from {{% if var('x', true) %}} a {{% else %}} b {{% endif %}}"}, ("unproven", M, 1)),
    "a disabled reader": ({M: f"{{{{ config(enabled=false) }}}}\nselect country from {CUSTOMERS}"}, ("branch_not_run", M, 2)),
    "names become values": ({M: f"unpivot (select * from {CUSTOMERS})\non country into name n value v"}, ("unproven", M, 2)),
    "python": ({"models/p.py": "def model(dbt, session):\n    return dbt.ref('stg_customers').select('country')"}, ("untraceable", "models/p.py", 2)),
    "a hook": ({M: f"{{{{ config(post_hook='select country from {{{{ this }}}}') }}}} select * from {CUSTOMERS}"}, ("untraceable", M, 1)),
    "no ref": ({M: "select\ncountry from dbt_dev.stg_customers"}, ("undeclared_dependency", M, 2)),
    "an anchor": (
        {M: "select 1 as country", "models/_m.yml": "models:\n- name: m\n  columns: &c\n  - name: country\n- {name: stg_customers, columns: *c}"},
        ("shared_definition", "models/_m.yml", 4),
    ),
    "a shared macro": (
        {"macros/c.sql": "{% macro c() %}\nupper(country){% endmacro %}", M: f"select {{{{ c() }}}} as u from {CUSTOMERS}", "models/n.sql": "select {{ c() }} as u from {{ source('shop', 'customers') }}"},
        ("not_editable", "macros/c.sql", 2),
    ),
    "silently nulled": (
        {M: f"{{% set have = adapter.get_columns_in_relation(ref('stg_customers')) | map(attribute='name') | list %}}\nselect {{{{ have[1] if have[1] == 'coun' ~ 'try' else 'null::varchar' }}}} as c from {CUSTOMERS}"},
        ("unproven", M, 2),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_proven_is_refused_with_file_and_line(shop, case):
    files, expected = REFUSED[case]
    report = shop(files).dex.rename("column", "stg_customers.country", "nation")
    assert expected in refusals(report)
    assert all(found.fix for found in report.findings if found.severity == "error")


def test_the_proof_does_not_rest_on_plugins(shop):
    files = {".dex/config.yml": "disabled_plugins: [binding]", **REFUSED["built from parts"][0]}
    assert refusals(shop(files).dex.rename("column", "stg_customers.country", "nation")) == {("unproven", M, 2)}


@pytest.mark.skipif(version("dbt-core").startswith("1.11"), reason="this YAML needs dbt 1.12")
def test_semantic_yaml_on_the_model_itself(shop):
    files = {
        "models/_m.yml": """\
models:
  - {name: days, time_spine: {standard_granularity_column: day}, columns: [{name: day, granularity: day}]}
  - name: stg_orders
    semantic_model: {enabled: true}
    agg_time_dimension: ordered_at
    columns:
      - {name: order_id, entity: {type: primary, name: sale}}
      - {name: ordered_at, granularity: day, dimension: {type: time}}
      - name: «amount|price»
        dimension:
          type: categorical«|
          name: amount»
    metrics:
      - {name: takings, label: T, type: simple, agg: sum, expr: «amount|price»}
"""
    }
    sandbox = shop(before(files) | {"models/days.sql": UNRELATED["models/days.sql"]})
    assert {(at["line"], at["form"]) for at in sandbox.dex.references("takings").data["results"][0]["references"]} == {
        (13, "definition")
    }
    assert "metric.sandbox.takings" in sandbox.dex.lineage("stg_orders.amount").data["nodes"]
    applied(sandbox, sandbox.dex.rename("column", "stg_orders.amount", "price"))
    assert_edited(sandbox, files)


def test_on_every_warehouse(engine):
    sandbox = engine.project(
        {
            "models/everything.sql": f"select * from {ORDERS}",
            "models/joined.sql": "select * from {{ ref('everything') }} as e join {{ ref('revenue') }} as r using (customer_id)",
        }
    )
    was = sandbox.dex.lineage("joined.total", direction="upstream").data["nodes"]
    assert list(was.values())[-1]["label"].lower().endswith("orders.cents")
    applied(sandbox, sandbox.dex.rename("column", "everything.customer_id", "buyer_id"))
    assert sandbox.dex.dbt("build", "--quiet").ok
    assert set(engine.sql(f"select buyer_id, total from {engine.dev}.joined")) == {(1, 1250)}


def test_a_file_that_dbt_cannot_load_blocks_only_on_the_columns_path(shop):
    sandbox = shop({"models/broken.sql": "select {{ country from x"})
    assert sandbox.dex.rename("column", "stg_customers.country", "nation").ok


def test_bad_arguments_name_their_fix(shop):
    dex = shop().dex
    for old, new, said in [
        ("customer_id", "x", "stg_orders.customer_id"),
        ("stg_orders.statsu", "x", "Did you mean `status`?"),
        ("stg_order.status", "x", "Did you mean `stg_orders`?"),
        ("stg_orders.status", "a b; drop", "not a plain name"),
        ("stg_orders.status", "revenue.x", "cannot move"),
        ("shop.orders.status", "x", "belong to the warehouse"),
    ]:
        assert said in dex.rename("column", old, new).errors[0]
    assert "Did you mean `column`?" in dex.rename("colum", "a.b", "c").errors[0]
    assert {code for code, *_ in refusals(dex.rename("column", "stg_orders.status", "amount"))} == {"name_taken"}
