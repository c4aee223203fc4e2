"""What must hold on every warehouse. DBT_DEX_ENGINES chooses which ones run."""

import json

import pytest

from dbt_dex import Dex, Edit
from dbt_dex.files.dbt_package import helper_macros
from dbt_dex.sql.type_families import family
from tests.support.common import assert_clean, codes, install_package, only, plain_dbt
from tests.support.engines import FILES
from tests.support.guarding import OPERATION, operate, refusals

STAGING, REVENUE = "models/stg_orders.sql", "models/revenue.sql"
SLOW = {
    "duckdb": "select count(*) as n from range(100000000000) where hash(range) % 7 = 1",
    "postgres": "select 1 as n from pg_sleep(60)",
    "trino": "select count(*) as n from unnest(sequence(1, 9000)) a(x), unnest(sequence(1, 9000)) b(y), unnest(sequence(1, 9000)) c(z) where (x * y + z) % 7 = 1",
    "clickhouse": "select count() as n from numbers(100000000000000) where sipHash64(number) % 7 = 1",
}
SERVER_SAYS = {"postgres": "statement timeout", "trino": "EXCEEDED_TIME_LIMIT", "clickhouse": "Timeout exceeded"}


def test_a_plan_is_bound_from_the_sources_up(engine):
    project = engine.project()
    finding = only(project.plan({REVENUE: FILES[REVENUE].replace("sum(cents)", "sum(cnets)")}), "unknown_column")
    assert (finding.path, finding.line, finding.fix.lower()) == (REVENUE, 4, "did you mean `cents`?")
    assert (
        only(project.plan({STAGING: FILES[STAGING].replace("    status,\n", "")}), "unknown_column").node
        == "model.sandbox.revenue"
    )
    report = project.plan(
        {
            STAGING: FILES[STAGING].replace("    status,", "    status,\n    id + 1 as next_id,"),
            "seeds/labels.csv": "code,label\npaid,Paid\n",
            "models/labelled.sql": "select label, next_id from {{ ref('stg_orders') }} as o join {{ ref('labels') }} as l on o.status = l.code",
        }
    )
    assert_clean(report)
    assert [column["name"].lower() for column in report.data["columns"]["model.sandbox.labelled"]["added"]] == [
        "label",
        "next_id",
    ]
    assert engine.tables(engine.dev) == set()


def test_a_plan_creates_no_schema(engine):
    if engine.name == "snowflake":
        pytest.skip("fakesnow creates the schema that a login names")
    project = engine.project()
    assert_clean(project.plan({"models/a.sql": "select 1 as a"}))
    assert engine.dev not in {
        row[0].lower() for row in engine.sql("select schema_name from information_schema.schemata")
    }


def test_the_catalog_is_read_in_one_go_and_agrees_with_dbt(engine):
    if engine.name == "bigquery":
        pytest.skip("its information schema is billed, so each table is asked for")
    from dbt_dex.engine.parsing.parser import Parser
    from dbt_dex.engine.session import open_session

    with open_session(engine.project().dex.scope) as session:
        project = Parser(session, "plan").parse({}).project
        database, (source,) = project.database, project.sources
        found = database.warehouse.catalog(database, [node.relation for node in project.nodes.values()])
        assert found.keys() == {source.relation}
        assert [(column.name, family(column.type)) for column in found[source.relation]] == [
            (column.name, family(column.type)) for column in database.stored_columns(source)
        ]


def test_a_build_runs_tests_and_reports_changed_columns(engine):
    tests = "models: [{name: stg_orders, columns: [{name: customer_id, data_tests: [{unique: {config: {severity: warn}}}]}]}]"
    project = engine.project({"models/t.yml": tests, "seeds/labels.csv": "code,label\npaid,Paid\n"})
    report = project.dex.dbt("build", "--quiet")
    assert report.ok and only(report, "test_failed").data == {"failures": 1} and report.warnings == []
    assert engine.sql(f"select customer_id, total from {engine.dev}.revenue") == [(1, 1250)]
    assert (report.cost is None) == (engine.name == "duckdb")
    project.write({REVENUE: FILES[REVENUE].replace("sum(cents) as total", "count(*) as paid_orders")})
    report = project.dex.dbt("run", "--quiet")
    assert {(f.code, f.column.lower()) for f in report.findings if f.code.startswith("column_")} == {
        ("column_added", "paid_orders"),
        ("column_removed", "total"),
    }


