"""dbt's own semantic layer: reading it, planning changes to it, and querying it."""

import json
import sys
from importlib.metadata import version

import pytest

from dbt_dex import Edit, Report
from dbt_dex.rows.reading import on_project
from dbt_dex.semantic.layers import layers_of
from tests.support.common import SHOP, assert_clean, codes, only

PATH = "models/sales.yml"
MODELS = """\
semantic_models:
  - name: sales
    model: ref('stg_orders')
    defaults: {agg_time_dimension: ordered_at}
    entities: [{name: sale, type: primary, expr: order_id}, {name: customer, type: foreign, expr: customer_id}]
    dimensions:
      - {name: ordered_at, type: time, type_params: {time_granularity: day}}
      - {name: status, type: categorical}
    measures:
      - {name: takings, agg: sum, expr: amount}
      - {name: placed, agg: sum, expr: '1'}
  - name: people
    model: ref('people')
    entities: [{name: customer, type: primary, expr: id}]
    dimensions: [{name: country, type: categorical}, {name: contact, type: categorical, expr: email}]
"""
METRICS = """\
metrics:
  - {name: income, label: a, type: simple, type_params: {measure: takings}}
  - {name: sold, label: b, type: simple, type_params: {measure: placed}}
  - {name: dutch, label: c, type: simple, type_params: {measure: placed}, filter: "{{ Dimension('customer__country') }} = 'NL'"}
  - {name: basket, label: d, type: ratio, type_params: {numerator: income, denominator: sold}}
"""
YESTERDAY = "  - {name: yesterday, label: e, type: derived, type_params: {expr: income, metrics: [{name: income, offset_window: 1 day}]}}\n"
LAYER = MODELS + METRICS
PEOPLE = {"models/people.sql": "select * from {{ source('shop', 'customers') }}"}
SPINE = {
    "models/days.sql": "select cast('2025-01-01' as date) + n as day from (values (0), (1), (2), (3)) as days (n)",
    "models/days.yml": "models: [{name: days, time_spine: {standard_granularity_column: day}, columns: [{name: day, granularity: day}]}]",
}
FILES = PEOPLE | SPINE | {PATH: LAYER + YESTERDAY}
ON_THE_MODEL = """\
models:
  - name: stg_orders
    semantic_model: {enabled: true, name: sales}
    agg_time_dimension: ordered_at
    columns:
      - {name: order_id, entity: {type: primary, name: sale}}
      - {name: ordered_at, granularity: day, dimension: {type: time}}
    metrics:
      - {name: income, label: a, type: simple, agg: sum, expr: amount}
metrics:
  - {name: twice, label: b, type: derived, expr: income * 2, input_metrics: [{name: income}]}
"""
OLDER_DBT = version("dbt-core").startswith("1.11")


def edit(old, new):
    assert old in FILES[PATH]
    return [Edit(PATH, FILES[PATH].replace(old, new))]


def names(report, key):
    return [each["name"] for each in report.data[key]]


def values(report):
    return {name: (e["before"], e["after"]) for name, e in report.data["metric_values"].items() if e["changed"]}


def layer_of(project):
    return on_project(project.dex.scope, "test", "", lambda parsed: Report({"": layers_of(parsed)})).data[""][0]


def test_the_layer_knows_which_metrics_need_what(shop, cli):
    project = shop(FILES | {PATH: "\ufeff" + FILES[PATH].replace("\n", "\r\n")})
    layer = layer_of(project)
    found = {each.id: each for each in layer.definitions}

    def reached(key):
        return {each.name for each in layer.dependents({key}) if each.id.startswith("metric:")}

    assert reached("field:sales.takings") == {"income", "basket", "yesterday"}
    assert reached("field:people.country") == reached("join:sales.customer.people") == {"dutch"}
    assert reached("field:sales.status") == set() and len(reached("field:sales.ordered_at")) == 5
    assert (found["dataset:sales"].key, found["field:sales.placed"].columns) == (("order_id",), ())
    assert found["join:sales.customer.people"].on == (("customer_id", "id"),)
    assert (found["metric:sold"].line, found["metric:sold"].says) == (
        18,
        {"measure": {"name": "placed"}, "type": "simple"},
    )
    assert "dbt: 2 datasets, 1 join, 5 metrics." in cli(project, "explore", "semantic", "list")[1]


def test_list_shows_every_vendor_and_what_could_not_be_read(shop, cli):
    project = shop()
    assert "no semantic layer" in cli(project, "explore", "semantic", "list")[1]
    plugin = "from dbt_dex import Layer, hookimpl\n@hookimpl\ndef dex_semantic_layer():\n    return Layer('acme', '1', unread={'b.js': 'it is JavaScript'}).add('metric', name='m', path='a')\n"
    project.write({".dex/config.yml": "plugins: [acme.py]", "acme.py": plugin})
    report = project.dex.semantic_list()
    assert report.data["layers"][0]["metrics"][0]["name"] == "m" and only(report, "unchecked").path == "b.js"


