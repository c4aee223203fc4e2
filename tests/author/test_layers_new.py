"""The layers plugin, and `transform new` with its checkpoints."""

from dataclasses import replace

import pytest

from dbt_dex.author.keys import named_keys
from dbt_dex.author.layers import Layers
from dbt_dex.base.errors import DexError
from dbt_dex.base.scope import Spend
from dbt_dex.sql.keys import stated_keys
from dbt_dex.testing import PROFILES_FILE
from tests.support.common import RAW, assert_clean, codes, only

DEALS = """
create table raw.deals (id integer, owner_id integer, stage_id integer, companies varchar, _airbyte_extracted_at timestamp);
insert into raw.deals values (1, 7, null, '["a", "b", "a"]', '2025-01-01'), (1, 7, 2, '["a", "b"]', '2025-01-02'),
    (2, 8, null, null, '2025-01-02'), (3, 8, 1, '[]', '2025-01-02');
"""
LATEST = "select deals.* from raw.deals\nqualify row_number() over (partition by id order by _airbyte_extracted_at desc) = 1;\n"
MEDALLION = {
    ".dex/config.yml": "layers: bronze/silver/gold\n",
    "models/bronze/schema.yml": "sources:\n  - name: bronze\n    schema: raw\n    tables:\n      - name: orders\n",
    "models/silver/silver_orders.sql": "select id, customer_id, status, ordered_at as created_at from {{ source('bronze', 'orders') }}\n",
    "models/gold/gold_orders.sql": "select id, created_at from {{ ref('silver_orders') }}\n",
}


@pytest.fixture
def lake(dex_project, parse_cache):
    def create(files=None):
        return dex_project(
            MEDALLION | {"target/partial_parse.msgpack": parse_cache.read_bytes()} | (files or {}), RAW + DEALS
        )

    return create


def answering(project, *answers):
    dex, asked, left = project.dex, [], list(answers)
    dex.scope = replace(dex.scope, spend=Spend(ask=lambda question: asked.append(question) or left.pop(0)))
    return dex, asked


def test_each_rule_refuses_a_breach_and_only_when_layers_are_named(lake):
    project = lake()
    breaches = {
        "models/bronze/b.sql": "select 1 as id",
        "models/gold/reads_raw.sql": "select id, ordered_at from {{ source('bronze', 'orders') }}",
        "models/silver/reads_gold.sql": "select id from {{ ref('gold_orders') }}",
        "models/silver/direct.sql": "-- from raw.nothing\nselect id\nfrom raw.customers",
        "models/silver/own.sql": "{{ config(tags=['a'], materialized='table') }} select 1 as id",
        "models/silver/silver_orders.yml": "models: [{name: silver_orders, description: x}]",
        "models/silver/sources.yml": "sources: [{name: other, schema: raw, tables: [{name: customers}]}]",
        "models/gold/timeless.sql": "select id from {{ ref('silver_orders') }}",
        "models/gold/constant.sql": "select 1 as id",
    }
    report = project.plan(breaches)
    assert sorted((f.path.rpartition("/")[2], f.code, f.severity) for f in report.findings) == [
        (path, f"layer_{code}", "error")
        for path, code in [
            ("b.sql", "holds_no_sql"),
            ("constant.sql", "timestamp"),
            ("direct.sql", "direct_table"),
            ("own.sql", "materialization"),
            ("reads_gold.sql", "ref"),
            ("reads_raw.sql", "source"),
            ("silver_orders.yml", "yaml"),
            ("sources.yml", "yaml"),
            ("timeless.sql", "timestamp"),
        ]
    ]
    assert only(report, "layer_direct_table").line == 3
    sound = {
        "models/gold/constant.sql": "-- no timestamp column available from source\nselect 1 as id",
        "models/gold/x.sql": "with o as (select * from {{ ref('gold_orders') }}) select extract(year from created_at) as y, created_at from o",
        "models/gold/schema.yml": "models: [{name: x}]",
    }
    assert_clean(project.plan(sound))
    (project.root / ".dex/config.yml").unlink()
    assert_clean(project.plan(breaches))


