"""Personal data that names and lineage do not give away: in stale tables, in column names, and in errors."""

import json
import re
import shutil

import pytest

from dbt_dex.privacy import redact
from tests.support.common import RAW, codes, git, only, plain_dbt

TABLE = "{{ config(materialized='table') }} "
PEOPLE = "{{ source('crm', 'people') }}"
ROWS = ", ".join(f"({i}, '{('Zelda', 'Gold')[i % 2]}', '{('NL', 'DE')[i % 2]}', {52000 + i})" for i in range(8))


def with_people(engine, files):
    source = f"sources: [{{name: crm, schema: {engine.raw}, tables: [{{name: people}}]}}]"
    project = engine.project({"models/crm.yml": source, **files})
    engine.sql(
        f"create table {engine.raw}.people (id int, first_name {engine.text}, country {engine.text}, salary int)"
        + " order by id" * (engine.name == "clickhouse"),
        f"insert into {engine.raw}.people values {ROWS}",
        "select 1",
    )
    return project


def told(*reports):
    return json.dumps([report.envelope() for report in reports], default=str)


def test_a_stale_table_is_judged_by_its_values(engine, cli):
    parent = TABLE + f"select id, %s as who, %s as greeting, %s as n, country from {PEOPLE}"
    project = with_people(
        engine,
        {
            "models/parent.sql": parent % ("reverse(first_name)", "concat(first_name, ' X')", "salary"),
            "models/child.sql": TABLE + "select * from {{ ref('parent') }}",
            "models/gone.sql": TABLE + f"select upper(first_name) as who from {PEOPLE}",
            "models/tiers.sql": TABLE + f"select case when id > 2 then 'Gold' else 'Basic' end as tier from {PEOPLE}",
        },
    )

    def run(*args):
        return cli(project, *args, "--confirm", "--json")[1]

    assert run("run", "--no-verify")["status"] == "ok"
    project.write({"models/parent.sql": parent % ("country", "lower(country)", "id")})
    (project.root / "models/gone.sql").unlink()
    assert run("run", "--no-verify", "-s", "parent")["status"] == "ok"
    shutil.rmtree(project.root / "target/run")

    for sql in (
        "select who from child",
        "select lower(greeting) as g from child",
        f"select who from {engine.dev}.gone",
    ):
        assert [finding["code"] for finding in run("explore", "query", sql)["findings"]] == ["personal_data"]
    child, rebuilt, tiers = run("explore", "profile", "child", "parent", "tiers")["data"]["tables"]
    assert [column["name"].lower() for column in child["columns"] if column["personal"]] == ["who", "greeting", "n"]
    assert not any(column["personal"] for column in rebuilt["columns"]) and "Gold" in tiers["columns"][0]["values"]
    stored = "".join(path.read_text() for path in project.root.glob(".dex/cache/profiles/*"))
    assert "NL" in stored and not re.search(r"Zelda|adleZ|(?<![\w.])52007", stored)  # Not within a hash or a time.
    assert run("explore", "query", "select count(who), max(country) from child")["data"]["rows"] == [[8, "NL"]]


def test_plans_and_samples_show_nothing_of_a_stale_parent(shop, cli):
    parent = TABLE + f"select id, %s as who from {PEOPLE}"
    child = "select id, who from {{ ref('parent') }}"
    project = shop(
        {
            "models/crm.yml": "sources: [{name: crm, schema: raw, tables: [{name: people}]}]",
            "models/parent.sql": parent % "first_name",
            "models/child.sql": child,
        },
        sql=f"{RAW}; create table raw.people as from (values {ROWS}) t(id, first_name, land, salary)",
    )
    (project.root / "prod.duckdb").write_bytes((project.root / "dev.duckdb").read_bytes())
    assert plain_dbt(project, "run", "--target", "prod", "-s", "parent")[0].success
    project.write({"models/parent.sql": parent % "land"})
    git(project.root, "init"), git(project.root, "add", "models", "macros", "dbt_project.yml")
    git(project.root, "commit", "-m", "start")
    plan = project.plan({"models/new.sql": child, "models/typo.sql": f"{child} where who = 'Zelad'"})
    project.write({"models/child.sql": f"{child} where id > 3"})
    sampled = project.dex.diff("child", sample=5)
    assert (
        sampled.data["withheld"] == ["who"] and sampled.data["sample"] and "filter_matches_nothing" not in codes(plan)
    )
    assert plan.data["declarations"]["new"]["drafted"]["keys"] and "Zelda" not in told(plan, sampled)


def test_what_earlier_code_or_a_failed_test_stored_stays_hidden(shop):
    who = "{{ config(materialized='table') }} select id, %s as who from {{ source('shop', 'customers') }}"
    test = "models: [{name: edited, columns: [{name: who, data_tests: [{accepted_values: {name: kept, arguments: {values: [a]}, config: {store_failures: true, severity: warn}}}]}]}]"
    project = shop({"models/edited.sql": who % "email", "models/gone.sql": who % "email", "models/t.yml": test})
    assert project.dex.build("--quiet", "--no-verify").ok
    assert codes(project.dex.query("select value_field from dbt_dev_dbt_test__audit.kept")) == ["personal_data"]
    project.write({"models/edited.sql": who % "country"})
    (project.root / "models/gone.sql").unlink()
    for table in ("edited", "dbt_dev.gone"):
        assert codes(project.dex.query(f"select who from {table}")) == ["personal_data"]
    assert project.dex.build("--quiet", "--no-verify").ok and project.dex.query("select who from edited").ok