def test_define_adds_a_time_spine_builds_and_answers_queries(shop, cli):
    project = shop(PEOPLE)
    project.write({"edits.json": json.dumps({"edits": [{"path": PATH, "content": FILES[PATH]}]})})
    code, out = cli(project, "semantic", "define", "start", "--edits-file", "edits.json")
    assert code == 0 and "time_spine_added" in out and "`income` will be 21.5." in out and "warning" not in out, out
    assert project.dex.apply().ok and "Build or load" in project.dex.semantic_query("income").errors[0]
    assert project.dex.build("--quiet").ok
    query = project.dex.semantic_query
    report = query("income,dutch", group_by="sale__status", order_by="-income", limit=1)
    assert report.data["rows"] == [["paid", 12.5, 2]] and report.data["truncated"]
    assert query("yesterday", group_by="metric_time").data["rows"][0][1] == 10
    where = "{{ Dimension('customer__country') }} = 'DE'"
    assert cli(project, "explore", "semantic", "query", "income", "--where", where)[1].split() == ["income", "9.0"]

    private = query("income", group_by="customer__contact")
    assert codes(private) == ["personal_data"] and "example.com" not in str(private)
    assert not query("income", where="true; drop table raw.orders").ok and project.sql("from raw.orders")
    for given, told in [
        ({"group_by": "country"}, "customer__country"),
        ({"where": "{{ oops"}, "Write a filter like this"),
        ({"limit": 0}, "--limit"),
    ]:
        assert told in (error := query("income", **given).errors[0]) and "Traceback" not in error
    assert (
        "Did you mean `income`?" in query("incom").errors[0]
        and "--group-by metric_time" in query("yesterday").errors[0]
    )


def test_define_and_update_hold_to_their_names(shop):
    project = shop(FILES | {PATH: "\ufeff" + FILES[PATH].replace("\n", "\r\n")})
    define, update = project.dex.semantic_define, project.dex.semantic_update
    new = "  - {name: extra, label: x, type: simple, type_params: {measure: placed}}\n"
    added, changed = edit(YESTERDAY, YESTERDAY + new), edit("'NL'", "'DE'")
    assert names(define("x", added, parse=False), "defined") == ["extra"]
    assert names(update("x", changed, parse=False), "updated") == ["dutch"]
    assert only(define("x", changed), "semantic_name_taken").line == 19
    assert "`extra`" in only(update("x", added), "semantic_name_unknown").message
    assert set(codes(define("x", [Edit(PATH, FILES[PATH])]))) == {"semantic_name_taken"}
    elsewhere = [Edit("models/more.yml", "metrics:\n" + YESTERDAY)]
    assert PATH in only(project.dex.semantic_plan("x", elsewhere), "semantic_name_taken").message
    assert codes(define("x", edit(YESTERDAY, new))) == ["semantic_removed"]
    mixed = project.dex.semantic_plan("x", [Edit(PATH, LAYER.replace("'NL'", "'DE'") + new)], parse=False)
    assert [names(mixed, key) for key in ("defined", "updated", "undefined")] == [["extra"], ["dutch"], ["yesterday"]]
    assert mixed.data["plan_id"] and codes(mixed) == ["unchecked", "semantic_removed"]
    assert codes(update("x", [Edit(PATH, "metrics: [")])) == ["parse_failed"]
    assert codes(update("x", edit("type: ratio", "type: [ratio]"), parse=False), "error") == ["semantic_invalid"]
    assert (
        "basket -> basket"
        in only(update("x", edit("numerator: income", "numerator: basket"), parse=False), "cycle").message
    )
    assert (
        "the types are" in only(update("x", edit("type: ratio", "type: sum"), parse=False), "semantic_invalid").message
    )
    assert codes(define("x", [Edit("macros/m.yml", METRICS)])) == ["wrong_path_family"]
    assert "transform plan" in define("x", [Edit("models/m.yml", "models: []")]).errors[0]


@pytest.mark.parametrize("parse", [True, False])
def test_every_unknown_input_is_named_with_its_fix(shop, parse):
    text = LAYER.replace("numerator: income", "numerator: takings").replace("{measure: takings}", "{measure: taking}")
    report = shop(PEOPLE | SPINE).dex.semantic_define("x", [Edit(PATH, text)], parse=parse)
    typo, measure = (finding for finding in report.findings if finding.severity == "error")
    assert (typo.code, typo.line, typo.fix) == ("metric_input_unknown", 17, "Did you mean `takings`?")
    assert "create_metric: true" in measure.fix and not report.data["plan_id"]


@pytest.mark.parametrize(
    ("old", "new", "line", "told"),
    [
        ("expr: amount", "expr: amont", 10, "`takings`"),
        ("customer__country", "customer__county", 19, "customer__country"),
        ("expr: income,", "expr: incom,", 21, "incom"),
    ],
)
def test_what_dbt_parses_but_no_query_could_answer_is_refused(shop, old, new, line, told):
    found = only(shop(FILES).dex.semantic_update("x", edit(old, new)), "semantic_broken")
    assert found.line == line and told in found.message


