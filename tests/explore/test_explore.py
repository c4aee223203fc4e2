"""Exploring a warehouse: proven facts come back, and personal data does not."""

import json

import pytest

from dbt_dex.explore import exploring as explore
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE, Sandbox
from tests.support.common import RAW, SHOP, codes

MORE = """
create table raw.people as select i as id, 'Zelda' as name, {'first_name': 'Zelda', 'n': 1} as info, date '1980-01-01' as birth_date from range(9) t(i);
create table raw.visits as select i // 3 as customer_id, i % 3 as step, ['web', 'app'][i % 2 + 1] as channel, nullif(i, 0) / 2 as score from range(12) t(i);
"""
FILES = {
    "models/contacts.sql": "select id, split_part(email, '@', 1) as handle, country from {{ source('shop', 'customers') }}",
    "models/keys.yml": "models:\n  - name: stg_orders\n    columns:\n      - {name: status, data_tests: [unique]}\n      - name: customer_id\n        data_tests: [{relationships: {arguments: {to: ref('contacts'), field: id}}}]\n",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("explored"))
    sandbox.write({"dbt_project.yml": PROJECT_FILE, "profiles.yml": PROFILES_FILE, **SHOP, **FILES})
    sandbox.sql(RAW + MORE)
    assert sandbox.dex.dbt("run", "--quiet", "--no-verify").ok
    return sandbox


def test_a_profile_has_proven_keys_nulls_ranges_and_domains(project, cli):
    visits, orders = project.dex.profile("raw.visits", "stg_orders").data["tables"]
    assert (visits["rows"], visits["grain"]) == (12, ["customer_id", "step"])
    _, _, channel, score = visits["columns"]
    assert (channel["values"], score["null_rate"], score["min"], score["max"]) == (
        {"app": 6, "web": 6},
        0.083333,
        0.5,
        5.5,
    )
    assert (orders["keys"], orders["broken_keys"]) == ([["order_id"]], [["status"]])
    assert "app (6), web (6)" in cli(project, "explore", "profile", "visits")[1]
    assert "Did you mean `visits`?" in project.dex.profile("vists").errors[0]


def test_a_profile_is_cached_until_the_data_changes(project):
    first = project.dex.profile("raw.visits").data
    assert project.dex.profile("raw.visits").data == first != project.dex.profile("raw.visits", refresh=True).data
    project.sql("update raw.visits set score = 9 where score = 5.5")
    assert project.dex.profile("raw.visits").data["tables"][0]["columns"][3]["max"] == 9
    project.sql("update raw.visits set score = 5.5 where score = 9")


def test_the_map_flags_personal_data_and_stores_none(project, cli):
    report = project.dex.map()
    flagged = {table["name"]: [c["name"] for c in table["columns"] if c["personal"]] for table in report.data["tables"]}
    assert {name: columns for name, columns in flagged.items() if columns} == {
        "shop.customers": ["email"],
        "contacts": ["handle"],
        "raw.people": ["name", "info", "birth_date"],
    }
    everything = (
        json.dumps(report.envelope())
        + cli(project, "explore", "map")[1]
        + "".join(path.read_text() for path in project.root.glob(".dex/cache/profiles/*"))
    )
    assert not any(value in everything for value in ("Zelda", "1980-", "example.com", '"ada"'))


def test_relationships_are_declared_inferred_verified_and_drawn(project):
    links = {(link["from"], link["to"]): link for link in project.dex.relationships(verify=True).data["relationships"]}
    assert (links["stg_orders", "contacts"]["evidence"], links["stg_orders", "contacts"]["status"]) == (
        "declared",
        "satisfied",
    )
    assert [links["raw.visits", "shop.customers"][key] for key in ("evidence", "status", "orphans", "cardinality")] == [
        "inferred",
        "contradicted",
        3,
        "many_to_one",
    ]
    diagram = project.dex.diagram().data["mermaid"]
    assert (
        diagram.startswith("erDiagram")
        and '["shop.orders"]' in diagram
        and "INTEGER customer_id FK" in diagram
        and "}o--||" in diagram
    )