def test_production_and_sources_are_out_of_reach(engine):
    hook = "{{ config(pre_hook=\"drop table {{ source('shop', 'orders') }}\") }} select 1 as a"
    project = engine.project({"models/hooked.sql": hook})
    assert codes(project.dex.dbt("build", "--quiet", "--target", "prod")) == ["production_target"]
    assert codes(project.dex.dbt("run", "--quiet", "--select", "hooked")) == ["source_write"]
    writing = {"models/w.sql": f"{{% do run_query('create table {engine.raw}.made as select 1 as a') %}} select 1 as a"}
    assert codes(project.plan(writing)) == ["unchecked"]
    assert engine.tables(engine.raw) == {"orders"}
    assert codes(engine.project(schema=engine.prod).dex.dbt("build", "--quiet")) == ["production_target"]
    assert engine.tables(engine.prod) == set()


def test_only_a_metered_warehouse_asks_before_it_scans(engine):
    project = engine.project(budget="{}")
    report = project.dex.build("--quiet")
    if engine.name == "duckdb":
        assert report.ok and report.cost is None
        return
    assert (report.exit_code, codes(report), report.cost["unit"]) == (3, ["cost_unconfirmed"], engine.unit)
    assert report.cost["estimate"] > 0 and engine.tables(engine.dev) == set()
    assert report.cost["estimate_quality"] == ("good" if engine.unit == "bytes" else "rough")
    budget, amount = ("5GB", 5e9) if engine.unit == "bytes" else ("5min", 300)
    report = project.dex.build("--quiet", "--confirm", "--budget", budget)
    assert report.ok and 0 < report.cost["spent"] < report.cost["budget"] == amount
    assert project.dex.build("--quiet").cost["estimate_quality"] == "good"


def test_a_slow_statement_is_cancelled_at_its_cap(engine):
    if engine.name not in SLOW:
        pytest.skip("its local engine has no timeouts, or it is capped in bytes")
    project = engine.project(
        {"models/slow.sql": "{{ config(materialized='table') }}" + SLOW[engine.name]},
        vars="{dex_statement_seconds: 2}",
        budget="{ceiling: 1000h}",
    )
    report = project.dex.dbt("run", "--quiet")
    assert only(report, "statement_cap").node == "model.sandbox.slow" and report.data["status"] == "timeout"
    assert SERVER_SAYS.get(engine.name, "nterrupt") in only(report, "node_failed").message
    assert {"stg_orders", "revenue"} <= engine.tables(engine.dev)

    result, printed = plain_dbt(install_package(project, root_macro=True), "run")
    assert not result.success and SERVER_SAYS.get(engine.name, "let the wrapper enforce it") in printed


def test_row_changes_are_named_for_free_and_measured_on_request(engine):
    project = engine.project(
        {"models/t.yml": "models: [{name: revenue, columns: [{name: customer_id, data_tests: [unique]}]}]"}
    )
    edit = [
        Edit(
            REVENUE,
            FILES[REVENUE].replace("status = 'paid'", "status <> 'payd'").replace("sum(cents)", "sum(cents) * 1.5"),
        )
    ]
    if engine.name != "duckdb":
        (change,) = project.dex.plan("x", edit).data["row_attribution"]["model.sandbox.revenue"]["changes"]
        assert (change["kind"], change["line"], change["attributed"]) == (
            "predicate",
            6,
            False,
        ) and "--verify" in change["reason"]
        project.write({".dex/config.yml": ""})
        assert Dex(project.root, measure=True).plan("x", edit).exit_code == 3
    report = Dex(project.root, measure=True, budget=engine.budget).plan("x", edit)
    assert (
        report.ok
        and only(report, "rows_changed").data["delta"] == 1
        and only(report, "values_changed").column.lower() == "total"
    )
    assert only(report, "filter_matches_nothing").fix == "Did you mean 'paid'?"
    assert report.data["row_attribution"]["model.sandbox.revenue"]["changes"][0]["delta"] == 1
    assert (report.cost is None) == (engine.name == "duckdb")


