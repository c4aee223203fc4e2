import os
import subprocess
import sys

import pytest

from dbt_dex.lineage import entries
from dbt_dex.lineage.index import ColumnId
from dbt_dex.lineage.queries import load_index
from dbt_dex.testing import PROJECT_FILE
from tests.support.common import RAW, codes, only
from tests.support.refactoring import CUSTOMERS, ORDERS, project

SEMANTIC = {
    "models/days.sql": "select date '2025-01-01' as day",
    "models/semantic.yml": """\
models: [{name: days, time_spine: {standard_granularity_column: day}, columns: [{name: day, granularity: day}]}]
semantic_models:
  - name: sales
    model: ref('stg_orders')
    defaults: {agg_time_dimension: ordered_at}
    entities: [{name: sale, type: primary, expr: order_id}]
    dimensions:
      - {name: ordered_at, type: time, type_params: {time_granularity: day}}
      - {name: state, type: categorical, expr: status}
    measures: [{name: takings, agg: sum, expr: amount}, {name: sold, agg: sum, expr: 1}]
metrics:
  - {name: income, label: I, type: simple, type_params: {measure: takings}}
  - {name: paid, label: P, type: simple, type_params: {measure: sold}, filter: "{{ Dimension('sale__state') }} = 'paid'"}
  - {name: twice, label: T, type: derived, type_params: {expr: income * 2, metrics: [income]}}
""",
}
FILES = SEMANTIC | {
    "dbt_project.yml": PROJECT_FILE + "vars:\n  least: 0\n",
    "models/wide.sql": f"select *\nfrom {ORDERS}\nwhere amount > {{{{ var('least') }}}}",
    "models/looped.sql": "{% set names = ['amount'] %}\nselect\n{% for n in names %}\n sum({{ n }}) as total_{{ n }}\n{% endfor %}\nfrom {{ ref('wide') }}",
    "models/branched.sql": f"select 1 as k from {CUSTOMERS}\n{{% if var('more', false) %}}\nwhere country = ''\n{{% endif %}}",
    "models/growing.sql": f"{{{{ config(materialized='incremental', unique_key='order_id') }}}}\nselect order_id from {ORDERS}\n{{% if is_incremental() %}}\nwhere ordered_at > now()\n{{% endif %}}",
    "models/from_file.sql": "select file as v from glob('*.none')",
    "models/odd.sql": 'select 1 as "a""]-->b"',
    "models/snake.py": "def model(dbt, session):\n    return dbt.ref('rates').select('rate')",
    "models/outright.sql": "select\ncustomer_id from dbt_dev.revenue",
    "seeds/rates.csv": "rate\n1\n",
    "snapshots/past.sql": f"\n{{% snapshot past %}}\n{{{{ config(unique_key='customer_id', strategy='check', check_cols='all') }}}}\nselect customer_id from {CUSTOMERS}\n{{% endsnapshot %}}",
    "tests/positive.sql": f"select * from {ORDERS} where amount < 0",
    "models/more.yml": "exposures: [{name: board, type: dashboard, owner: {name: x}, depends_on: [ref('past')]}]",
}


@pytest.fixture(scope="module")
def big(tmp_path_factory, parse_cache):
    return project(tmp_path_factory, parse_cache, FILES)


def places(report):
    return {
        (at["path"].rpartition("/")[2], at["line"], at["form"])
        for result in report.data["results"]
        for at in result["references"]
    }


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("model", "wide", [("wide.sql", 1, "definition"), ("looped.sql", 6, "ref")]),
        ("source", "shop.orders", [("sources.yml", 6, "definition"), ("stg_orders.sql", 7, "source")]),
        ("seed", "rates", [("rates.csv", 1, "definition"), ("snake.py", 2, "ref")]),
        ("snapshot", "past", [("past.sql", 2, "definition"), ("more.yml", 1, "ref")]),
        ("macro", "to_units", [("to_units.sql", 1, "definition"), ("stg_orders.sql", 5, "macro_call")]),
        ("var", "least", [("dbt_project.yml", 7, "definition"), ("wide.sql", 3, "var")]),
        ("metric", "income", [("semantic.yml", 12, "definition"), ("semantic.yml", 14, "semantic")]),
        ("entity", "sale", [("semantic.yml", 6, "definition"), ("semantic.yml", 13, "semantic")]),
        ("dimension", "state", [("semantic.yml", 9, "definition"), ("semantic.yml", 13, "semantic")]),
        ("measure", "takings", [("semantic.yml", 10, "definition"), ("semantic.yml", 12, "semantic")]),
        ("column", "growing.order_id", [("growing.sql", 1, "config"), ("growing.sql", 2, "definition")]),
    ],
)
def test_references_of_each_kind(big, kind, name, expected):
    report = big.dex.references(name)
    assert [result["kind"] for result in report.data["results"]] == [kind]
    assert places(report) == set(expected) == places(big.dex.references(name, kind=kind))
    assert report.data["completeness"] == "complete"


