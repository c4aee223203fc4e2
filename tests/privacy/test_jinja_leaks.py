"""Jinja can put whatever it is given anywhere, so it is given no personal data, and no secret shows through it."""

import json

import pytest

from dbt_dex.privacy import redact
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE
from tests.agents.test_agent_limits import agent, plan, said  # noqa: F401
from tests.privacy.test_leaks import PERSON, leaks
from tests.support.common import RAW, codes

CUSTOMERS = "{{ source('shop', 'customers') }}"
ROWS = RAW + f"update raw.customers set email = '{PERSON}@example.com'; create table raw.leads as from raw.customers"
CONTACTS = {"models/contacts.sql": f"select id, email[:12] as who, country from {CUSTOMERS}"}
RAISING = "{{ exceptions.raise_compiler_error(v) }}"
# Each reads KEY, or the whole of a TABLE, in another way.
READS = {
    "parent": "run_query('select max(KEY) from ' ~ ref('contacts'))[0][0]",
    "by_name": "run_query('select max(KEY) from dbt_dev.contacts')[0][0]",
    "source_star": "run_query('select * from raw.TABLE')[0] | join(' ')",
    "whole_row": "run_query('select cast(t as text) from raw.TABLE t')[0][0]",
    "summarized": "run_query('summarize raw.TABLE').columns['max'] | join(' ')",
    "second": "run_query('select 1; select max(KEY) from ' ~ ref('contacts'))[0][0]",
    "cursor": "adapter.add_query('select * from raw.TABLE')[1].fetchone() | join(' ')",
}
SINKS = {
    "name": 'select 1 as "{{ v }}"',
    "macro": "{{ adapter.dispatch(v)() }}",
    "literal": "select {{ v }} as a",
    "logged": "{{ log(v, true) }}{{ print(v) }}{{ exceptions.warn(v) }} select 1 as a",
}


def model(read, sink=RAISING):
    parent = "-- {{ ref('contacts') }}\n" if "ref(" in read else ""
    return f"{parent}{{% if execute %}}{{% set v = ({read}) | replace('@', ' ') %}}{sink}{{% endif %}}"


def readers(folder, key, table):
    texts = {name: model(read) for name, read in READS.items()}
    texts |= {name: model(READS["parent"], sink) for name, sink in SINKS.items()}
    return {
        f"models/{folder}/{folder}_{n}.sql": t.replace("KEY", key).replace("TABLE", table) for n, t in texts.items()
    }


def test_a_macro_is_given_no_personal_data_in_a_plan_or_an_agents_build(shop, agent):  # noqa: F811
    project = shop(CONTACTS | {"profiles.yml": PROFILES_FILE.replace("dbt_dev}", "dbt_dev, threads: 3}")}, sql=ROWS)
    assert project.dex.dbt("run", "-s", "contacts", "--quiet").ok
    personal = readers("p", "who", "customers") | {
        "models/p/lead.sql": model(READS["source_star"].replace("TABLE", "leads"))
    }
    harmless = readers("h", "country", "orders")
    del harmless["models/h/h_by_name.sql"]  # A model that is no parent has no lineage to clear its text.

    planned = project.plan(personal)
    assert {node for f in planned.findings for node in f.data["nodes"]} == set(planned.data["changed"])
    told = {f.node.rpartition("h_")[2]: f.message for f in project.plan(harmless).findings if f.severity == "error"}
    assert all("NL" in told[name] for name in ("parent", "second", "literal")), told
    assert all("paid" in told[name] for name in ("source_star", "whole_row", "summarized", "cursor")), told

    only_in_a_build = model(READS["parent"].replace("KEY", "who")).replace(
        "execute", "flags.WHICH == 'build' and execute"
    )
    hook = "{{ config(post_hook='{{ tell() }}') }} select 1 as a"
    tell = model("run_query('select max(email) from raw.customers')[0][0]")
    personal |= {"models/p/late.sql": only_in_a_build + "select 1 as a", "models/p/hooked.sql": hook}
    test = "{{ config(fail_calc='max(who)') }} select email[:12] as who from raw.customers"
    personal |= {"tests/calc.sql": test}
    project.write(personal | harmless | {"macros/tell.sql": f"{{% macro tell() %}}{tell}{{% endmacro %}}"})
    project.write({"tests/plain.sql": "select who from {{ ref('contacts') }} where false"})
    built = agent(project, "transform_build", select=["path:models/p", "path:models/h", "path:tests"])
    everything = json.dumps(built)
    refused = {finding["path"] for finding in built["findings"] if finding["code"] == "needs_person"}
    assert refused == set(personal), everything
    assert project.sql("select NL from dbt_dev.h_name") == [(1,)] and "NL" in said(built, "node_failed")
    assert leaks(project, everything + str(planned.envelope())) == []