def test_verify_explore_and_diff_run_in_the_warehouse(engine):
    doubled = "select a.order_id as doubled_id, b.status as other from {{ ref('stg_orders') }} as a inner join {{ ref('stg_orders') }} as b on a.customer_id = b.customer_id"
    project = engine.project({"models/doubled.sql": doubled, "models/customers.sql": "select 1 as customer_id"})
    paying = Dex(project.root, measure=True, budget=engine.budget)
    assert sorted(codes(paying.build("--quiet"))) == ["row_fanout"]
    assert sorted(codes(paying.verify())) == ["row_fanout"]
    if engine.name != "duckdb":
        free = project.dex.verify()
        assert (free.ok, free.findings, free.data["offer"]["unit"]) == (True, [], engine.unit)
        project.write({".dex/config.yml": ""})
        assert project.dex.profile("shop.orders").exit_code == project.dex.query("select 1 as a").exit_code == 3
    (profile,) = paying.profile("shop.orders").data["tables"]
    cents = profile["columns"][3]
    assert (profile["rows"], profile["grain"][0].lower(), cents["min"], cents["max"]) == (3, "id", 250, 1000)
    assert paying.query("select status, count(*) as n from stg_orders group by status order by n").data["rows"] == [
        ["cancelled", 1],
        ["paid", 2],
    ]
    link = next(
        link for link in paying.relationships(verify=True).data["relationships"] if link["from"] == "stg_orders"
    )
    assert (link["to"], link["cardinality"], link["orphans"]) == ("customers", "many_to_one", 1)
    assert "revenue" in [table["name"] for table in paying.map().data["tables"]]

    project.write(
        {
            "profiles.yml": project.read("profiles.yml").replace(engine.prod, engine.raw),
            "models/orders.sql": "select id, customer_id, status, cents * 1.0 + id - 1 as cents from {{ source('shop', 'orders') }} where id > 0",
        }
    )
    report = paying.diff("orders", against="prod", sample=9)
    assert (report.data["added"], report.data["removed"], len(report.data["sample"])) == (2, 2, 4)
    assert {name.lower(): count for name, count in report.data["columns"].items()} == {"cents": 2}


CHECKED = """
select * from (
    select 1 as id, 1 as part, 0.5 as share, 'a' as kind, cast(null as {nullable}) as nothing union all
    select 1, 2, 1.5, 'it''s', null union all
    select 9, 1, null, null, null
) as given
"""
GENERIC_TESTS = [
    ("grain", {"columns": ["id", "part"]}, 0),
    ("grain", {"columns": "id"}, 1),
    ("no_fanout", {"parent": "ref('stg_orders')", "key": {"id": "customer_id"}}, 0),
    ("no_fanout", {"parent": "ref('stg_orders')", "key": {"id": "order_id"}}, 1),
    (
        "parent_population",
        {"parent": "ref('stg_orders')", "key": {"id": "customer_id"}, "parent_where": "status = 'paid'"},
        0,
    ),
    ("parent_population", {"parent": "ref('stg_orders')", "key": {"id": "order_id"}}, 2),
    ("join_coverage", {"to": "ref('stg_orders')", "key": {"id": "customer_id"}, "at_least": 0.6}, 0),
    ("join_coverage", {"to": "ref('stg_orders')", "key": {"nothing": "customer_id"}}, 0),
    ("join_coverage", {"to": "ref('stg_orders')", "key": {"id": "customer_id"}}, 1),
    ("not_all_null", {"column_name": "share"}, 0),
    ("not_all_null", {"column_name": "nothing"}, 1),
    ("unit_range", {"column_name": "share", "unit": "percent"}, 0),
    ("unit_range", {"column_name": "share", "unit": "fraction"}, 1),
    ("unit_range", {"column_name": "share", "unit": "count"}, 2),
    ("population_filter", {"column_name": "kind", "includes": ["a", "it's", None], "excludes": ["b\\"]}, 0),
    ("population_filter", {"column_name": "kind", "includes": ["a", "it's"]}, 1),
    ("population_filter", {"column_name": "id", "excludes": [1]}, 2),
]