def test_an_undeclared_table_launders_nothing(shop):
    model = "select upper(c.email[:3]) as who from raw.customers as c, {{ source('shop', 'orders') }}"
    project = shop({"models/m.sql": model})
    assert project.dex.dbt("run", "--quiet", "--no-verify", "-s", "m").ok
    assert codes(project.dex.query("select who from m")) == ["personal_data"]


BY_MACRO = """{% set rows = run_query('select distinct KEY from ' ~ ref('aliased')) if execute else [] %}
select id {% for (value,) in rows %}, KEY = '{{ value }}' as "{{ value }}"{% endfor %} from {{ ref('aliased') }}"""
PIVOTS = {
    "statement": "pivot {{ ref('aliased') }} on KEY using count(*) group by id",
    "in_a_cte": "with c as (select id, upper(KEY) as k from {{ ref('aliased') }}) select * from (pivot c on k)",
    "by_macro": BY_MACRO,
}


def test_values_never_become_column_names(shop):
    aliased = "select id, split_part(email, '@', 1) as who, country from {{ source('shop', 'customers') }} where id < 3"
    project = shop({"models/aliased.sql": aliased}, sql=RAW.replace("ada@", "zelda@"))

    def pivots(key):
        return {f"models/{name}.sql": sql.replace("KEY", key) for name, sql in PIVOTS.items()}

    sound = project.plan(pivots("country") | {"models/listed.sql": "pivot {{ ref('aliased') }} on who in ('x')"})
    assert not sound.findings, sound.findings
    assert told(sound).count('"name": "NL"') == len(PIVOTS)
    plan = project.plan(pivots("who"))
    unchecked = only(plan, "unchecked")
    assert len(unchecked.data["nodes"]) == len(PIVOTS) and "`shop.customers.email`" in unchecked.message

    project.write(pivots("country") | {"models/star.sql": "select * from {{ ref('statement') }}"})
    project.write({"dbt_project.yml": project.read("dbt_project.yml") + "models: {+materialized: table}\n"})
    assert project.dex.dbt("run", "--quiet", "--no-verify").ok
    project.write(pivots("who"))
    built, explored = project.dex.dbt("run", "--quiet"), project.dex.map()
    edited = project.plan({"models/star.sql": "select *, 1 as more from {{ ref('statement') }}"})
    assert built.ok and "zelda" not in told(plan, built, explored, edited, project.dex.query("from star")).lower()


def test_dbts_own_output_and_files_quote_no_row(engine, cli):
    failures = [
        "cast(first_name as int)",
        "cast(concat(first_name, '''s', chr(10), first_name) as date)",
        "cast(first_name as json)",
        "timezone(first_name, now())",
        "cast(salary as smallint)",
        "strptime(first_name, '%Y')" if engine.name == "duckdb" else "to_date(first_name, 'YYYY')",
    ]
    files = {
        f"models/m{at}.sql": f"{TABLE}select {sql} as x from {PEOPLE} where id = 0" for at, sql in enumerate(failures)
    }
    files |= {
        "models/misspelt.sql": f"select cast(contry as text) as x from {PEOPLE}",
        "models/repeats.sql": f"{TABLE}select first_name from {PEOPLE}",
        "models/repeats.yml": "models: [{name: repeats, config: {contract: {enforced: true}}, columns: [{name: first_name, data_type: text, constraints: [{type: primary_key}]}]}]",
        "seeds/s.csv": "id,who\n1,Zelda Fitzgerald-Montgomery of the Long Island Shore and Elsewhere\n",
        "seeds/s.yml": "seeds: [{name: s, config: {column_types: {who: int}}}]",
    }
    if engine.name not in ("duckdb", "postgres"):
        pytest.skip("These failures are written for DuckDB and Postgres")
    project = with_people(engine, files)
    code, output = cli(project, "build", "--log-format-file", "json")
    assert code == 1 and output.count("error[node_failed]") == len(failures) + 3
    assert "country" in output and "*****" in output and "cast(contry as text)" in output
    for text in (output, project.read("logs/dbt.log"), project.read("target/run_results.json")):
        assert not [line for line in text.splitlines() if "Zeld" in line or "Gold" in line or " 52000" in line]


@pytest.mark.parametrize(
    "message",
    [
        "Bad int64 value: Zelda",
        "Value cannot be cast to date: Zelda",
        'Duplicate row detected during DML action\nRow Values: [1, "x", Zelda]',
        "Numeric value 'Zelda' is not recognized",
        "could not connect with host=db password=Zelda",
        "call +31 6 1234 5678",
    ],
)
def test_other_warehouses_wording_is_masked(message):
    masked = redact(message, sql="select 1")
    assert masked.startswith(message[:5]) and "Zelda" not in masked and "1234" not in masked


def test_a_short_password_leaves_longer_names_whole():
    assert redact("dbt-dex refused: dbt", ["dbt"]) == "dbt-dex refused: *****"


def test_only_values_that_look_personal_are_masked():
    personal = ["078-05-1120", "4111 1111 1111 1111", "(212) 555-0100", "212-555-0100", "+12125550100"]
    plain = ["2025-01-02 03:04:05+01", "1234567890123456", "123e4567-1234-1234-1234-426614174000", "+1,000"]
    assert [value for value in personal + plain if redact(value) != value] == personal