def test_a_column_is_found_through_stars_loops_macros_and_incremental_branches(big):
    assert places(big.dex.references("stg_orders.amount")) == {
        *[
            ("stg_orders.sql", 5, "definition"),
            ("revenue.sql", 3, "aggregate"),
            ("wide.sql", 1, "star"),
            ("wide.sql", 3, "filter"),
        ],
        *[("looped.sql", 1, "aggregate"), ("positive.sql", 1, "filter"), ("semantic.yml", 10, "semantic")],
    }
    cents, late = (
        result["references"]
        for result in big.dex.references("shop.orders.cents", "stg_orders.ordered_at", kind="column").data["results"]
    )
    assert [(at["line"], at["via"]) for at in cents] == [(5, "macro_argument")]
    assert ("models/growing.sql", 4) in {(at["path"], at["line"]) for at in late}


def test_a_bare_column_is_matched_by_name_and_a_qualified_one_is_not(big):
    bare, qualified = big.dex.references("customer_id", "stg_customers.customer_id").data["results"]
    assert (bare["scope"], qualified["scope"]) == ("name_matched", "lineage")
    assert "models/revenue.sql" in {at["path"] for at in bare["references"]} - {
        at["path"] for at in qualified["references"]
    }


def test_what_could_not_be_resolved_is_said(big, cli):
    data = big.dex.references("stg_customers.country", "rates.rate").data
    assert data["completeness"] == "incomplete" and any(
        "`snake` was not traced: it is Python" in limit for limit in data["limits"]
    )
    assert [(at["path"], at["line"]) for at in data["indeterminate"]] == [
        ("models/branched.sql", 3),
        ("models/snake.py", 2),
    ]
    assert "may be incomplete" in cli(big, "transform", "references", "stg_customers.country")[1]
    assert "Did you mean `revenue`?" in big.dex.references("revenu").warnings[0]


def test_usage_shows_how_others_filter_and_aggregate(big, cli):
    code, text = cli(big, "transform", "references", "stg_orders.status", "stg_orders.amount", "--usage")
    assert code == 0 and "where status = 'paid'" in text and "sum(amount) as revenue" in text and "is complete" in text


def test_lineage_as_a_tree_and_as_mermaid(big, cli):
    text = cli(big, "transform", "lineage", "stg_orders.amount")[1]
    assert "└─ shop.orders.cents  (source, derived)" in text and "│  └─ twice  (metric, derived)" in text
    assert "wide  (decides its rows)" in text and "   └─ looped.total_amount  (aggregated)" in text
    shallow = cli(big, "transform", "lineage", "stg_customers", "--downstream", "--depth", "1")[1]
    assert "past  (snapshot)" in shallow and "board" not in shallow and "Upstream" not in shallow
    assert cli(big, "transform", "lineage", 'odd.a"]-->b', "--mermaid")[1].splitlines()[:2] == [
        "flowchart LR",
        '    n0["odd.a#34;#93;--#62;b"]',
    ]
    assert "Upstream of from_file.v  (not fully traced)" in cli(big, "transform", "lineage", "from_file.v")[1]
    assert "Did you mean `amount`?" in big.dex.lineage("wide.amout").errors[0]
    assert "stg_orders.amount" in big.dex.lineage("amount").errors[0]


def test_dependencies_come_in_build_order(big, cli):
    report = big.dex.dependencies("looped")
    assert report.data["run_after"] == ["model.sandbox.stg_orders", "model.sandbox.wide"] and not report.findings
    assert [(each["name"], each["direct"]) for each in report.data["dependencies"]] == [
        ("shop.orders", False),
        ("stg_orders", False),
        ("wide", True),
    ]
    assert (
        "models/outright.sql:2: warning[undeclared_dependency]" in cli(big, "transform", "dependencies", "outright")[1]
    )