def test_each_generic_test_fires_and_stays_quiet(dbt, engine):
    tests = [
        {f"dbt_dex.{name}": {"name": f"t{at}", "arguments": arguments}}
        for at, (name, arguments, _) in enumerate(GENERIC_TESTS)
    ]
    rows = CHECKED.format(nullable="Nullable(int)" if engine.name == "clickhouse" else "int")
    files = {
        "models/checked.sql": rows.replace("''", "\\'") if engine.name in ("bigquery", "databricks") else rows,
        "models/checked.yml": json.dumps({"models": [{"name": "checked", "data_tests": tests}]}),
    }
    run = dbt(install_package(engine.project(files)), "build")
    found, printed = {name: item["failures"] for name, item in run.tests.items()}, run.printed
    assert found == {f"t{at}": failures for at, (*_, failures) in enumerate(GENERIC_TESTS)}, printed
    assert "dbt-dex: this run spent" in printed


def test_unpivot_json_object_keeps_its_contract(engine):
    if engine.name == "redshift":
        pytest.skip("Postgres has no `super`")
    parsing = {"trino": "json_parse(doc)", **dict.fromkeys(("snowflake", "bigquery", "databricks"), "parse_json(doc)")}
    writing = {"trino": "json_format", "snowflake": "to_json", "databricks": "to_json", "bigquery": "to_json_string"}
    parse = parsing.get(engine.name, "doc")
    as_text = f"{writing[engine.name]}(value)" if engine.name in writing else f"cast(value as {engine.text})"
    documents = (
        """select 1 as id, '{"a.b": {"inner": 1}, "c": 2}' as doc union all select 2, null union all select 3, '{}'"""
    )
    model = f"select id, key, {as_text} as text from ({{{{ unpivot_json_object(ref('docs'), '{parse}', ['id']) }}}}) as pairs"
    project = engine.project(
        {
            "models/docs.sql": documents,
            "models/pairs.sql": model,
            "macros/u.sql": helper_macros()["unpivot_json_object"],
        }
    )
    assert_clean(project.dex.dbt("run", "--quiet", "--select", "+pairs", "--no-verify"))
    rows = engine.sql(f"select id, key, text from {engine.dev}.pairs order by key")
    assert [(row[0], row[1], json.loads(row[2])) for row in rows] == [(1, "a.b", {"inner": 1}), (1, "c", 2)]


def test_drift_is_measured_in_the_warehouse(engine):
    project = engine.project()
    dex = Dex(project.root, profiles_dir=project.root, budget=engine.budget)
    assert dex.build("--quiet").ok
    assert dex.snapshot().findings == [] and dex.check().findings == []
    engine.sql(f"insert into {engine.raw}.orders values (3, 2, 'lost', 900000)", "select 1")
    found = {(f.code, f.column.lower()) for f in dex.check().findings if f.node.startswith("source.")}
    assert found == {
        ("key_lost_uniqueness", "id"),
        ("dimension_cardinality_changed", "status"),
        ("measure_scale_changed", "cents"),
    }


def test_one_server_under_another_spelling_is_still_production(engine):
    project = engine.project(schema=engine.prod)
    profiles = json.loads(project.read("profiles.yml"))
    dev, prod = profiles["sandbox"]["outputs"].values()
    if engine.name == "snowflake":
        dev["account"] = prod["account"] = "acme-prod_eu"
    else:
        prod |= {"path": "./dev.duckdb"} if engine.name == "duckdb" else {"host": "LOCALHOST"}
    project.write({"profiles.yml": json.dumps(profiles)})
    assert codes(project.dex.build("--quiet", "--confirm")) == ["production_target"]


def test_clickhouse_passes_rows_on_to_other_tables(engine):
    if engine.name != "clickhouse":
        pytest.skip("only ClickHouse has these")
    project, dev, raw = engine.project(OPERATION), engine.dev, engine.raw
    engine.sql(
        f"create database {dev}",
        *(f"create table {dev}.{name} (id int) order by id" for name in ("feeding", "own")),
        f"create materialized view {dev}.feed to {raw}.orders as select id from {dev}.feeding",
        f"create table {dev}.buffer (id int) engine = Buffer('{raw}', 'orders', 1, 1, 1, 1, 1, 1, 1)",
        "select 1",
    )
    for name, expected in {"feeding": 1, "feed": 1, "buffer": 1, "own": 0}.items():
        assert refusals(operate(project, f"insert into {dev}.{name} select 7")) == ["source_write"] * expected
    assert engine.sql(f"select count(*) from {raw}.orders") == [(3,)]
