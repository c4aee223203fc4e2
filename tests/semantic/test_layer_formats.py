"""Ossie, SLayer and Cube: reading, checks against a real warehouse, removals and authoring."""

import json
import shutil

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from dbt_dex import Edit, Report
from dbt_dex.rows.reading import on_project
from dbt_dex.semantic.checks import against_rows, against_schema, join_queries
from dbt_dex.semantic.files import read_back
from dbt_dex.semantic.layers import layers_of
from dbt_dex.semantic.removals import removals, text_without
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE, Sandbox
from dbt_dex.yaml.document import Document
from tests.support.common import RAW, SHOP, assert_clean, codes, only


def ansi(sql):
    return f"expression: {{dialects: [{{dialect: ANSI_SQL, expression: {sql}}}]}}"


OSSIE = f"""\
version: "0.1.1"
semantic_model:
  - name: shop
    datasets:
      - name: orders
        source: raw.orders
        primary_key: [id]
        fields:
          - name: status  # as the till writes it
            {ansi("status")}
          - name: amount
            datatype: Decimal
            {ansi("cents")}
      - name: customers
        source: raw.customers
    relationships:
      - {{name: buyer, from: orders, to: customers, from_columns: [customer_id], to_columns: [id]}}
    metrics:
      - name: revenue
        {ansi("sum(orders.amount)")}
      - name: buyers
        {ansi("count(distinct customers.id)")}
"""
SLAYER = """\
version: 7
name: orders
sql_table: raw.orders
data_source: shop
columns:
- {name: id, type: INT, primary_key: true}
- name: status  # as the till writes it
  sampled_values: [paid, cancelled]
- name: amount
  sql: cents
  type: INT
- {name: abroad, sql: "customers.country <> 'NL'"}
measures:
- name: revenue
  formula: amount:sum
- {name: average, formula: "revenue / nullif(*:count, 0)"}
- {name: top, formula: "percentile(id, p=0.9) + customers.*:count + count(*) + id:weighted_avg(weight=id)"}
joins:
- target_model: customers
  join_pairs: [[customer_id, id]]
  cardinality: many_to_one
"""
CUBE = """\
cubes:
  - name: orders
    sql_table: raw.orders
    joins:
      - name: customers
        sql: "{CUBE}.customer_id = {customers.key}"
        relationship: many_to_one
    dimensions:
      - {name: id, sql: id, type: string, primary_key: true}
      - name: status  # as the till writes it
        sql: "{CUBE}.status"
        type: string
    measures:
      - {name: count, type: count}
      - name: revenue
        sql: cents
        type: sum
        filters: [{sql: "{status} = 'paid'"}]
      - {name: average, sql: "{revenue} / {CUBE.count}", type: number}
  - name: customers
    sql: select * from raw.customers
    dimensions:
      - {name: key, sql: id, type: number, primary_key: true}
      - {name: country, sql: country, type: string}
      - {name: age, sql: "dateadd(day, id, current_date)", type: time}
"""
VIEW = "views:\n  - name: sales\n    cubes:\n      - {join_path: orders, includes: [count, revenue]}\n      - {join_path: orders.customers, includes: '*'}\n"
LAYERS = {
    "ossie": {"ossie/shop.yaml": OSSIE},
    "slayer": {
        "slayer_data/models/shop/orders.yaml": SLAYER,
        "slayer_data/models/shop/customers.yaml": "name: customers\ndata_source: shop\nsql: select id, country from raw.customers;\ncolumns: [{name: id}, {name: country}]\n",
        "slayer_data/datasources/shop.yaml": "name: shop\npassword: hunter2\n",
    },
    "cube": {"model/cubes/shop.yml": CUBE, "model/views/sales.yml": VIEW},
}
REVENUE = {"ossie": "revenue", "slayer": "orders.revenue", "cube": "orders.revenue"}


class Bench:
    """One parsed project, whose warehouse and layer files each use sets up afresh."""

    def __init__(self, sandbox, project):
        self.sandbox, self.project, self.sql = sandbox, project, ""

    def layer(self, vendor, files=None, sql=""):
        for folder in ("ossie", "slayer_data", "model"):
            shutil.rmtree(self.sandbox.root / folder, ignore_errors=True)
        self.sandbox.write(LAYERS[vendor] | (files or {}))
        if sql != self.sql:
            from dbt.adapters.duckdb.connections import DuckDBConnectionManager

            # The session holds the file open, and only for reading.
            self.project.database.adapter.cleanup_connections()
            DuckDBConnectionManager.close_all_connections()
            self.sandbox.sql(f"drop schema raw cascade; drop schema if exists dbt_dev cascade; {RAW} {sql}")
            self.project.database.forget_columns()
            self.sql = sql
        return read_back(self.project, vendor)