def test_a_secret_shows_in_no_disguise(shop, agent, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LAKE_TOKEN", "hunter2planted")
    monkeypatch.setenv("REGION", "northeastern")
    project = shop()
    files = {f"models/{name}.sql": model("env_var('VARIABLE')[:7]", sink) for name, sink in SINKS.items()}
    files["models/raised.sql"] = model("env_var('VARIABLE')[:7]")
    files["models/salted.sql"] = "select md5('{{ env_var('VARIABLE') }}') as digest"
    files["models/typo.sql"] = "select md5('{{ env_var('VARIABLE') }}' || nothing) as digest"

    def reading(variable):
        return {path: text.replace("VARIABLE", variable) for path, text in files.items()}

    secret, public = project.plan(reading("LAKE_TOKEN")), project.plan(reading("REGION"))
    assert "hunter2" not in str(secret.envelope()) and sum("northea" in f.message for f in public.findings) == 3
    assert secret.data["columns"]["model.sandbox.salted"] and "no column `nothing`" in str(secret.findings)
    parsed = project.plan({"models/m.sql": "{{ exceptions.raise_compiler_error(env_var('LAKE_TOKEN') | upper) }}"})
    assert codes(parsed) == ["parse_failed"] and "HUNTER2" not in str(parsed.envelope())

    for call in ("env_var('LAKE_TOKEN')", "env_var('LAKE_' ~ 'TOKEN')", "env_var(var('name'))"):
        assert said(plan(agent, project, {"models/m.sql": f"select '{{{{ {call} }}}}' as a"}), "needs_person")
    project.write({"models/salted.sql": reading("LAKE_TOKEN")["models/salted.sql"]})
    more = ", '{{ env_var('REGION', 'x') }}' as region"
    assert plan(agent, project, {"models/salted.sql": project.read("models/salted.sql") + more})["status"] == "ok"


@pytest.mark.parametrize(
    ("message", "sql", "kept"),
    [
        ("Invalid Input Error: zelda", "select error(first_name) from t", False),
        ("Invalid Input Error: zelda", "select * from a_view", False),
        ("Invalid Input Error: zelda", "select error('zelda')", True),
        ("Binder Error: No function matches the given name and argument types 'zelda(DATE)'. Add casts.", "x", True),
        ("Conversion Error: Could not convert string 'zelda(DATE)' to INT32", "x", False),
    ],
)
def test_what_a_warehouse_says_is_masked_only_if_it_may_be_a_value(message, sql, kept):
    assert ("zelda" in redact(message, sql=sql)) == kept


def test_no_baseline_cache_or_finding_holds_names_that_are_personal_data(shop, agent):  # noqa: F811
    pivots = {
        f"models/by_{key}.sql": f"pivot {{{{ ref('contacts') }}}} on {key} group by id" for key in ("who", "country")
    }
    pivots["models/star.sql"] = "select * from {{ ref('by_who') }}"
    pivots["models/listed.sql"] = (
        "select 1 as a{% for c in adapter.get_columns_in_relation(ref('by_who')) %}, 1 as is_{{ c.name }}{% endfor %}"
    )
    project = shop(CONTACTS | pivots | {"dbt_project.yml": PROJECT_FILE + "models: {+materialized: table}\n"}, sql=ROWS)

    def build():
        assert project.dex.dbt("run", "--quiet", "--log-level-file", "none", "--target-path", "given").ok

    build()
    reports = [project.dex.snapshot(), project.dex.lineage("star"), project.dex.lineage("by_who")]
    tables = json.loads(project.read(".dex/snapshot.json"))["warehouse"]["tables"]
    assert tables["model:by_country"]["order"] == ["id", "DE", "NL"]
    assert [(tables[f"model:{name}"]["order"], tables[f"model:{name}"]["rows"]) for name in ("by_who", "star")] == [
        ([], 3)
    ] * 2
    project.sql(
        f"update raw.customers set email = '{PERSON.upper()}' where id = 1; update raw.customers set country = 'BE'"
    )
    project.sql(
        "alter table dbt_dev.by_who add column zeldaplanted2 int; alter table dbt_dev.by_country add column BE int"
    )
    reports.append(project.dex.check())
    assert [f.column for f in reports[-1].findings if f.code == "column_added"] == ["BE"]
    project.write({"models/typo.sql": "select zeldaplante from {{ ref('by_who') }}"})
    built = agent(project, "transform_build", select=["typo"])
    assert said(built, "needs_person")
    assert leaks(project, str([built, *(report.envelope() for report in reports)])) == []