@pytest.mark.parametrize(
    "sql",
    [
        "select email from shop.customers",
        "select * from raw.customers",
        "select upper(handle) as x from contacts",
        "select min(email) from {{ source('shop', 'customers') }}",
        "select string_agg(email, ',') from raw.customers",
        "select {'a': email} as s from raw.customers",
        "select c from raw.customers as c",
        "select to_json(c) from raw.customers as c",
        "select info.first_name from raw.people",
        "select columns('e.*') from raw.customers",
        "select #2 from raw.customers",
        "with x as (select email as e from raw.customers) select country from raw.customers union all select e from x",
        "select (select max(email) from raw.customers) as x",
        "select x from raw.customers, unnest([email]) as u(x)",
        "pivot raw.customers on email using count(*) group by country",
        "select * from query('select email from raw.customers')",
        "select * from query_table('raw.customers')",
        "summarize raw.customers",
        "select count(*) from raw.customers where cast(email as int) > 0",
        "select count(*) from raw.people where error(name) is null",
    ],
)
def test_personal_data_is_never_shown(project, sql):
    report = project.dex.query(sql)
    assert not report.ok and not any(
        value in json.dumps(report.envelope()) for value in ("ada", "Zelda", "example.com")
    )


def test_counts_over_personal_data_and_cleared_columns_are_allowed(project):
    counted = "select country, count(email), count(distinct email), count(*) filter (where email like '%.com') from shop.customers group by 1 order by 1;"
    assert project.dex.query(counted).data["rows"] == [["DE", 1, 1, 1], ["NL", 1, 1, 1]]
    project.write({".dex/config.yml": "pii_overrides: [people.name]"})
    assert project.dex.query("select distinct name from raw.people").data["rows"] == [["Zelda"]]
    project.write({".dex/config.yml": ""})


def test_a_query_is_read_only_and_capped(project, monkeypatch):
    for sql in ("delete from raw.orders", "select 1; drop table raw.orders", "copy raw.orders to 'x.csv'"):
        assert codes(project.dex.query(sql)) == ["not_a_select"]
    report = project.dex.query("select id from raw.orders order by id desc", limit=2)
    assert (report.data["rows"], report.data["truncated"]) == ([[3], [2]], True)
    assert "nope" in project.dex.query("select nope from stg_orders").errors[0]
    monkeypatch.setattr(explore, "QUERY_SECONDS", 1)
    assert (
        "stopped after 1 s"
        in project.dex.query("select count(*) from range(100000000000) as t(n) where hash(n) % 7 = 1").errors[0]
    )


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("select max(a) from stg_customers t(i, a)", [["NL"]]),
        ("select max(a) from stg_customers as t(i, a)", [["NL"]]),
        ("select max(v) from stg_customers unpivot (v for n in (country))", [["NL"]]),
        ("select max(v) from (unpivot stg_customers on country into name n value v)", [["NL"]]),
        ("from (pivot shop.customers on country using count(email) group by id) where id = 1", [[1, 0, 1]]),
        ("with stg_customers as (select 7 as a) select a from stg_customers, lateral (select 1) as t", [[7]]),
    ],
)
def test_a_model_is_known_by_its_name_wherever_a_table_may_stand(project, sql, rows):
    report = project.dex.query(sql)
    assert report.data.get("rows") == rows, report


def test_a_table_keeps_its_letter_case(project):
    project.sql('create table raw."Mixed Case" as select 1 as "Some Id"')
    profile = project.dex.profile("mixed case").data["tables"][0]
    project.sql('drop table raw."Mixed Case"')
    assert (profile["name"], profile["grain"]) == ("raw.Mixed Case", ["Some Id"])


def test_an_inline_write_is_told_to_be_a_select(project):
    [finding] = project.dex.dbt("show", "--inline", "delete from raw.orders").findings
    assert (finding.code, finding.path) == ("read_only", None) and "--inline one select" in finding.fix


def test_the_command_line_measures_relationships_only_with_verify(project, cli):
    def measured(*flags):
        return {
            "orphans" in link
            for link in cli(project, "explore", "relationships", *flags, "--json")[1]["data"]["relationships"]
        }

    assert measured("--verify") == {True} and measured() == {False}
