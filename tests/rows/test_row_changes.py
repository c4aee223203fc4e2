"""What a change does to the rows: attribution, the value diff, and `diff`."""

import json

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbt_dex import Dex
from dbt_dex.files.dbt_package import repeated_keys
from dbt_dex.rows import scanning
from dbt_dex.rows.attribution import describe_change
from dbt_dex.sql.blocks import Outline
from dbt_dex.sql.row_changes import row_changes
from dbt_dex.testing import PROFILES_FILE
from tests.support.common import RAW, SHOP, assert_clean, codes, git, only

STAGING, REVENUE = "models/stg_orders.sql", "models/revenue.sql"
KEYED = {"models/keys.yml": "models: [{name: stg_orders, columns: [{name: order_id, data_tests: [unique]}]}]"}
SUMMARY = """\
with totals as (
    select
        customer_id,
        {% for status in ['paid', 'cancelled'] %}
        sum(case when status = '{{ status }}' then {{ to_units('amount') }} end) as {{ status }},
        {% endfor %}
        count(*) as orders
    from {{ ref('stg_orders') }}
    group by 1
)
select c.customer_id, totals.paid
from {{ ref('stg_customers') }} as c
left join totals on c.customer_id = totals.customer_id
"""


def attribution(report, model):
    return report.data["row_attribution"][f"model.sandbox.{model}"]


def test_a_left_join_made_inner_is_tied_to_that_join(shop):
    report = shop({"models/summary.sql": SUMMARY}).plan(
        {"models/summary.sql": SUMMARY.replace("left join", "inner join")}
    )
    finding = only(report, "rows_changed")
    assert (report.ok, finding.data["delta"], finding.line) == (True, -1, 13) and "inner join totals" in finding.message
    assert [(change["kind"], change["delta"]) for change in attribution(report, "summary")["changes"]] == [("join", -1)]


def test_a_long_join_is_quoted_without_its_comments_or_its_unchanged_condition():
    old = "select * from a left join b on a.id = b.id -- the same customer\n and a.day >= b.day and b.note <> '--'"
    [change] = row_changes(Outline(old, "duckdb"), Outline(old.replace("left", "inner"), "duckdb"))
    assert change.after == "inner join b on a.id = b.id and a.day >= b.day and b.note <> '--'"
    assert describe_change(change) == "`inner join b on ...`, which was `left join b on ...`"


def test_reordered_columns_move_values_only_where_they_are_read_by_position(shop):
    project = shop(
        {
            "models/part.sql": "select 1 as low, 9 as high",
            "models/passed.sql": "select * from {{ ref('part') }}",
            "models/stacked.sql": "select 2 as low, 8 as high union all select * from {{ ref('passed') }}",
            "models/named.sql": "select count(*) as n, max(high) as m from (select low, high from {{ ref('passed') }} union all select 2, 8)",
            "models/relabeled.sql": "select * from {{ ref('part') }} as t(a, b)",
        }
    )
    report = project.plan({"models/part.sql": "select 9 as high, 1 as low"})
    moved = {finding.node.rpartition(".")[2] for finding in report.findings if finding.code == "values_changed"}
    assert moved == {"stacked", "relabeled"} == {key.rpartition(".")[2] for key in report.data["impact"]["columns"]}
    wider = only(project.plan({"models/part.sql": "select 1 as low, 9 as high, 0 as extra"}), "bind_failed")
    assert "`passed` has 3" in wider.fix


def test_each_change_is_measured_alone_and_the_rest_is_interaction(shop):
    edited = SUMMARY.replace("left join", "join") + "where c.country = 'DE'\n"
    found = attribution(shop({"models/summary.sql": SUMMARY}).plan({"models/summary.sql": edited}), "summary")
    assert ([change["delta"] for change in found["changes"]], found["delta"], found["interaction"]) == ([-1, -2], -2, 1)


def test_a_change_in_a_macro_is_measured_in_the_values_that_it_moves(shop):
    project = shop({**KEYED, "models/statuses.sql": "select status from {{ ref('stg_orders') }}"})
    report = project.plan({"macros/to_units.sql": SHOP["macros/to_units.sql"].replace(" / 100.0", "")})
    moved = {(f.node, f.column, f.data["changed"]) for f in report.findings if f.code == "values_changed"}
    assert moved == {("model.sandbox.stg_orders", "amount", 3), ("model.sandbox.revenue", "revenue", 1)}
    assert "rows_changed" not in codes(report) and "model.sandbox.statuses" not in report.data["value_diff"]