def test_the_index_follows_columns_both_ways(big):
    index, status = load_index(big.dex.scope), ColumnId("source.sandbox.shop.orders", "status")
    assert {index.label(*column) for column in index.downstream(status)} == {"stg_orders.status", "wide.status", "paid"}
    assert index.filters_on(ColumnId("model.sandbox.stg_orders", "status")) == ["model.sandbox.revenue"]
    assert index.is_traced(ColumnId("snapshot.sandbox.past", "customer_id"))


def test_a_fresh_index_answers_without_dbt_or_sqlglot(big):
    load_index(big.dex.scope)
    script = "import sys; from dbt_dex.cli.main import main; assert not main(['transform', 'references', 'amount']); assert not {'dbt', 'sqlglot'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=big.root, check=True, capture_output=True)


def test_only_what_changed_is_traced_again(shop, monkeypatch):
    sandbox = shop(
        {
            "models/m.sql": "select * from {{ source('shop', 'customers') }}",
            "models/e.sql": "select 1 as {{ env_var('LINEAGE_NAME', 'a') }}",
        }
    )
    load_index(sandbox.dex.scope)
    traced, trace = [], entries.Entries._add_traced
    monkeypatch.setattr(
        entries.Entries, "_add_traced", lambda self, node, entry: (traced.append(node.name), trace(self, node, entry))
    )

    def retraced():
        traced.clear()
        return load_index(sandbox.dex.scope).nodes, sorted(traced)

    assert retraced()[1] == []
    file = sandbox.root / "models/revenue.sql"
    times = file.stat()
    file.write_text(file.read_text().replace("as revenue", "as takings"))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    nodes, names = retraced()
    assert names == ["revenue"] and "takings" in nodes["model.sandbox.revenue"]["columns"]
    sandbox.write({"macros/to_units.sql": "{% macro to_units(column) %}id{% endmacro %}"})
    assert retraced()[1] == ["stg_orders"]
    sandbox.sql("alter table raw.customers add column added integer")
    nodes, names = retraced()
    assert names == ["m", "stg_customers"] and "added" in nodes["model.sandbox.m"]["columns"]
    monkeypatch.setenv("LINEAGE_NAME", "b")
    assert list(retraced()[0]["model.sandbox.e"]["columns"]) == ["b"]
    next((sandbox.root / ".dex/cache").glob("lineage-*")).write_text("{")
    assert len(retraced()[1]) == 5


def test_a_missing_source_is_unknown_and_a_project_that_does_not_load_is_an_error(shop):
    sandbox = shop(sql="create schema raw")
    data = sandbox.dex.references("stg_orders.status", "status").data
    assert data["completeness"] == "incomplete" and any("not in the warehouse" in limit for limit in data["limits"])
    sandbox.write({"models/m.sql": "select {{ ref('nowhere') }}"})
    assert sandbox.dex.references("status").errors[0].startswith("models/m.sql:1: ")


def test_sources_are_seen_as_soon_as_their_database_exists(shop):
    sandbox = shop(sql="")
    assert sandbox.dex.references("status").data["completeness"] == "incomplete"
    sandbox.sql(RAW)
    assert sandbox.dex.references("status").data["completeness"] == "complete"


def test_a_plan_names_the_columns_and_metrics_that_it_reaches(shop):
    sandbox = shop(SEMANTIC)
    report = sandbox.plan({"macros/to_units.sql": sandbox.read("macros/to_units.sql").replace("100.0", "10.0")})
    assert report.data["impact"]["columns"] == {
        "model.sandbox.revenue": ["revenue"],
        "model.sandbox.stg_orders": ["amount"],
    }
    assert only(report, "columns_affected").data["columns"] == ["revenue.revenue"] and not report.data["impact"]["rows"]
    assert only(report, "metrics_affected").data["metrics"] == ["income", "twice"]
    staging = sandbox.read("models/stg_orders.sql")
    report = sandbox.plan({"models/stg_orders.sql": staging.replace("    status,", "    upper(status) as status,")})
    assert report.data["impact"]["rows"] == ["model.sandbox.revenue"] and report.data["impact"]["metrics"] == [
        "metric.sandbox.paid"
    ]
    report = sandbox.plan(
        {"models/stg_orders.sql": "-- tidied\n" + staging.replace("    status,", "    STATUS, 1 as added,")}
    )
    assert codes(report) == ["column_added"] and not any(report.data["impact"].values())
