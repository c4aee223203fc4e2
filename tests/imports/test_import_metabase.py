"""Metabase's transforms, as its API and its serialization give them."""

import json

import pytest
import yaml

from tests.support.common import assert_clean, codes, only

PAID = "WITH orders AS (SELECT * FROM raw.orders)\nSELECT customer_id, '{{1,2},{3,4}}' AS grid, SUM(cents) AS cents\nFROM orders WHERE status = 'paid' GROUP BY 1; -- done"
TOP = "select paid.customer_id, reports.paid.cents, c.country from reports.paid, raw.customers c, raw.rates where c.id = paid.customer_id"


def transform(name, sql, target=None, **more):
    query = {"lib/type": "mbql/query", "database": 2, "stages": [{"lib/type": "mbql.stage/native", "native": sql}]}
    table = {"type": "table", "database": 2, "schema": "reports", "name": target or name}
    return {"name": name, "source": {"type": "query", "query": query}, "target": table, **more}


def imported(project, body, **options):
    project.write({"export.json": json.dumps(body)})
    return project.dex.metabase(project.root / "export.json", **options)


def test_transforms_become_table_models_and_a_second_import_updates_them(shop):
    project = shop()
    project.sql("create table raw.rates as select 1 as rate")
    paid = transform("Paid orders", PAID, "paid", id=1, description="Cents {{ paid }}, by customer.", tag_ids=[2, 9])
    report = imported(project, {"data": [transform("Top", TOP, "Top Customers", id=2), paid]})
    assert_clean(report)
    assert report.data["sources_declared"] == ["shop.rates"] and "9 as `metabase_tag_9`" in report.warnings[0]
    assert project.dex.apply().ok and project.dex.build("--quiet", "--select", "tag:daily+").ok
    assert project.sql('from dbt_dev_reports."Top Customers"') == [(1, 1250, "NL")]
    assert project.sql("select grid from dbt_dev_reports.paid") == [("{{1,2},{3,4}}",)]
    assert project.sql("select count(*) from duckdb_tables() where schema_name = 'dbt_dev_reports'") == [(2,)]
    node = json.loads(project.read("target/manifest.json"))["nodes"]["model.sandbox.paid"]
    assert (node["description"], node["depends_on"]["nodes"]) == (paid["description"], ["source.sandbox.shop.orders"])
    assert imported(project, paid).data["plan_id"] is None

    path = "models/metabase/paid.yml"
    ours = (
        project.read(path).replace("- daily\n", "- daily\n        - ours\n", 1)
        + "    columns: [{name: cents, data_tests: [not_null]}]\n"
    )
    project.write({path: ours, "tags.json": json.dumps({"data": [{"id": 9, "name": "nightly"}]})})
    renamed = transform("Paid", PAID.replace("SUM", "MAX"), "paid_v2", id=1, tag_ids=[9])
    again = imported(project, renamed, tags=project.root / "tags.json")
    assert [diff.op for diff in again.diffs] == ["update", "update"] and not again.warnings
    assert project.dex.apply().ok
    entry = yaml.safe_load(project.read(path))["models"][0]
    assert (entry["config"]["alias"], entry["config"]["tags"], len(entry["columns"])) == (
        "paid_v2",
        ["nightly", "ours"],
        1,
    )


def test_personal_columns_are_marked_and_no_others(shop):
    project = shop()
    people = transform("people", "select id, country as email from raw.customers")
    assert_clean(imported(project, [people, transform("paid", PAID)]))
    assert project.dex.apply().ok and "contains_pii" not in project.read("models/metabase/paid.yml")
    entry = yaml.safe_load(project.read("models/metabase/people.yml"))["models"][0]
    assert entry["columns"] == [{"name": "email", "config": {"meta": {"contains_pii": True}}}]
    assert entry["config"]["meta"]["contains_pii"] and imported(project, people).data["plan_id"] is None


def test_a_serialized_folder_with_tags_variables_and_the_older_form(shop):
    tags = {
        "least": {"type": "number", "default": "300"},
        "state": {"type": "text", "default": "o'k"},
        "who": {"type": "text"},
    }
    sql = "select id from orders where cents > {{least}} and status <> {{ state }} [[and status = {{who}}]]"
    body = transform("revenue", "", entity_id="abc", tags=[{"tag_id": "t1"}]) | {
        "serdes/meta": [{"model": "Transform"}]
    }
    body["source"]["query"] = {"type": "native", "native": {"query": sql, "template-tags": tags}}
    tag = {"name": "hourly", "entity_id": "t1", "serdes/meta": [{"model": "TransformTag"}]}
    project = shop(
        {"sync/a.yaml": yaml.safe_dump(body), "sync/tags/t.yaml": yaml.safe_dump(tag), "sync/other.yaml": "name: x"}
    )
    report = project.dex.metabase(project.root / "sync")
    assert report.data["transforms"][0]["model"] == "reports_revenue" and project.dex.apply().ok
    assert project.dex.build("--quiet", "--select", "tag:hourly").ok
    assert project.sql("from dbt_dev_reports.revenue order by 1") == [(1,), (3,)]


def test_what_is_not_sql_is_refused_by_name(shop):
    mbql, python = transform("Built with clicks", ""), transform("Pandas", "")
    mbql["source"]["query"]["stages"] = [{"lib/type": "mbql.stage/mbql", "source-table": 5}]
    python["source"] = {"type": "python", "body": "def transform(): ..."}
    project, batch = (
        shop(),
        [mbql, python, transform("Card", "select * from {{#12-orders}}"), transform("fine", "select 1 as a")],
    )
    report = imported(project, batch)
    assert report.exit_code == 1 and [finding.message[:52] for finding in report.findings] == [
        "The transform `Built with clicks` is an MBQL query.",
        "The transform `Pandas` is written in Python.",
        "The transform `Card` uses the saved question `#12-or",
    ]
    skipping = imported(project, batch, skip_unsupported=True)
    assert skipping.ok and codes(skipping, "warning") == ["transform_unsupported"] * 3
    assert only(imported(project, transform("w", "delete from raw.orders")), "not_a_select").severity == "error"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ([], "no transform"),
        ({"name": "a", "source": {}}, "`target`: Field required"),
        ({"name": "a", "source_type": "native", "target": {"name": "a"}}, "--full"),
        (transform("a", "select * from raw.ordrs"), "Did you mean `raw.orders`?"),
        ([transform("a", "select 1"), transform("b", "select 2", "a")], "both write reports.a"),
    ],
)
def test_bad_input_names_its_cause(shop, body, said):
    assert said in imported(shop(), body).errors[0]


def test_a_dev_build_never_replaces_the_table_of_metabase_unasked(shop):
    literal = "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}"
    project, body = shop({"macros/schemas.sql": literal}), transform("paid", PAID)
    report = imported(project, body)
    assert report.exit_code == 3 and only(report, "metabase_target_shared").data["flag"] == "--confirm"
    assert_clean(imported(project, body, confirm=True))
