"""Scaffolded unit tests pass under real dbt, and mutants get the verdict that dbt's own tests would give."""

import json

import yaml

from dbt_dex.sql.mutants import mutants
from tests.support.common import assert_clean, codes, only, plain_dbt

SHAPES = {
    "joined": """
        select c.country, o.status, count(*) as orders, sum(o.amount) / 3 as third, max(o.ordered_at) as latest
        from {{ ref('stg_orders') }} o join {{ ref('stg_customers') }} c using (customer_id)
        where o.status in ('paid', 'it''s {{ "{{" }} sent') and o.amount between 10 and 20 and c.country like 'N%'
            and o.ordered_at >= '2030-05-01' group by 1, 2 having count(*) > 1""",
    "anti": "select c.* from {{ ref('stg_customers') }} c where not exists (select 1 from {{ ref('stg_orders') }} o where o.customer_id = c.customer_id)",
    "clocked": "select order_id, current_date as today, random() as luck, '{{ invocation_id }}' as run, [order_id] as ids from {{ ref('stg_orders') }} where ordered_at > now() - interval 7 day",
    "converted": "select cast(country as integer) as code, strptime(email, '%Y-%m-%d') is null as odd from {{ source('shop', 'customers') }}",
    "on_ephemeral": "{{ config(materialized='incremental') }} select * from {{ ref('passing') }} {% if is_incremental() %} where order_id > (select max(order_id) from {{ this }}) {% endif %}",
    "starred": "select {{ listed(ref('stg_orders')) }} from {{ ref('stg_orders') }}",
    "windowed": "select order_id, min(ordered_at) over (partition by customer_id) = ordered_at as is_first from {{ ref('stg_orders') }} where date_trunc('month', ordered_at) > '2000-01-01'",
    "spine": "select n * 2 as doubled from ({{ numbers(5000) }}) as numbers",
}
SUPPORT = {
    "models/passing.sql": "{{ config(materialized='ephemeral') }} select order_id, amount from {{ ref('stg_orders') }}",
    "macros/m.sql": "{% macro listed(r) %}{{ adapter.get_columns_in_relation(r) | map(attribute='name') | join(', ') if execute }}{% endmacro %}"
    "{% macro numbers(n) %}select range as n from range({{ n }}){% endmacro %}",
}
TESTED = """
models:
  - name: revenue
    columns:
      - name: customer_id
        data_tests: [unique, {accepted_values: {arguments: {values: [1], quote: false}}}]
      - name: revenue
        data_tests: [{accepted_values: {name: already_failing, arguments: {values: [0], quote: false}}}]
"""


def verdicts(report):
    return {f"{mutant['before']} -> {mutant['after']}": mutant["status"] for mutant in report.data["mutants"]}


def test_a_scaffolded_unit_test_passes_as_written_for_each_shape_of_model(shop):
    project = shop(SUPPORT | {f"models/{name}.sql": sql for name, sql in SHAPES.items()})
    for name in SHAPES:
        assert_clean(project.dex.test(scaffold=name))
        assert project.dex.apply().ok
    assert plain_dbt(project, "run", "--exclude", "converted")[0].success
    result, printed = plain_dbt(project, "test")
    assert result.success and len(result.result.results) == len(SHAPES), printed
    tests = {name: yaml.safe_load(project.read(f"models/{name}.yml"))["unit_tests"][0] for name in SHAPES}
    assert all(test["expect"]["rows"] and test["config"]["meta"]["needs_review"] for test in tests.values())
    assert list(tests["clocked"]["expect"]["rows"][0]) == ["order_id"]
    statuses = {row["status"] for row in tests["joined"]["given"][0]["rows"]}
    assert "paid" in statuses and len(statuses) > 2
    assert not any(value in json.dumps(tests) for value in ("ada@example.com", "NL", "cancelled"))


def test_no_warehouse_row_can_get_into_a_unit_test(shop):
    asking = "{% set r = run_query('select max(country) from ' ~ source('shop', 'customers')) %}"
    project = shop(
        {
            "models/direct.sql": "select email from raw.customers",
            "models/asking.sql": asking
            + "select '{{ r[0][0] if execute }}' as top from {{ source('shop', 'customers') }}",
            "models/asking_more.sql": asking.replace("country", "email")
            + "select '{{ r[0][0] if execute }}' as top from {{ source('shop', 'customers') }}",
            "models/never.sql": "select * from {{ ref('stg_orders') }} where length(status) > 500",
        }
    )
    assert "reads `raw.customers` directly" in project.dex.test(scaffold="direct").errors[0]
    assert "asks the warehouse for the rows" in project.dex.test(scaffold="asking").errors[0]
    assert "which may be personal data" in project.dex.test(scaffold="asking_more").errors[0]
    assert codes(project.dex.test(scaffold="never")) == ["expects_nothing"]
    assert "Did you mean `revenue`?" in project.dex.test(scaffold="revenu").errors[0]


