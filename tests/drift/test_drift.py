import json
import os

import pytest

from dbt_dex import Dex
from tests.support.common import codes, only

FILES = {
    "models/stg_customers.sql": "with source as (\n    select * from {{ source('shop', 'customers') }}\n)\nselect\n    id as customer_id,\n    country,\n    tier\nfrom source\n",
    "models/by_country.sql": "select country, count(*) as customers from {{ ref('stg_customers') }} group by country\n",
    "models/stg_events.sql": "select * from {{ source('shop', 'events') }}\n",
    "models/models.yml": (
        "models:\n  - name: stg_customers\n    columns:\n      - name: customer_id\n      - name: country\n      - name: tier  # of the loyalty scheme\n"
        "  - name: revenue\n    config:\n      meta:\n        dex: {grain: [customer_id]}\n"
    ),
}
SOURCES = """sources:
  - name: shop
    schema: {raw}
    tables:
      - name: orders
      - name: events
      - name: customers
        columns:
          - name: id
            data_tests: [unique]
          - name: tier
"""


def change(engine, *statements):
    engine.sql(*(statement.replace("raw.", f"{engine.raw}.") for statement in statements), "select 1")


@pytest.fixture
def stable(engine):
    project = engine.project({**FILES, "models/sources.yml": SOURCES.format(raw=engine.raw)}, threads=2)
    project.write({"dbt_project.yml": project.read("dbt_project.yml") + "models: {+materialized: table}\n"})
    change(
        engine,
        "create table raw.customers as select cast(i as int) as id, cast(case when i % 2 = 0 then 'NL' else 'DE' end as varchar) as country,"
        " cast('gold' as varchar) as tier, cast(7 as int) as unused from generate_series(1, 40) as s (i)",
        "create table raw.events as select cast(i as int) as id, cast('view' as varchar) as kind from generate_series(1, 30) as s (i)",
        "create table raw.scratch (a int)",
        "insert into raw.orders select i, i % 40 + 1, 'paid', 1000 from generate_series(4, 100) as s (i)",
    )
    dex = Dex(project.root, profiles_dir=project.root, budget=600)
    assert dex.build("--quiet").ok
    assert dex.snapshot().ok
    return project, dex


def told(report):
    return {(f.code, (f.node or "").split(".", 2)[-1], f.column): f for f in report.findings}


def test_no_drift_is_quiet_and_each_kind_is_found_with_what_it_reaches(engine, stable):
    project, dex = stable
    first = project.read(".dex/snapshot.json")
    assert not {"NL", "paid", "gold"} & set(json.dumps(json.loads(first)).replace('"', " ").split())
    change(engine, "insert into raw.orders values (101, 1, 'paid', 900)", "delete from raw.orders where id = 101")
    assert dex.snapshot().ok and project.read(".dex/snapshot.json") == first
    change(engine, "insert into raw.orders values (101, 1, 'paid', 900)")
    quiet = dex.check()
    assert (quiet.exit_code, quiet.findings, quiet.warnings) == (0, [], [])

    change(
        engine,
        "update raw.orders set cents = cents * 100",
        "update raw.orders set status = 'refunded' where id = 9",
        "update raw.orders set customer_id = 999 where id < 9",
        "insert into raw.customers select * from raw.customers where id = 20",
        "update raw.customers set tier = null",
        "alter table raw.customers add column joined date",
        "alter table raw.customers alter column unused type bigint",
        "delete from raw.events",
        "insert into raw.orders select i, 1, 'paid', 100000 from generate_series(200, 300) as s (i)",
        "drop table raw.scratch",
        "create table raw.refunds (id int)",
    )
    project.write(
        {
            "models/by_country.sql": project.read("models/by_country.sql").replace("count(*)", "count(*) + 0"),
            "models/extra.sql": "select 1 as a",
            "models/models.yml": project.read("models/models.yml").replace("[customer_id]", "[customer_id, total]"),
        }
    )
    report = dex.check()
    of_orders, of_customers = ["revenue", "stg_orders"], ["by_country", "stg_customers"]
    assert {key: finding.data["impacted_models"] for key, finding in told(report).items()} == {
        ("measure_scale_changed", "shop.orders", "cents"): of_orders,
        ("dimension_cardinality_changed", "shop.orders", "status"): of_orders,
        ("join_orphans_increased", "shop.orders", "customer_id"): of_orders,
        ("join_cardinality_changed", "shop.orders", "customer_id"): of_orders,
        ("row_count_changed", "shop.orders", None): of_orders,
        ("key_lost_uniqueness", "shop.customers", "id"): of_customers,
        ("column_gone_null", "shop.customers", "tier"): ["stg_customers"],
        ("column_added", "shop.customers", "joined"): [],
        ("column_retyped", "shop.customers", "unused"): [],
        ("table_emptied", "shop.events", None): ["stg_events"],
        ("table_dropped", "", None): [],
        ("table_added", "", None): [],
        ("model_changed", "by_country", None): [],
        ("model_added", "extra", None): [],
        ("declaration_changed", "revenue", None): [],
    }
    assert report.exit_code == 1 and codes(report, "error") == ["key_lost_uniqueness", "table_emptied"]
    assert only(report, "declaration_changed").data["field"] == "grain"
    assert set(codes(dex.volume("shop.events"))) == {"table_emptied"}
    assert set(codes(dex.schema())) == {"column_added", "column_retyped", "table_added", "table_dropped"}

    assert dex.snapshot().ok
    assert codes(dex.check()) == ["declared_grain_not_unique"]