def test_metrics_move_only_with_their_columns(shop):
    semantic = """
models: [{name: spine, time_spine: {standard_granularity_column: d}, columns: [{name: d, granularity: day}]}]
semantic_models:
  - {name: sales, model: ref('stg_orders'), defaults: {agg_time_dimension: ordered_at}, entities: [{name: order_id, type: primary}],
     dimensions: [{name: ordered_at, type: time, type_params: {time_granularity: day}}],
     measures: [{name: total, agg: sum, expr: amount}, {name: placed, agg: count, expr: order_id}]}
metrics:
  - {name: total, label: a, type: simple, type_params: {measure: total}}
  - {name: placed, label: b, type: simple, type_params: {measure: placed}}
"""
    project = shop({**KEYED, "models/m.yml": semantic, "models/spine.sql": "select current_date as d"})
    assert (
        "`x`"
        in only(
            project.plan({"models/m.yml": semantic.replace("name: total, label", "name: x, label")}), "parse_failed"
        ).message
    )
    report = project.plan({STAGING: SHOP[STAGING].replace("'cents'", "'2 * cents'")})
    assert_clean(report)
    assert report.data["metrics_moved"] == ["metric.sandbox.total"]


def test_an_incremental_model_is_measured_as_a_full_refresh_against_code_not_tables(shop):
    model = "{{ config(materialized='incremental') }} select order_id from {{ ref('stg_orders') }} where true {% if is_incremental() %}and false{% endif %}"
    project = shop({"models/inc.sql": model})
    assert project.dex.build("--quiet").ok
    project.sql("delete from dbt_dev.inc")
    report = project.plan({"models/inc.sql": model.replace("where true", "where order_id > 1")})
    assert (attribution(report, "inc")["rows_before"], only(report, "rows_changed").data["delta"]) == (3, -1)


def test_the_same_rows_give_no_finding_whatever_the_clock_says(shop):
    model = "select order_id, now() as at, random() as luck, '{{ run_started_at }}' as started, amount * 0.1::double * 3 as x from {{ ref('stg_orders') }}"
    project = shop({"models/m.sql": model, "models/child.sql": "select luck + 1 as more from {{ ref('m') }}"})
    report = project.plan({"models/m.sql": model.replace("0.1::double * 3", "0.3::double") + " where order_id > 0"})
    assert not {"rows_changed", "values_changed"} & set(codes(report))
    assert report.data["value_diff"]["model.sandbox.m"]["ignored"] == ["luck"]
    aged = project.plan({"models/m.sql": model.replace("now()", "now() - interval 1 day")})
    assert only(aged, "values_changed").column == "at"


def test_a_filter_literal_that_matches_nothing_gets_the_nearest_value_unless_it_is_personal(shop):
    project = shop()
    finding = only(project.plan({REVENUE: SHOP[REVENUE].replace("'paid'", "'Payd'")}), "filter_matches_nothing")
    assert (finding.fix, finding.line) == ("Did you mean 'paid'?", 5)
    assert "filter_matches_nothing" not in codes(
        project.plan({REVENUE: SHOP[REVENUE].replace("= 'paid'", "<> 'refunded'")})
    )
    hidden = "with c as (select lower(email) as contact from {{ source('shop', 'customers') }}) select 1 as a from c where contact = 'ada@example.org'"
    assert "ada@example.com" not in json.dumps(project.plan({"models/new.sql": hidden}).envelope())


def test_what_cannot_be_measured_says_why_and_refuses_nothing(shop, monkeypatch):
    project = shop()
    report = project.plan({REVENUE: SHOP[REVENUE].replace("status = 'paid'", "cast(status as int) = 1")})
    assert report.ok and report.data["unchecked"] == ["rows"] and "paid" not in only(report, "unchecked").message
    monkeypatch.setattr(scanning, "UNASKED_SECONDS", 1)
    slow = SHOP[REVENUE].replace("status = 'paid'", "(select sum(hash(range)) from range(100000000000)) > 0")
    assert "--verify lifts" in attribution(project.plan({REVENUE: slow}), "revenue")["changes"][0]["reason"]


