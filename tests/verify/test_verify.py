"""Defects that build green, each beside a sound twin, and declarations."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dbt_dex import Edit
from dbt_dex.declarations.splicing import _Writer
from dbt_dex.plans.declaration_schema import Declaration
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE, Sandbox
from tests.support.common import SHOP, assert_clean, codes, install_package, only, plain_dbt

DATA = """
create schema raw;
create table raw.customers as select i as id, ['NL', 'DE'][i % 2 + 1] as country, null::int as unused from range(1, 11) t(i);
create table raw.orders as select i as id, i % 8 + 1 as customer_id, ['paid', 'cancelled', 'paid'][i % 3 + 1] as status,
    i * 10 as amount, date '2025-01-01' + (i % 5)::int as day, (i % 4) / 4 as discount from range(1, 25) t(i);
create table raw.lines as select i as id, i % 24 + 1 as order_id, i % 7 as product_id from range(48) t(i);
create table raw.products as select i as id from range(5) t(i);
create table raw.rates as from (values ('NL', 1), ('NL', 2), ('DE', 1)) t(country, rate);
create table raw.states as from (values (1, 'a'), (2, 'a')) t(id, state);
"""
C, O, L, P, R = (f"{{{{ source('raw', '{name}') }}}}" for name in ("customers", "orders", "lines", "products", "rates"))  # noqa: E741
PER_CUSTOMER = f"(select customer_id, count(*) as n from {O} group by 1)"
PARENT = {"population": {"parent": {"model": "raw.customers", "key": {"id": "id"}}}}
PAID_ONLY = {"population": {"filters": [{"column": "status", "excludes": ["cancelled"]}]}}
HISTORY = {"snapshot": "states", "entity": "id", "status": "state", "at": "changed_at"}
VERSIONS = "select id, state, dbt_valid_from as changed_at from {{ ref('states') }}"
CHANGES = f"{VERSIONS} qualify state <> lag(state) over (partition by id order by dbt_valid_from)"
RUNNING = f"select customer_id, day, sum(amount) over (partition by customer_id order by day) as so_far from {O}"

# name: (code or None, SQL, the model's meta, its columns' meta)
MODELS = {
    "repeated_key": ("grain_broken", f"select customer_id as id from {O}", {"grain": ["id"]}, {}),
    "repeated_pair": ("grain_broken", f"select status, day from {O}", {"grain": ["status", "day"]}, {}),
    "null_key": ("grain_broken", f"select nullif(id, 1) as id from {O}", {"grain": ["id"]}, {}),
    "buyers": ("grain_broken", f"select customer_id as buyer_id from {O}", {}, {}),
    "inherits": (None, "select id from {{ ref('repeated_key') }}", {"grain": ["id"]}, {}),
    "fanned": (
        "row_fanout",
        f"select c.id, r.rate\nfrom {C} as c\nleft join {R} as r on c.country = r.country",
        {"grain": ["id"]},
        {},
    ),
    "fanned_unkeyed": ("row_fanout", f"select c.id as person_id, r.rate from {C} c join {R} r using (country)", {}, {}),
    "summed_twice": ("row_fanout", f"select sum(o.amount) as total from {O} o join {L} l on l.order_id = o.id", {}, {}),
    "summed_in_a_later_cte": (
        "row_fanout",
        f"with j as (select o.*, l.order_id from {O} o join {L} l on l.order_id = o.id), k as (select * from j) select sum(amount) as total from k",
        {},
        {},
    ),
    "sums_the_many_side": (
        None,
        f"with j as (select l.order_id as one, o.id from {O} o join {L} l on l.order_id = o.id) select sum(one) as total from j",
        {},
        {},
    ),
    "summed_in_a_child": (
        "row_fanout",
        "with w as (select * from {{ ref('wide_copy') }})\nselect c.country,\nsum(coalesce(w.due, 0)) as total"
        f" from w join {C} c on c.id = w.customer_id group by 1",
        {},
        {},
    ),
    "wide": (
        None,
        f"select l.id as line_id, l.product_id, o.* exclude (id) from {O} o join {L} l on l.order_id = o.id",
        {},
        {},
    ),
    "wide_copy": (None, "select line_id, customer_id, amount as due from {{ ref('wide') }}", {}, {}),
    "child_sums_the_many_side": (None, "select sum(product_id) as total from {{ ref('wide') }}", {}, {}),
    "child_picks_one_of_many": (None, "select sum(amount) as total from {{ ref('wide') }} where line_id < 24", {}, {}),
    "summed_across_commas": (
        "row_fanout",
        f"select sum(amount) as total\nfrom {O} o, {C} c, {L} l\nwhere c.id = customer_id and order_id -- why\n= o.id",
        {},
        {},
    ),
    "sound_commas": (
        None,
        f"select sum(o.amount) as total from {O} o, {L} l where l.order_id = o.id and l.id < 24",
        {},
        {},
    ),
    "inner_drops": ("row_loss", f"select c.id, t.n from {C} c join {PER_CUSTOMER} t on t.customer_id = c.id", {}, {}),
    "filter_undoes_left": (
        "row_loss",
        f"select c.id from {C} c\nleft join {PER_CUSTOMER} t on t.customer_id = c.id\nwhere t.n > 0",
        {},
        {},
    ),
    "emptied": ("row_loss", f"select id from {O} where amount > 0 and day < '2020-01-01'", {}, {}),
    "never_matches": ("join_zero_overlap", f"select o.id from {O} o left join {C} c on c.id = -o.customer_id", {}, {}),
    "orphaned": (
        "join_orphans",
        f"select l.id, p.id as product from {L} l left join {P} p on p.id = l.product_id",
        {},
        {},
    ),
    "null_by_case": (
        "fully_null_column",
        f"select id, case when amount < 0 then amount end as refund from {O}",
        {},
        {},
    ),
    "null_by_cast": ("fully_null_column", f"select id, try_cast(status as int) as code from {O}", {}, {}),
    "misspelt": ("filter_matches_nothing", f"select id from {O} where status <> 'canceled'", {}, {}),
    "lost_by_join": (
        "parent_lost",
        f"select c.id from {C} c\njoin {PER_CUSTOMER} t on t.customer_id = c.id",
        PARENT,
        {},
    ),
    "lost_by_filter": ("parent_lost", f"select id from {C}\nwhere country = 'NL'", PARENT, {}),
    "unfiltered": ("population_broken", f"select id, status from {O}", PAID_ONLY, {}),
    "percent_as_fraction": (
        "unit_out_of_range",
        f"select id, discount * 100 as d from {O}",
        {},
        {"d": {"unit": "fraction"}},
    ),
    "negative_count": ("unit_out_of_range", f"select id, id - 5 as n from {O}", {}, {"n": {"unit": "count"}}),
    "sums_running": (
        "non_additive_summed",
        "select customer_id, sum(so_far) as total from {{ ref('running') }} group by 1",
        {},
        {},
    ),
    "sums_own_running": ("non_additive_summed", f"with r as ({RUNNING}) select sum(r.so_far) as total from r", {}, {}),
    "sums_ratio": ("non_additive_summed", "select sum(d) as total from {{ ref('sound_orders') }}", {}, {}),
    "baseline_counted": ("history_broken", VERSIONS, {"history": HISTORY}, {}),
    "capture_as_business": ("history_broken", CHANGES, {"history": HISTORY | {"time": "business"}}, {}),
    "documented": ("column_missing", f"select id from {O}", {}, {"gone": {"role": "measure"}}),
    "running": (None, RUNNING, {}, {}),
    "sound_orders": (
        None,
        f"select id, status, discount as d from {O} where status <> 'cancelled'",
        {"grain": ["id"], **PAID_ONLY},
        {"d": {"unit": "fraction", "additivity": "non_additive"}},
    ),
    "sound_customers": (
        None,
        f"select c.id, t.n, c.unused, null::int as later from {C} c left join {PER_CUSTOMER} t on t.customer_id = c.id",
        PARENT,
        {},
    ),
    "sound_lines": (
        None,
        f"select l.id as line_id, o.id as order_id from {O} o join {L} l on l.order_id = o.id",
        {},
        {},
    ),
    "sound_daily": (None, "select day, sum(so_far) as total from {{ ref('running') }} group by 1", {}, {}),
    "sound_anti_join": (
        None,
        f"select c.id from {C} c left join {O} o on o.customer_id = -c.id where o.id is null",
        {},
        {},
    ),
    "sound_filtering_join": (
        None,
        f"select o.id from {O} o join (from {C} where country = 'NL') c on c.id = o.customer_id",
        {},
        {},
    ),
    "sound_changes": (None, CHANGES, {"history": HISTORY | {"time": "capture"}}, {}),
    "accepted": (
        None,
        f"select c.id from {C} c join {PER_CUSTOMER} t on t.customer_id = c.id",
        {"accept": ["row_loss"]},
        {},
    ),
    "copies_null": (None, "select id, refund from {{ ref('null_by_case') }}", {}, {}),
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("planted"))
    entries = [
        {
            "name": name,
            "config": {"meta": {"dex": meta}},
            "columns": [{"name": c, "config": {"meta": {"dex": m}}} for c, m in columns.items()],
        }
        for name, (_, _, meta, columns) in MODELS.items()
    ]
    tables = [{"name": name} for name in ("customers", "orders", "lines", "products", "rates", "states")]
    project.write({f"models/{name}.sql": sql for name, (_, sql, *_) in MODELS.items()})
    project.write(
        {
            "dbt_project.yml": PROJECT_FILE,
            "profiles.yml": PROFILES_FILE,
            "models/all.yml": json.dumps({"models": entries, "sources": [{"name": "raw", "tables": tables}]}),
            "snapshots/s.yml": "snapshots: [{name: states, relation: \"source('raw', 'states')\", config: {unique_key: id, strategy: check, check_cols: all}}]",
        }
    )
    project.sql(DATA)
    assert plain_dbt(project, "snapshot")[0].success
    project.sql("update raw.states set state = 'b' where id = 1")
    project.built = project.dex.build("--quiet")
    project.verified = project.dex.verify()
    return project


@pytest.mark.parametrize("report", ["built", "verified"])
def test_every_planted_defect_is_found_and_no_sound_model_is_blamed(planted, report):
    report = getattr(planted, report)
    assert {node["status"] for node in planted.built.data["nodes"]} == {"success"} and report.exit_code == 1
    found = {(finding.node.split(".")[-1], finding.code) for finding in report.findings if finding.severity != "info"}
    assert found == {(name, code) for name, (code, *_) in MODELS.items() if code} | {
        ("fanned", "grain_broken"),
        ("baseline_counted", "grain_broken"),
    }
    errors = {finding.node.split(".")[-1] for finding in report.findings if finding.severity == "error"}
    proven = "repeated_key repeated_pair null_key fanned lost_by_join lost_by_filter unfiltered percent_as_fraction negative_count baseline_counted capture_as_business"
    assert errors == set(proven.split())
    by_model = {finding.node.split(".")[-1]: finding for finding in report.findings}
    assert [by_model[name].line for name in ("fanned", "filter_undoes_left", "lost_by_join", "lost_by_filter")] == [
        3,
        3,
        2,
        2,
    ]
    child = by_model["summed_in_a_child"]
    assert (child.line, child.data["first_model"], by_model["summed_across_commas"].line) == (
        3,
        "model.sandbox.wide",
        2,
    )
    assert [each["node"] for each in by_model["repeated_key"].data["same_cause"]] == ["model.sandbox.inherits"]


def test_records_and_suppressions_say_what_was_judged(planted, cli):
    data = planted.verified.data
    statuses = {record["node"].split(".")[-1]: record["status"] for record in data["join_coverage"]}
    assert [statuses[name] for name in ("sound_lines", "orphaned", "sound_anti_join")] == [
        "satisfied",
        "contradicted",
        "not_applicable",
    ]
    assert sorted(entry["check"] for entry in data["suppressed"]) == [
        "fully_null_column",
        "fully_null_column",
        "row_loss",
    ]
    code, output = cli(planted, "maintain", "verify", "fanned", "--no-verify")
    assert code == 0 and "unchecked: scanning was switched off" in output
    assert planted.dex.build("--quiet", "--no-verify", "--select", "fanned").findings == []


def test_the_free_checks_find_what_does_not_build_or_is_not_there(shop):
    project = shop(
        {
            "models/fails.sql": "{{ config(materialized='table') }} select cast(status as int) as a from {{ ref('stg_orders') }}"
        }
    )
    assert set(codes(project.dex.verify())) == {"relation_missing"} and project.dex.verify().ok
    assert not plain_dbt(project, "run")[0].success
    project.write(
        {
            "models/revenue.sql": "select nope from {{ ref('stg_orders') }}",
            "models/stg_orders.sql": SHOP["models/stg_orders.sql"].replace("status", "status, 1 as fresh"),
        }
    )
    project.sql("drop table raw.customers")
    found = {(f.code, f.node.split(".")[-1], f.severity) for f in project.dex.verify().findings}
    assert found >= {
        ("node_failed", "fails", "error"),
        ("unknown_column", "revenue", "error"),
        ("column_missing", "stg_orders", "warning"),
        ("relation_missing", "customers", "error"),
    }


def test_a_build_reports_how_row_counts_changed(shop):
    project = shop({"models/stg_orders.sql": "{{ config(materialized='table') }}" + SHOP["models/stg_orders.sql"]})
    assert project.dex.build("--quiet").findings == []
    project.sql("delete from raw.orders where id = 3")
    assert only(project.dex.build("--quiet"), "rows_changed").data == {"delta": -1, "rows_before": 3, "rows_after": 2}


ORDERS = "select order_id, customer_id, status, amount / 100 as amount_share, sum(amount) over (order by ordered_at) as so_far from {{ ref('stg_orders') }}"
DECLARED = {
    "model": "orders",
    "description": "One row per order: {{ not jinja }}.",
    "grain": ["order_id", "customer_id"],
    "population": {"rule": "Paid orders.", "filters": [{"column": "status", "excludes": ["cancelled"]}]},
    "columns": {
        "amount_share": {"role": "measure", "aggregation": "sum", "additivity": "additive", "unit": "fraction"}
    },
    "assumptions": [{"decision": "Which statuses count", "chosen": "paid", "evidence": "precedent"}],
}


def test_a_plan_drafts_a_declaration_and_says_what_is_missing(shop):
    report = shop().plan({"models/orders.sql": ORDERS})
    assert_clean(report)
    found = report.data["declarations"]["orders"]
    assert found["missing"] == [
        "description",
        "grain",
        "population",
        "columns.amount_share.role",
        "columns.so_far.role",
    ]
    drafted = found["drafted"]
    assert (drafted["keys"], drafted["running_totals"], drafted["units"]) == (
        [["order_id"]],
        ["so_far"],
        {"amount_share": "fraction"},
    )
    assert drafted["precedent"]["filters"] == [{"filter": "status = 'paid'", "models": ["revenue"]}]


@pytest.mark.parametrize("with_package", [False, True])
def test_declarations_become_meta_and_tests_that_plain_dbt_enforces(shop, cli, with_package):
    project = shop(
        {
            "edits.json": json.dumps(
                {"edits": [{"path": "models/orders.sql", "content": ORDERS}], "declarations": [DECLARED]}
            )
        }
    )
    if with_package:
        install_package(project)
    code, envelope = cli(project, "transform", "plan", "add orders", "--edits-file", "edits.json", "--json")
    assert code == 0 and [found["code"] for found in envelope["data"]["declarations"]["orders"]["contradictions"]] == [
        "population_broken"
    ]
    assert envelope["data"]["decisions"] == [{"model": "orders", **DECLARED["assumptions"][0]}]
    assert project.dex.apply().data["commit_trailer"] == f"Dex-Plan: {envelope['data']['plan_id']}"
    result, _ = plain_dbt(project, "build")
    tests = {item.node.name: str(item.status) for item in result.result.results if item.node.resource_type == "test"}
    assert tests == {
        "declared_orders_grain": "pass",
        "declared_orders_population_1": "fail",
        "declared_orders_amount_share_unit": "pass",
    }
    assert (
        json.loads(project.read("target/manifest.json"))["nodes"]["model.sandbox.orders"]["description"]
        == DECLARED["description"]
    )

    again = project.dex.plan(
        "x",
        [Edit("models/orders.sql", ORDERS + " where status = 'paid'")],
        [{"model": "orders", "grain": ["order_id"]}],
    )
    assert again.data["declarations"]["orders"]["contradictions"] == [] and project.dex.apply().ok
    assert "grain:\n" not in project.read("models/orders.yml") and plain_dbt(project, "build")[0].success


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ({"model": "revenu"}, "`revenue`"),
        ({"model": "revenue", "grain": ["customer"]}, "`customer_id`"),
        ({"model": "revenue", "grian": []}, "`grain`"),
        ({"model": "revenue", "columns": {"revenue": {"role": "metric"}}}, "'measure'"),
        ({"model": "stg_orders", "description": "Changed."}, "in full"),
    ],
)
def test_a_declaration_that_cannot_be_written_is_refused(shop, declared, complaint):
    project = shop(
        {
            "models/a.yml": "models:\n  - {name: stg_orders, description: &same Shared.}\n  - {name: stg_customers, description: *same}\n"
        }
    )
    report = project.dex.plan("x", [], [declared])
    assert not report.ok and complaint in json.dumps(report.envelope())


EXISTING = [
    "",
    "# only a comment",
    "version: 2\nmodels:\n",
    "models: []\n",
    "models:\n- name: other  # keep\n",
    "models: [{name: m, columns: [{name: a, data_tests: [unique]}]}]  # keep\n",
    "models:\n  - name: m  # keep\n    description: >\n      old\n    meta: {owner: é}\n    columns:\n      - name: A\n        tests:\n          - not_null\n\n  - name: other\n",
    "models:\n    -   name: m\n        config:\n            tags: [x]  # keep\n            meta:\n                dex:\n                    grain:\n                        - old\n        columns:\n",
]


@given(
    st.sampled_from(EXISTING),
    st.sampled_from(["\n", "\r\n"]),
    st.text("a:#'\"\n é-[", min_size=1, max_size=8),
    st.sampled_from([["a"], ["a", "b"]]),
)
def test_splicing_keeps_the_rest_and_doing_it_again_changes_nothing(text, ending, words, grain):
    from types import SimpleNamespace

    declared = Declaration(
        model="m", description=words, grain=grain, population={"rule": words}, columns={"a": {"unit": "count"}}
    )
    project, node = SimpleNamespace(columns=lambda _: ()), SimpleNamespace(kind="model", bare_name="m")
    once = _Writer(text.replace("\n", ending), project, node, declared, "dex_").write()
    entry = next(model for model in yaml.safe_load(once)["models"] if model["name"] == "m")
    meta = entry.get("meta") or entry["config"]["meta"]
    assert (entry["description"], meta["dex"]) == (words, {"grain": grain, "population": {"rule": words}})
    assert once.count("# keep") == text.count("# keep") and ("other" in once) == ("other" in text)
    assert yaml.safe_load(_Writer(once, project, node, declared, "dex_").write()) == yaml.safe_load(once)


def test_a_declared_column_that_needs_quotes_gets_them(shop):
    project = shop({"models/m.sql": 'select order_id as "Order Id", status as "group" from {{ ref("stg_orders") }}'})
    population = {
        "filters": [{"column": "group", "excludes": ["lost"]}],
        "parent": {"model": "stg_orders", "key": {"Order Id": "order_id"}},
    }
    assert project.dex.plan("x", [], [{"model": "m", "grain": ["Order Id", "group"], "population": population}]).ok
    assert project.dex.apply().ok
    assert_clean(project.dex.build("--quiet"))