def test_semantic_models_are_validated_before_there_is_a_metric(shop):
    project = shop(PEOPLE)
    assert only(project.plan({PATH: MODELS}), "time_spine_missing")
    project.write(SPINE)
    assert_clean(project.plan({PATH: MODELS}))
    assert only(project.plan({PATH: MODELS.replace("name: status", "name: Status")}), "semantic_invalid").line == 2


def test_a_plan_shows_values_before_and_after(shop):
    project = shop(FILES)
    report = project.dex.semantic_update("x", edit("expr: amount", "expr: amount * 2"))
    assert_clean(report)
    assert values(report).keys() == {"income", "basket", "yesterday"} and values(report)["yesterday"] == (9, 18)
    assert "The metric `income` goes from 21.5 to 43 (+100.0%)." in [finding.message for finding in report.findings]
    same = project.dex.semantic_update("x", edit("expr: amount", "expr: amount + 0"))
    assert same.data["plan_id"] and codes(same) == []
    # The total stays, and the sales move to other days.
    later = project.plan(
        {
            "models/stg_orders.sql": SHOP["models/stg_orders.sql"].replace(
                "ordered_at", "ordered_at + interval 1 day as ordered_at"
            )
        }
    )
    assert later.data["metric_values"]["sold"]["periods_changed"] == 2


def test_a_value_made_from_personal_data_is_withheld(shop):
    model = {"models/stg_orders.sql": SHOP["models/stg_orders.sql"].replace("status,", "status, cents as salary,")}
    report = shop(FILES | model).dex.semantic_update("x", edit("sum, expr: amount", "max, expr: salary"))
    assert values(report)["income"] == (None, None) and "1,000" not in str(report) and "1000" not in str(report)


def test_without_metricflow_a_plan_says_what_it_left_out(shop, monkeypatch):
    project = shop(FILES)
    monkeypatch.setitem(sys.modules, "metricflow", None)
    report = project.dex.semantic_update("x", edit("'NL'", "'DE'"))
    assert report.data["plan_id"] and codes(report) == ["unchecked", "metric_unmeasured"]
    assert "dbt-dex[metrics]" in project.dex.semantic_query("income").errors[0]


def test_yaml_on_the_model_itself(shop):
    project = shop(SPINE)
    report = project.dex.semantic_define("x", [Edit(PATH, ON_THE_MODEL)])
    if OLDER_DBT:
        assert "1.12" in only(report, "semantic_invalid").fix
        return
    assert values(report) == {"income": (None, 21.5), "twice": (None, 43)} and project.dex.apply().ok
    assert "metric:twice" in [each.id for each in layer_of(project).dependents({"field:sales.income"})]
    doubled = [Edit(PATH, ON_THE_MODEL.replace("expr: amount", "expr: amount * 2"))]
    report = project.dex.semantic_update("x", doubled)
    assert names(report, "updated") == ["income"] and values(report)["twice"] == (43, 86)
    assert codes(project.dex.semantic_update("x", doubled, parse=False)) == ["unchecked"]
    misspelt = [Edit(PATH, ON_THE_MODEL.replace("[{name: income}]", "[{name: incom}]"))]
    assert only(project.dex.semantic_update("x", misspelt), "metric_input_unknown")


def test_a_metered_warehouse_is_scanned_only_when_asked_and_paid_for(postgres, cli):
    sales = "select id as order_id, customer_id, status, cents as amount, date '2025-01-01' as ordered_at from {{ source('shop', 'orders') }}"
    text = (
        MODELS.partition("  - name: people")[0].replace("stg_orders", "sales") + METRICS.partition("  - {name: sold")[0]
    )
    project = postgres.project({"models/sales.sql": sales}, budget="{}")
    report = project.dex.semantic_define("x", [Edit(PATH, text)])
    assert codes(report) == ["time_spine_added"] and project.dex.apply().ok
    paid = ["--confirm", "--budget", "60"]
    assert project.dex.build("--quiet", "--select", "sales", "metricflow_time_spine", *paid).ok
    project.write({"e.json": json.dumps({"edits": [{"path": PATH, "content": text.replace("agg: sum", "agg: max")}]})})
    update = ["semantic", "update", "x", "--edits-file", "e.json"]
    assert "needs --verify" in cli(project, *update)[1]
    assert "`income` goes from" in cli(project, *update, "--attribute-rows", *paid)[1]
    assert project.dex.semantic_query("income").needs_confirmation
    rows = cli(project, "explore", "semantic", "query", "income", "--json", *paid)[1]["data"]["rows"]
    assert rows == [[postgres.sql(f"select sum(cents) from {postgres.raw}.orders")[0][0]]]