def test_mutants_are_killed_survive_or_are_equivalent_and_no_relation_is_touched(shop, cli):
    sql = "select customer_id, sum(amount) as revenue\nfrom {{ ref('stg_orders') }}\nwhere status = 'paid'\n  and amount > 0\ngroup by 1\n"
    project = shop({"models/revenue.sql": sql, "models/schema.yml": TESTED})
    before = (project.root / "dev.duckdb").read_bytes()
    report = project.dex.test(mutate="revenue")
    assert verdicts(report) == {
        "sum(amount) -> max(amount)": "survived",
        "status = 'paid' -> (dropped)": "killed",
        "status = 'paid' -> status <> 'paid'": "killed",
        "status = 'paid' -> status = 'paid_x'": "survived",
        "amount > 0 -> (dropped)": "equivalent",
        "amount > 0 -> amount >= 0": "equivalent",
        "amount > 0 -> amount > 1": "equivalent",
    }
    assert [mutant["line"] for mutant in report.data["mutants"]] == [1, 3, 3, 3, 4, 4, 4]
    assert all(bool(m["suggested_test"]) != bool(m["killed_by"]) for m in report.data["mutants"])
    assert "already_failing" in only(report, "test_left_out").message
    assert (project.root / "dev.duckdb").read_bytes() == before

    assert project.dex.test(scaffold="revenue").ok and project.dex.apply().ok
    assert set(verdicts(project.dex.test(mutate="revenue")).values()) == {"killed"}
    code, printed = cli(project, "transform", "test", "--mutate", "revenue", "--max-mutants", "2")
    assert code == 0 and "Only 2 of 7" in printed and "2 killed" in printed

    # dbt agrees: with that fault written into the model, the unit test fails.
    project.write({"models/revenue.sql": sql.replace("> 0", ">= 0")})
    assert plain_dbt(project, "run", "--select", "stg_orders")[0].success
    assert not plain_dbt(project, "test", "--select", "test_type:unit")[0].success


def test_both_on_each_engine_and_only_within_a_budget(engine):
    project = engine.project(
        {"models/schema.yml": "models: [{name: revenue, columns: [{name: total, data_tests: [not_null]}]}]"}
    )
    if engine.name != "duckdb":
        assert project.dex.test(mutate="revenue").cost["budget"] == 600
        committed = project.read(".dex/config.yml")
        project.write({".dex/config.yml": ""})
        assert project.dex.test(mutate="revenue").exit_code == 3
        project.write({".dex/config.yml": committed})
    assert set(verdicts(project.dex.test(mutate="revenue", budget=120)).values()) == {"survived"}
    assert engine.tables(engine.dev) == set()
    assert_clean(project.dex.test(scaffold="revenue"))
    assert project.dex.apply().ok
    if engine.name != "snowflake":  # fakesnow cannot make the temporary table that dbt's unit tests need.
        assert project.dex.dbt("build", "--quiet").ok
    assert set(verdicts(project.dex.test(mutate="revenue", budget=120)).values()) == {"killed"}


def test_where_faults_are_planted_and_where_they_are_not():
    def planted(sql):
        return [" -> ".join(mutant.before_and_after(sql)) for mutant in mutants(sql, "duckdb")]

    assert planted(
        "select count(distinct a), cast(b as decimal(9, 2)) from x full outer join y on x.a = y.a group by 1, 2"
    ) == [
        "count(distinct a) -> count( a)",
        "full outer join y -> left join y",
    ]
    assert planted("select a from x, y where x.a = y.a and 1 = 1 and a between b and c and t.in is not null")[:2] == [
        "a between b and c -> 1 = 1",
        "t.in is not null -> 1 = 1",
    ]
    assert planted(
        "with recursive r as (select 1 as n union all select n + 1 from r where n < 5) select max(n) from r"
    ) == ["max(n) -> min(n)"]
    assert planted("select 'a < b' as c from x cross join y -- where a = 1") == []