@pytest.fixture(scope="class")
def bench(tmp_path_factory, parse_cache):
    from dbt_dex.engine.parsing.parser import Parser
    from dbt_dex.engine.session import open_session

    sandbox = Sandbox(tmp_path_factory.mktemp("layers"))
    sandbox.write({"dbt_project.yml": PROJECT_FILE, "profiles.yml": PROFILES_FILE, **SHOP})
    sandbox.write({"target/partial_parse.msgpack": parse_cache.read_bytes()})
    sandbox.sql(RAW)
    with open_session(sandbox.dex.scope) as session:
        yield Bench(sandbox, Parser(session, "test").parse({}).project)


def found(findings):
    return {(finding.code, finding.data.get("definition")) for finding in findings}


each_vendor = pytest.mark.parametrize("vendor", LAYERS)


class TestLayers:
    @each_vendor
    def test_a_sound_layer_is_quiet_however_it_was_saved(self, bench, vendor):
        layer = bench.layer(vendor)
        assert against_schema(bench.project, layer) == [] and against_rows(bench.project, layer) == []
        known = {each.id: each for each in layer.definitions}
        join = next(each for key, each in known.items() if key.startswith("join:"))
        assert known["dataset:orders"].node == "source.sandbox.shop.orders" and known["dataset:orders"].key == ("id",)
        assert (join.on, join.cardinality) == ((("customer_id", "id"),), "many_to_one")
        assert len(join_queries(bench.project, layer)) == 1
        assert "cancelled" not in json.dumps([each.says for each in layer.definitions]) and "hunter2" not in repr(layer)
        windows = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in LAYERS[vendor].items()}
        assert bench.layer(vendor, windows) == layer

    def test_other_files_are_no_layer(self, bench):
        bench.layer("cube", {"model/cubes/shop.yml": "", "model/views/sales.yml": "", "model/train.yml": "rate: 1\n"})
        bench.sandbox.write({"model/node_modules/x/cubes/a.yml": CUBE, "model/.venv/cubes/a.yml": CUBE})
        assert layers_of(bench.project) == []

    @each_vendor
    @pytest.mark.parametrize("ending", ["\n", "\r\n"])
    def test_a_dropped_column_is_found_and_spliced_out(self, bench, vendor, ending):
        files = {path: text.replace("\n", ending) for path, text in LAYERS[vendor].items()}
        layer = bench.layer(vendor, files, "alter table raw.orders drop column cents")
        report = Report(findings=against_schema(bench.project, layer))
        missing = only(report, "declared_column_missing")
        assert missing.column == "cents" and REVENUE[vendor] in missing.data["impacted_metrics"]
        assert "declared_dependency_dropped" in codes(report)
        changes, left = removals(bench.project, layer, report.findings)
        assert left == [] and "# as the till writes it" + ending in changes[0].after
        assert all("revenue" not in file.after and "cents" not in file.after for file in changes)
        assert set(changes[0].after.split("\n")) < set(changes[0].before.split("\n"))
        assert against_schema(bench.project, read_back(bench.project, vendor, changes)) == []

    @each_vendor
    def test_a_retyped_column_is_advisory(self, bench, vendor):
        layer = bench.layer(vendor, sql="alter table raw.orders alter cents type varchar")
        findings = against_schema(bench.project, layer)
        assert [finding.code for finding in findings] == ["declared_type_conflict"]
        assert removals(bench.project, layer, findings) == ([], findings)

    @each_vendor
    def test_a_repeated_key_breaks_a_join_and_nulls_do_not(self, bench, vendor):
        layer = bench.layer(vendor, sql="insert into raw.customers (id) values (1), (1), (null), (null)")
        (finding,) = against_rows(bench.project, layer)
        assert finding.code == "join_cardinality_exceeded"
        assert (finding.data["dataset"], finding.data["repeated_keys"], finding.data["most_rows"]) == (
            "customers",
            1,
            3,
        )

    def test_a_join_that_cannot_be_measured_is_unchecked(self, bench):
        layer = bench.layer("slayer", {"slayer_data/models/shop/orders.yaml": SLAYER.rpartition("  cardinality")[0]})
        assert found(against_rows(bench.project, layer)) == {("unchecked", "join:orders.customers")}
        layer = bench.layer("cube", {"model/cubes/shop.yml": CUBE.replace("customer_id =", "customer_id >")})
        assert found(against_rows(bench.project, layer)) == {("unchecked", "join:orders.customers")}
        layer = bench.layer("cube", {"model/cubes/shop.yml": CUBE.replace("many_to_one", "hasOne")})
        assert [finding.data["dataset"] for finding in against_rows(bench.project, layer)] == ["orders"]

    @pytest.mark.parametrize(("old", "new"), [("type: sum", "type: Sum"), ("sql: cents", "sql: (select 1 from t)")])
    def test_a_member_that_cannot_be_read_is_unchecked(self, bench, old, new):
        layer = bench.layer("cube", {"model/cubes/shop.yml": CUBE.replace(old, new)})
        assert found(against_schema(bench.project, layer)) == {("unchecked", "field:orders.revenue")}

    def test_a_column_that_awaits_a_build_is_not_removed(self, bench):
        cube = "cubes: [{name: a, sql_table: dbt_dev.stg_orders, measures: [{name: b, sql: amount, type: sum}]}]"
        stale = "create schema dbt_dev; create table dbt_dev.stg_orders (order_id int)"
        layer = bench.layer("cube", {"model/cubes/more.yml": cube}, stale)
        findings = against_schema(bench.project, layer)
        assert [(finding.code, finding.severity) for finding in findings] == [("declared_column_missing", "warning")]
        assert removals(bench.project, layer, findings) == ([], findings)

    def test_a_dropped_table_takes_its_definitions(self, bench):
        layer = bench.layer("slayer", sql="drop table raw.orders")
        findings = against_schema(bench.project, layer)
        assert ("declared_relation_missing", "dataset:orders") in found(findings)
        (file,), left = removals(bench.project, layer, findings)
        assert (file.path, file.op, left) == ("slayer_data/models/shop/orders.yaml", "delete", [])

    @pytest.mark.parametrize(
        ("vendor", "sql"),
        [
            ("cube", "alter table raw.orders drop column customer_id"),  # a view walks the join
            ("cube", "alter table raw.orders rename id to order_id"),  # a key
            ("ossie", "alter table raw.orders rename id to order_id"),
            ("slayer", "alter table raw.customers drop column country"),  # hand-written SQL
        ],
    )
    def test_decisions_stay_advisory(self, bench, vendor, sql):
        layer = bench.layer(vendor, sql=sql)
        findings = against_schema(bench.project, layer)
        assert "error" in {finding.severity for finding in findings}
        assert removals(bench.project, layer, findings) == ([], findings)

    def test_what_a_setting_names_stays_while_the_rest_goes(self, bench):
        rollup = CUBE.replace(
            "    joins:", "    pre_aggregations: [{name: main, measures: [CUBE.revenue]}]\n    joins:"
        )
        sql = "alter table raw.orders drop column cents; alter table raw.customers drop column country"
        layer = bench.layer("cube", {"model/cubes/shop.yml": rollup}, sql)
        (file,), left = removals(bench.project, layer, against_schema(bench.project, layer))
        assert "country" not in file.after and "cents" in file.after
        assert ("declared_column_missing", "field:orders.revenue") in found(left)

    @pytest.mark.parametrize(
        ("source", "code", "severity"),
        [
            ("elsewhere.orders", "unchecked", "warning"),
            ("raw.orders; drop table raw.customers", "unchecked", "warning"),
            ("'select 1) as a; delete from raw.customers; select (1'", "unchecked", "warning"),
            ("dbt_dev.stg_orders", "declared_relation_missing", "warning"),
            ("""'"raw"."old orders"'""", "declared_relation_missing", "error"),
        ],
    )
    def test_only_a_table_that_should_be_here_is_missing(self, bench, source, code, severity):
        layer = bench.layer("cube", {"model/cubes/more.yml": f"cubes:\n- name: more\n  sql_table: {source}\n"})
        findings = against_schema(bench.project, layer)
        assert [(finding.code, finding.severity) for finding in findings] == [(code, severity)]
        assert bool(removals(bench.project, layer, findings)[0]) == (severity == "error")
        assert bench.project.database.rows("select count(*) from raw.customers") == [(3,)]

    @pytest.mark.parametrize(
        ("vendor", "path", "text", "reason"),
        [
            ("cube", "model/cubes/shop.yml", CUBE.replace("raw.orders", "{{ table }}"), "Jinja"),
            ("cube", "model/cubes/shop.yml", CUBE + "  - {name: b, extends: orders}\n", "extends"),
            ("cube", "model/cubes/shop.yml", "cubes: [\n", "not valid YAML"),
            ("cube", "model/cubes/shop.yml", "cubes: {name: a}\n", "must be a list"),
            ("cube", "model/cubes/shop.yml", "cubes: [a]\n", "`name` is missing"),
            ("cube", "model/cubes/shop.yml", "cubes: [&a {name: a, sql: t, x: *a}]\n", "nested"),
            ("cube", "model/cubes/shop.yml", b"cubes: [\xe9]", "UTF-8"),
            ("cube", "model/cubes/twice.yml", CUBE, "also at model/cubes/shop.yml:2"),
            ("cube", "model/more.js", "cube(`more`, {})", "JavaScript"),
            ("slayer", "slayer_data/models/shop/customers.yaml", "version: 99\nname: customers\n", "version is 99"),
            ("slayer", "slayer_data/models/shop/customers.yaml", "name: customers\n", "exactly one"),
            ("ossie", "ossie/shop.yaml", OSSIE.replace("0.1.1", "9.0"), "version is 9.0"),
            ("ossie", "ossie/shop.yaml", OSSIE.replace("[customer_id]", "[a, b]"), "as many columns"),
        ],
    )
    def test_an_unread_file_is_unchecked_and_never_dropped(self, bench, vendor, path, text, reason):
        layer = bench.layer(vendor, {path: text})
        findings = against_schema(bench.project, layer)
        assert reason in layer.unread[path] and {finding.code for finding in findings} == {"unchecked"}
        assert removals(bench.project, layer, findings) == ([], findings)

    def test_json_and_two_models_with_the_same_names(self, bench):
        other = json.dumps(yaml.safe_load(OSSIE.replace("name: shop", "name: till")), indent="\t")
        layer = bench.layer("ossie", {"ossie/till.json": other})
        assert {"metric:revenue", "metric:till/revenue"} <= {each.id for each in layer.definitions}
        assert against_schema(bench.project, layer) == []
        layer = bench.layer("ossie", {"ossie/till.json": other}, "alter table raw.orders drop column cents")
        files, left = removals(bench.project, layer, against_schema(bench.project, layer))
        assert left == [] and json.loads(files[1].after)["semantic_model"][0]["metrics"][0]["name"] == "buyers"

    def test_personal_samples_keep_a_file_out_of_plans(self, bench):
        text = SLAYER.replace("columns:", "columns:\n- {name: email, sql: status, sampled: ada@example.com}")
        layer = bench.layer(
            "slayer", {"slayer_data/models/shop/orders.yaml": text}, "alter table raw.orders drop cents"
        )
        findings = against_schema(bench.project, layer)
        assert findings and removals(bench.project, layer, findings) == ([], findings)


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.booleans(), min_size=1, max_size=4), min_size=1, max_size=3),
    st.sampled_from([True, False, None]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_splicing_removes_those_entries_and_no_others(cubes, flow, ending, mark):
    def data(keep):
        members = [
            [{"name": f"é{at}", "sql": "a - 'b'"} for at, gone in enumerate(cube) if keep(gone)] for cube in cubes
        ]
        return {"cubes": [{"name": "c"} | ({"measures": each} if each else {}) for each in members]}

    dumped = yaml.safe_dump(data(lambda gone: True), default_flow_style=flow, allow_unicode=True)
    text = f"{mark}# top\n{dumped}# end\n".replace("\n", ending)
    pairs = zip(Document(text).root["cubes"], cubes, strict=True)
    entries = [entry for cube, marks in pairs for entry, gone in zip(cube["measures"], marks, strict=True) if gone]
    after = text_without(entries) if entries else text
    assert yaml.safe_load(after) == data(lambda gone: not gone)
    assert after.startswith(f"{mark}# top{ending}") and after.endswith(f"# end{ending}")


def test_define_update_and_plan(shop, cli):
    project, path = shop({".dex/config.yml": "semantic_folders: {cube: [bi]}"}), "bi/shop.yml"
    project.write({"edits.json": json.dumps({"edits": [{"path": path, "content": CUBE}]})})
    code, text = cli(project, "semantic", "cube", "define", "add the shop", "--edits-file", "edits.json")
    assert code == 0 and "Defined: dataset orders" in text and not (project.root / path).exists()
    assert project.dex.apply().ok and project.read(path) == CUBE

    both = [Edit(path, CUBE.replace("'paid'", "'sent'")), Edit("bi/sales.yml", VIEW)]
    assert codes(project.dex.semantic_cube_define("both", both)) == ["semantic_name_taken"]
    assert codes(project.dex.semantic_cube_update("both", both)) == ["semantic_name_unknown"]
    report = project.dex.semantic_cube_plan("both", both)
    assert_clean(report)
    assert [[each["name"] for each in report.data[key]] for key in ("defined", "updated")] == [["sales"], ["orders"]]
    assert project.dex.apply().ok and project.dex.undo().ok and project.read(path) == CUBE

    again = [Edit("bi/again.yml", CUBE)]
    assert set(codes(project.dex.semantic_cube_define("again", again))) == {"semantic_name_taken"}
    assert set(codes(project.dex.semantic_cube_update("drop", [Edit(path, op="delete")]))) == {"semantic_removed"}
    report = project.dex.semantic_cube_update("typo", [Edit(path, CUBE.replace("sql: cents", "sql: cent"))])
    assert report.data["plan_id"] is None and only(report, "declared_column_missing").fix == "Did you mean `cents`?"


def test_authoring_refuses_what_it_cannot_read_or_store(shop):
    old = "slayer_data/models/shop/orders.yaml"
    project = shop(LAYERS["slayer"] | {old: "version: 2\nname: orders\n"})
    assert_clean(project.dex.semantic_slayer_update("upgrade", [Edit(old, SLAYER)]))
    assert codes(project.dex.semantic_ossie_define("bad", [Edit("ossie/a.yaml", "version: [")])) == ["invalid_file"]
    elsewhere = [Edit("slayer_data/datasources/shop.yaml", SLAYER), Edit("models/orders.yml", SLAYER)]
    private = [Edit("slayer_data/models/shop/a.yaml", "name: a\nsql_table: raw.orders\npassword: hunter2\n")]
    for edits, expected in ((elsewhere, ["wrong_path_family"] * 2), (private, ["invalid_file"])):
        report = project.dex.semantic_slayer_plan("no", edits)
        assert codes(report) == expected and "hunter2" not in json.dumps(report.envelope())


def test_the_checks_serve_dbts_own_layer(shop):
    layer = """
models:
  - {name: days, time_spine: {standard_granularity_column: day}, columns: [{name: day, granularity: day}]}
semantic_models:
  - name: orders
    model: ref('stg_orders')
    entities: [{name: order, type: primary, expr: order_id}, {name: customer, type: foreign, expr: customer_id}]
    dimensions: [{name: placed, type: time, expr: status, type_params: {time_granularity: day}}]
  - name: customers
    model: ref('stg_customers')
    entities: [{name: customer, type: primary, expr: customer_id}]
    dimensions: [{name: city, type: categorical}]
"""
    project = shop({"models/layer.yml": layer, "models/days.sql": "select current_date as day"})
    project.sql(
        "create schema dbt_dev; create view dbt_dev.stg_orders as select id as order_id, * from raw.orders;"
        "create view dbt_dev.stg_customers as select 1 as customer_id from raw.customers"
    )

    def check(parsed):
        (layer,) = layers_of(parsed)
        return Report(findings=against_schema(parsed, layer) + against_rows(parsed, layer))

    report = on_project(project.dex.scope, "test", "", check)
    assert sorted(codes(report)) == ["declared_column_missing", "declared_type_conflict", "join_cardinality_exceeded"]


def test_check_and_reconcile_over_all_three(shop):
    files = {path: text for layer in LAYERS.values() for path, text in layer.items()}
    project = shop(files | {"macros/to_units.sql": "{% macro to_units(column) %}1{% endmacro %}"})
    assert project.dex.snapshot().ok and "hunter2" not in project.read(".dex/snapshot.json")
    project.sql("alter table raw.orders drop column cents")
    missing = [finding for finding in project.dex.check().findings if finding.code == "declared_column_missing"]
    assert {finding.data["vendor"] for finding in missing} == set(LAYERS)
    assert [f for f in project.dex.check("shop.orders").findings if f.code == "declared_column_missing"] == missing
    elsewhere = [f for f in project.dex.check("shop.customers").findings if f.severity == "error"]
    assert [f.data["definition"] for f in elsewhere] == ["field:sales.revenue"]  # That view shows both tables.
    assert project.dex.reconcile().ok and project.dex.apply().ok
    removed = {f.data["definition"] for f in project.dex.semantic("shop.orders").findings if "removed" in f.code}
    assert "field:orders.amount" in removed and "definition_removed" not in codes(project.dex.semantic("stg_orders"))
    assert not any("cents" in project.read(path) for path in files)