def test_an_old_breach_warns_in_a_plan_and_in_a_build(lake):
    project = lake({"models/silver/old.sql": "select id from raw.customers"})
    assert (
        only(
            project.plan({"models/silver/old.sql": "select id, 1 as b from raw.customers"}), "layer_direct_table"
        ).severity
        == "warning"
    )
    built = project.dex.build("--quiet")
    assert built.ok and codes(built, "warning") == ["layer_direct_table"]
    project.write({".dex/config.yml": "layers: medalion"})
    assert "`medallion`" in only(project.plan({"models/a.sql": "select 1 as a"}), "layers_invalid").message


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"preset": "staging", "rules": {"marts": {"sorce": True}}}, "Did you mean `source`?"),
        ({"rules": {"a": {"ref": ["b"]}}}, "`b`, which is no layer"),
        ({"rules": ["a"]}, "`rules`"),
        ({"yaml_file": "schema.yml"}, "no layer that holds SQL"),
        (["staging"], "not a preset"),
    ],
)
def test_a_bad_setting_says_what_is_wrong(setting, said):
    with pytest.raises(DexError) as raised:
        Layers.of(setting, "models")
    assert said in str(raised.value)


def test_a_preset_can_be_adjusted():
    layers = Layers.of(
        {"preset": "staging", "rules": {"marts": {"source": True}, "exports": {"folder": "m/marts/out"}}}, "m"
    )
    assert layers.rules["marts"].source and layers.rules["marts"].ref
    assert [layers.at(f"m/{path}/a.sql") for path in ("marts", "marts/out", "marts2")] == ["marts", "exports", None]


@pytest.mark.parametrize(
    ("sql", "columns", "expected"),
    [
        (
            "with r as (select *, row_number() over (partition by a, b order by t) as n from x), f as (select a as k, b, t from r where n = 1) select * from f",
            "k b t",
            {"row_number": ("k", "b")},
        ),
        (
            "select a, b from x qualify row_number() over (partition by x.a order by b) = 1",
            "a b",
            {"row_number": ("a",)},
        ),
        ("select a, b from x qualify row_number() over (partition by a order by b) = 2", "a b", {}),
        ("select b from x qualify row_number() over (partition by a order by b) = 1", "b", {}),
        ("select distinct on (a) a, b from x", "a b", {"row_number": ("a",)}),
        ("select distinct a, lower(b) as c from x", "a c", {"distinct": ("a", "c")}),
        ("select distinct a, b, c, d, e from x", "a b c d e", {}),
        (
            "with f as (select a, year(t) as y, sum(v) as s from x group by 1, year(t)) select * from f",
            "a y s",
            {"group_by": ("a", "y")},
        ),
        ("select a, sum(v) as s from x group by all", "a s", {"group_by": ("a",)}),
        ("select g.a, y.b from (select a from x group by a) g join y on true", "a b", {}),
        ("select a from x group by a union all select a from y", "a", {}),
    ],
)
def test_the_rules_that_read_sql(sql, columns, expected):
    assert stated_keys(sql, "duckdb", columns.split()) == expected


def test_the_rules_that_read_names():
    assert list(named_keys("gold_companies", ["company_id", "ID"]).items()) == [
        ("id", ("ID",)),
        ("entity_id", ("company_id",)),
    ]
    assert named_keys("silver_hubspot_contacts", ["owner_id", "contact_id"]) == {"entity_id": ("contact_id",)}
    assert named_keys("silver_hubspot_deals_companies", ["deal_id", "company_id"]) == {
        "bridge": ("deal_id", "company_id")
    }
    assert named_keys("gold_revenue", ["customer_id"]) == {}


def test_new_declares_the_source_tests_the_keys_and_builds(lake, cli):
    project = lake({"deals.sql": "\ufeff" + LATEST.replace("\n", "\r\n")})
    code, printed = cli(project, *"transform new silver_deals --sql deals.sql --build".split())
    assert code == 0 and "id (rule: row_number)" in printed and '"dev"."dbt_dev"."silver_deals"' in printed
    assert project.read("models/silver/silver_deals.sql").startswith(
        "select deals.* from {{ source('bronze', 'deals') }} as deals\r\n"
    )
    assert project.read("models/bronze/schema.yml").endswith("      - name: orders\n      - name: deals\n")
    described = project.read("models/silver/schema.yml")
    assert "owner_id" in described and "stage_id" not in described

    bridge = project.dex.new("gold_deals_companies", bridge="silver_deals.companies", build=True)
    assert_clean(bridge)
    assert (bridge.data["primary_key"], bridge.data["test"]) == (["deal_id", "company_id"], "passed")
    assert project.sql("select deal_id, company_id from dbt_dev.gold_deals_companies order by 2") == [
        (1, "a"),
        (1, "b"),
    ]

    # Its parent was never built, and its source has no timestamp.
    assert project.dex.new("silver_customers", sql="select id, email from {{ source('bronze', 'customers') }}").ok
    assert project.dex.apply().ok
    assert (
        project.dex.new("gold_customers", sql="select id from silver_customers", build=True).data["build"] == "passed"
    )
    assert project.read("models/gold/gold_customers.sql").startswith("-- no timestamp column available from source\n")