def test_what_breaks_a_model_is_an_error_and_each_mechanical_fix_builds(engine, stable):
    project, dex = stable
    change(
        engine,
        "alter table raw.customers rename column country to country_code",
        "alter table raw.customers drop column tier",
        "alter table raw.customers add column score int",
        "alter table raw.customers add column email text",
        "alter table raw.orders rename column cents to amount_in_cents",
        "alter table raw.events rename to events_v2",
    )
    report = dex.schema()
    assert {key: f.data.get("broken_models") for key, f in told(report).items() if f.severity == "error"} == {
        ("possible_rename", "shop.customers", "country"): ["stg_customers"],
        ("column_dropped", "shop.customers", "tier"): ["stg_customers"],
        ("possible_rename", "shop.orders", "cents"): ["stg_orders"],
        ("possible_rename", "shop.events", None): ["stg_events"],
    }
    assert told(report)["possible_rename", "shop.customers", "country"].data["impacted_models"] == [
        "by_country",
        "stg_customers",
    ]

    planned = dex.reconcile("schema")
    assert (planned.data["mechanical_count"], planned.data["advisory_count"]) == (5, 1), planned.data["proposals"]
    assert dex.apply(planned.data["plan_id"]).ok
    assert project.read("models/stg_customers.sql").endswith(
        "    id as customer_id,\n    country_code as country,\n    score\nfrom source\n"
    )
    assert "tier" not in project.read("models/models.yml") + project.read("models/sources.yml")
    assert "- name: country\n      - name: score\n" in project.read("models/models.yml")
    assert dex.build("--quiet").ok


@pytest.fixture
def watched(shop):
    def create(files=None):
        project = shop(files)
        assert project.dex.build("--quiet").ok and project.dex.snapshot().ok
        return project

    return create


def test_a_broken_view_stops_nothing_and_hand_written_logic_is_advisory(watched, cli):
    project = watched({"models/all_customers.sql": "select * from {{ source('shop', 'customers') }}"})
    project.sql(
        "alter table raw.orders rename cents to cents_gross; alter table raw.orders drop status;"
        "alter table raw.customers rename country to country_iso; insert into raw.customers from raw.customers where id = 2"
    )
    assert sorted(codes(project.dex.check())) == [
        "column_dropped",
        "join_cardinality_changed",
        "key_lost_uniqueness",
        "possible_rename",
        "possible_rename",
    ]
    code, text = cli(project, "maintain", "reconcile")
    assert code == 0 and "would not build" in text and "* rename (country_iso as country)" in text
    assert "severity: warn" in text and "update models/stg_orders.sql" not in text

    project.sql("alter table raw.orders add status varchar")
    assert "to_units('cents_gross')" in "".join(diff.unified for diff in project.dex.reconcile().diffs)
    assert project.dex.apply().ok and project.dex.build("--quiet", "--no-verify").ok


def test_an_echo_downstream_is_folded_into_its_cause(watched):
    project = watched()
    project.sql("delete from raw.orders")
    emptied = only(project.dex.volume(), "table_emptied")
    assert emptied.node == "source.sandbox.shop.orders" and emptied.data["also_in"] == ["stg_orders", "revenue"]