OLD = """
with a as (select * from range(10) as t (n) where n between 1 and 8 and (n <> 4 or n is null)),
b as (select n % 3 as k, n from a)
select a.n from a left join b on a.n = b.k where case when a.n > 0 and true then 1 else 0 end = 1"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("1 and 8", "1 and 5", [("predicate", "a")]),
        (" and (n <> 4 or n is null)", "", [("predicate", "a")]),
        ("left join b on a.n = b.k ", "", [("join", "the final select")]),
        ("a.n = b.k", "a.n = b.n", [("join", "the final select")]),
        (" where case", " join (select 2 as z) as c on c.z = a.n where case", [("join", "the final select")]),
        ("select a.n from", "select distinct a.n from", [("grain", "the final select")]),
        ("n % 3 as k, n from a", "n % 3 as k, min(n) as n from a group by 1", [("grain", "b")]),
        ("n from a)", "n from a union all select 1, 1)", [("source", "b")]),
        (
            "b as (select n % 3 as k, n from a)",
            "z as (select 1 as n), b as (select n % 3 as k, n from z)",
            [("source", "b")],
        ),
        ("end = 1", "end = 1 qualify row_number() over (partition by a.n) = 1", [("predicate", "the final select")]),
        ("end = 1", "end = 1 order by 1 limit 2", [("predicate", "the final select")]),
        ("select a.n from a", "SELECT a.n + 1 -- why\n FROM  a", []),
    ],
)
def test_a_lone_change_turns_each_version_into_the_other(old, new, expected):
    edited = OLD.replace(old, new)
    changes = row_changes(Outline(OLD, "duckdb"), Outline(edited, "duckdb"))
    assert [(change.kind, change.where) for change in changes] == expected

    def count(sql):
        return len(duckdb.sql(sql).fetchall())

    for change in changes:
        assert count(change.alone) == count(edited) != count(OLD) == count(change.without)


@given(
    st.lists(
        st.sampled_from(
            "select from where ( ) , with a as join left on using and or between group by union all case end distinct * 1 . limit".split()
        ),
        max_size=14,
    )
)
def test_any_words_can_be_outlined_and_compared(words):
    outline = Outline(" ".join(words), "duckdb")
    assert all(
        0 <= start <= end <= len(outline.sql) for block in outline.blocks for start, end in block.clauses.values()
    )
    assert row_changes(outline, outline) == []


def test_noise_inside_a_postgres_array_is_no_difference(postgres, cli):
    model = "select id, array[%s] as parts from {{ source('shop', 'orders') }}"
    project = postgres.project({"models/m.sql": model % "0.3::float8"})
    git(project.root, "init"), git(project.root, "add", "."), git(project.root, "commit", "-m", "start")
    for expression, expected in (("0.1::float8 + 0.2", []), ("0.31::float8", ["values_changed"])):
        project.write({"models/m.sql": model % expression})
        assert [
            finding["code"] for finding in cli(project, "diff", "m", "--confirm", "--json")[1]["findings"]
        ] == expected


def test_diff_compares_with_a_git_revision_and_samples_without_personal_data(shop, cli):
    model = "select id, lower(email) as contact, country from {{ source('shop', 'customers') }}"
    project = shop(
        {"models/c.sql": model, "models/c.yml": "models: [{name: c, columns: [{name: id, data_tests: [unique]}]}]"}
    )
    (
        git(project.root, "init"),
        git(project.root, "add", "models", "macros", "dbt_project.yml"),
        git(project.root, "commit", "-m", "start"),
    )
    assert project.dex.diff("c").findings == []
    project.write({"models/c.sql": model.replace("country", "lower(country) as country") + " where id < 3"})
    report = project.dex.diff("c")
    assert [report.data[key] for key in ("added", "removed", "changed", "columns")] == [
        0,
        1,
        2,
        {"country": 2},
    ] and "sample" not in report.data
    code, output = cli(project, "diff", "c", "--sample", "9")
    assert code == 0 and "+  1   nl" in output and "personal data: contact" in output and "example.com" not in output
    (project.root / "models/c.yml").unlink()
    assert [row["side"] for row in project.dex.diff("c", sample=2).data["sample"]] == ["before", "after"]
    project.write({"models/c.sql": "select 1 as other"})
    assert "no column in common" in project.dex.diff("c").errors[0]
    assert "Did you mean `revenue`?" in project.dex.diff("revenu").errors[0]


def test_diff_compares_with_another_targets_file(shop):
    project = shop({"profiles.yml": PROFILES_FILE.replace("prod:", "qa:")})
    assert "does not exist" in project.dex.diff("revenue", against="qa").errors[0]
    with duckdb.connect(str(project.root / "prod.duckdb")) as other:
        other.execute(RAW.replace("1000", "2000"))
    assert Dex(project.root, target="qa").build("--quiet").ok and project.dex.build("--quiet").ok
    assert only(project.dex.diff("revenue", against="qa"), "values_changed").column == "revenue"


def test_a_key_may_have_a_column_called_row_count(dex_project):
    repeated = repeated_keys("(values (7), (7), (8)) as t(row_count)", ["row_count"])
    assert dex_project({}).sql(f"select count(*), max(row_count) from {repeated}") == [(1, 2)]