def test_the_four_checkpoints_name_their_choices_and_flag(lake):
    project, sql = lake(), "select * from raw.deals"
    stops = {
        "layer_needed": project.dex.new("deals", sql=sql),
        "model_exists": project.dex.new("silver_orders", layer="gold", sql=sql),
        "key_needed": project.dex.new("deals", layer="silver", sql="select * from raw.deals, (select 1 as one) o"),
        "layer_holds_no_sql": project.dex.new("deals", layer="bronze", sql=sql),
    }
    assert {code: (report.exit_code, only(report, code).data) for code, report in stops.items()} == {
        "layer_needed": (3, {"choices": ["silver", "gold"], "flag": "--layer"}),
        "model_exists": (3, {"choices": ["overwrite", "edit", "rename"], "flag": "--if-exists"}),
        "key_needed": (3, {"choices": ["none"], "flag": "--key"}),
        "layer_holds_no_sql": (3, {"choices": ["silver"], "flag": "--layer"}),
    }
    assert project.dex.plans().data["plans"] == []
    assert only(project.dex.new("silver_deals", sql=sql, key="owner_id"), "key_repeats").data == {"repeated": 2}
    assert only(project.dex.new("silver_deals", sql="select idd from raw.deals"), "unknown_column").line == 1

    dex, asked = answering(project, "1", "rename", "deal_versions", "id, _airbyte_extracted_at")
    report = dex.new("gold_orders", layer="bronze", sql=sql)
    assert report.ok and len(asked) == 4 and report.data["path"] == "models/silver/deal_versions.sql"
    assert report.data["primary_key"] == ["id", "_airbyte_extracted_at"]


def test_edit_keeps_the_yaml_entry_and_overwrite_replaces_it(lake):
    described = "models:\n  - name: gold_orders  # ours\n    description: Kept.\n    columns:\n      - name: id\n        tests: [unique]\n"
    project = lake({"models/gold/schema.yml": described})
    sql = "select id, customer_id, created_at from silver_orders"
    assert project.dex.new("gold_orders", sql=sql, if_exists="edit", build=True).ok
    assert project.read("models/gold/schema.yml").startswith(described.replace("[unique]", '[unique, "not_null"]'))
    assert project.dex.new("gold_orders", layer="silver", sql=sql, if_exists="overwrite", build=True).ok
    assert not (project.root / "models/gold/gold_orders.sql").exists()
    assert "Kept" not in project.read("models/silver/schema.yml") and "gold_orders" in project.read(
        "models/silver/schema.yml"
    )


def test_a_bridge_from_objects_on_each_engine_and_only_within_a_budget(engine):
    project = engine.project(budget="{}")
    engine.sql(
        f"create table {engine.raw}.deals (id int, people {engine.text}){' order by id' * (engine.name == 'clickhouse')}",
        f"""insert into {engine.raw}.deals values (1, '[{{"id": "a"}}, {{"id": "b"}}, {{}}]'), (2, '[]')""",
        "select 1",
    )
    request = {"layer": "staging", "bridge": f"{engine.raw}.deals.people[].id", "build": True}
    if engine.name != "duckdb":
        assert codes(project.dex.new("deals_people", **request)) == ["cost_unconfirmed"]
    assert_clean(project.dex.new("deals_people", **request, budget=120))
    assert engine.sql(f"select deal_id, person_id from {engine.dev}.deals_people order by 2") == [(1, "a"), (1, "b")]


def test_a_models_copy_in_production_does_not_make_its_name_ambiguous(shop):
    profiles = PROFILES_FILE.replace("prod.duckdb", "dev.duckdb")
    project = shop({"profiles.yml": profiles})
    project.sql("create schema analytics; create table analytics.revenue (customer_id integer)")
    options = {"sql": "select customer_id from revenue", "layer": "marts", "key": "none"}
    assert "{{ ref('revenue') }}" in project.dex.new("payers", **options).diffs[0].unified
    project.sql("create table raw.revenue (customer_id integer)")
    assert "could be dbt_dev.revenue or raw.revenue" in project.dex.new("payers", **options).errors[0]