def test_declaring_other_sources_is_not_drift_in_the_warehouse(shop):
    def sources(text):
        return {"models/more.yml": f"sources: [{text}]"}

    crm = "{name: crm, schema: raw, tables: [{name: leads}, {name: deals, identifier: crm_deals}]}"
    project = shop(sources(f"{crm}, {{name: old, tables: [{{name: a}}]}}"))
    project.sql("create schema old; create schema ads")
    for table in ("raw.leads", "raw.crm_deals", "old.a", "old.b", "ads.clicks", "ads.views"):
        project.sql(f"create table {table} (id int, size int)")
    assert project.dex.snapshot().ok
    project.write(sources("{name: ads, tables: [{name: clicks}]}"))
    assert project.dex.check().findings == []

    project.sql("alter table raw.leads add score int; create table raw.a (other int)")
    assert sorted(codes(project.dex.schema())) == ["column_added", "table_added"]


def test_a_snapshot_says_when_it_accepts_drift_that_breaks_a_model(watched):
    project = watched()
    project.sql("alter table raw.orders add note varchar")
    assert project.dex.snapshot().findings == []
    project.sql("alter table raw.orders drop cents")
    taken = project.dex.snapshot()
    assert taken.ok and only(taken, "drift_accepted").data["broken_models"] == ["stg_orders"]


def test_two_baselines_keep_the_projects_changes_apart_from_the_warehouses(watched):
    project = watched()
    jobs_copy = project.read(".dex/snapshot.json")
    project.write({"models/stg_customers.sql": project.read("models/stg_customers.sql") + "where id > 0"})
    assert codes(project.dex.semantic()) == ["model_changed"]

    project.sql("delete from raw.orders where id > 1")
    project.write({".dex/snapshot.json": "\ufeff" + jobs_copy.replace("\n", "\r\n")})
    (project.root / "dev.duckdb").rename(project.root / "away")
    assert project.dex.snapshot(project_only=True).data["baseline"]["carried_forward"]
    assert not (project.root / "dev.duckdb").exists()
    (project.root / "away").rename(project.root / "dev.duckdb")
    assert codes(project.dex.check(), "warning") == ["row_count_changed"]


def test_a_missing_damaged_old_or_partial_baseline_is_said_first(shop):
    project = shop()
    assert "no baseline" in project.dex.check().errors[0]
    assert "stg_orders" in project.dex.snapshot().warnings[0]
    assert project.dex.build("--quiet").ok
    os.utime(project.root / ".dex/snapshot.json", (0, 0))
    old, partial = project.dex.check().warnings
    assert "days old" in old and "partial" in partial
    project.write({".dex/snapshot.json": "<<<<<<< HEAD\n"})
    assert "merge" in project.dex.check().errors[0]
    assert project.dex.snapshot().ok


def test_on_a_metered_warehouse_the_free_axes_answer_and_the_rest_is_offered(postgres):
    project = postgres.project(budget="{}")
    assert project.dex.snapshot().exit_code == 3 and not (project.root / ".dex/snapshot.json").exists()
    assert Dex(project.root, profiles_dir=project.root, budget=60).snapshot().ok
    change(postgres, "delete from raw.orders", "analyze raw.orders")
    free = project.dex.check()
    assert codes(free) == ["table_emptied"] and "grain" in free.data["offer"]["axes"] and not free.cost
    assert project.dex.grain().exit_code == 3


def test_a_plugin_adds_evidence_finds_drift_and_answers_it(shop, tmp_path):
    (tmp_path / "owner.py").write_text(
        "from dbt_dex import Finding, hookimpl\n"
        "@hookimpl\ndef dex_snapshot(project): return {'macro': project.read('macros/to_units.sql')}\n"
        "@hookimpl\ndef dex_drift(drift):\n"
        "    return [Finding('macro_moved', 'warning', 'It moved.')] * (drift.baseline.plugins != dex_snapshot(drift.project))\n"
        "@hookimpl\ndef dex_reconcile(project, finding):\n"
        "    return {'models/noted.sql': 'select 1 as a'} if finding.code == 'macro_moved' else None\n"
    )
    project = shop(plugins=[tmp_path / "owner.py"])
    assert project.dex.snapshot().ok and not project.dex.check().findings
    project.write({"macros/to_units.sql": project.read("macros/to_units.sql").replace("100.0", "10.0")})
    assert only(project.dex.check(), "model_changed").data["field"] == "macros"
    assert [diff.path for diff in project.dex.reconcile().diffs] == ["models/noted.sql"]
