import json

import pytest

from dbt_dex.testing import PROJECT_FILE
from tests.support.common import only
from tests.support.refactoring import CUSTOMERS, ORDERS, applied, assert_edited, before, refusals, side

COLUMNS = {
    "middle": "select\r\n    1 as a,\r\n«    {{ to_units(2) }} as x,  -- about x\r\n|»    3 as b\r\n",
    "last": "select\n    1 as a«,\n    coalesce(1, 2) as x|»\nfrom range(1)",
    "leading commas": "select 1 as a\n«    , 2 as x\n|»    , 3 as b",
    "one line": "with c as (select «1 as x, |»2 as a) select * from c",
    "read inside": "with c as (select 1 as x, 2 as a) select *«| exclude (x)» from c where x > 0",
}


@pytest.mark.parametrize("case", COLUMNS)
def test_a_column_leaves_its_select_list(shop, case):
    sandbox = shop({"models/m.sql": side(COLUMNS[case], 1)})
    applied(sandbox, sandbox.dex.remove("column", "m.x"))
    assert sandbox.read("models/m.sql") == side(COLUMNS[case], 2)


def test_a_column_between_blank_lines_leaves_one(shop):
    files = {
        "models/m.sql": "select\n    1 as a,\n\n«    2 as x,\n\n|»    3 as b\n",
        "models/_m.yml": "models:\n- name: m\n  columns:\n  - name: a\n\n«  - name: x\n\n|»  - name: b\n",
    }
    sandbox = shop(before(files))
    applied(sandbox, sandbox.dex.remove("column", "m.x"))
    assert_edited(sandbox, files)


def test_a_column_takes_its_documentation_along_also_where_a_star_passed_it_on(shop):
    files = {
        "models/m.sql": f"select * from {CUSTOMERS}",
        "models/_m.yml": (
            "models:\n  - name: stg_customers\n    columns:\n«      - name: country\n        data_tests: [not_null]\n|»      # the key\n"
            "      - name: customer_id\n  - name: m\n«    columns: [{name: country}]\n|»"
        ),
    }
    sandbox = shop(before(files))
    report = applied(sandbox, sandbox.dex.remove("column", "stg_customers.country"))
    assert_edited(sandbox, files)
    assert "`m` loses `country` too" in report.data["notes"][0]


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff«x,|»a,b\r\n«"1,\r\n""2",|»é,\r\n\r\n«,|»c,"d,e"',
        'a«,x|»,b\n"p\nq"«,"1,2"|»,3\nr«,|»,4\n',
        "a,b«,x|»\n1,2«,3|»\n",
    ],
)
def test_a_seed_loses_one_cell_of_each_row(shop, text):
    sandbox = shop(before({"seeds/s.csv": text}))
    applied(sandbox, sandbox.dex.remove("column", "s.x"))
    assert_edited(sandbox, {"seeds/s.csv": text})


def test_a_removal_is_refused_until_its_reads_go_in_the_same_plan(shop, cli):
    dead = f"select 1 as k from {ORDERS}\n{{% if var('x', false) %}} where status = '' {{% endif %}}"
    sandbox = shop({"models/m.sql": dead})
    assert refusals(sandbox.dex.remove("column", "stg_orders.status")) == {
        ("still_read", "models/revenue.sql", 5),
        ("still_read", "models/m.sql", 2),
    }
    edits = [
        {"path": "models/m.sql", "op": "delete"},
        {"path": "models/revenue.sql", "content": f"select amount from {ORDERS}\n"},
    ]
    sandbox.write({"edits.json": json.dumps({"edits": edits})})
    code, envelope = cli(
        sandbox, "transform", "remove", "column", "stg_orders.status", "--edits-file", "edits.json", "--json"
    )
    assert code == 0 and [diff["op"] for diff in envelope["diffs"]] == ["delete", "update", "update"]


def test_a_removal_that_would_regroup_the_rows_is_refused(shop):
    sandbox = shop({"models/m.sql": f"select status, customer_id, 1 as k from {ORDERS} group by all"})
    assert refusals(sandbox.dex.remove("column", "m.status")) == {("unproven", "models/m.sql", 1)}


def test_each_kind_of_definition(shop):
    files = {
        "dbt_project.yml": PROJECT_FILE
        + "vars:\n«  unused: 1\n|»  used: 2\nmodels:\n  sandbox:\n    +tags: x\n«    revenue:\n      +materialized: table\n|»",
        "macros/two.sql": "«{% macro idle() %}\n{{ idle() }}\n{% endmacro %}\n\n|»{% macro busy() %}{% endmacro %}\n",
        "models/more.yml": "sources:\n  - name: more\n    tables: [«{name: spare}, |»{name: kept}]\n",
    }
    gone = {
        "models/_revenue.yml": "version: 2\nmodels:\n  - name: revenue\n    columns: [{name: revenue, data_tests: [not_null]}]\n",
        "seeds/s.csv": "a\n1\n",
        "snapshots/past.sql": "{% snapshot past %}{{ config(unique_key='k', strategy='check', check_cols='all') }} select 1 as k {% endsnapshot %}\n",
    }
    sandbox = shop(before(files) | gone)
    for kind, name in [
        ("var", "unused"),
        ("macro", "idle"),
        ("source", "more.spare"),
        ("seed", "s"),
        ("snapshot", "past"),
        ("model", "revenue"),
    ]:
        report = applied(sandbox, sandbox.dex.remove(kind, name))
    assert_edited(sandbox, files)
    assert not any((sandbox.root / path).exists() for path in [*gone, "models/revenue.sql"])
    assert "drop table" in only(report, "warehouse_step").fix


def test_each_surviving_read_is_named(shop):
    files = {
        "dbt_project.yml": PROJECT_FILE + "vars: {v: 1}",
        "models/m.sql": "select 1 as k\n{% if false %}{{ var('v', 0) }}{% endif %}",
    }
    dex = shop(files).dex
    assert refusals(dex.remove("var", "v")) == {("still_read", "models/m.sql", 2)}
    assert refusals(dex.remove("macro", "to_units")) == {("still_read", "models/stg_orders.sql", 5)}
    assert refusals(dex.remove("model", "stg_orders")) == {("still_read", "models/revenue.sql", 4)}
    assert refusals(dex.remove("source", "shop.orders")) == {("still_read", "models/stg_orders.sql", 7)}
