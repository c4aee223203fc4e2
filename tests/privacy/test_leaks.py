"""A password and an email address are planted, every command is run, and all that it prints and stores is searched."""

import json
import re
import shlex
from functools import cache

import pytest

from dbt_dex.agents.tools import leaves
from dbt_dex.cli.tree import cli as commands
from dbt_dex.settings import dbt_args
from dbt_dex.testing import PROFILES_FILE
from tests.agents.test_agents import in_process
from tests.imports.test_import_metabase import transform
from tests.semantic import test_layer_formats as formats
from tests.semantic import test_semantic as semantic
from tests.support.common import RAW, git

# The part before the @ is what is searched for, so that masking whole addresses is not enough.
PASSWORD, PERSON = "hunter2planted", "zeldaplanted"
BUILT_IN = dict(leaves(commands))
CUSTOMERS = "{{ source('shop', 'customers') }}"
CONTACTS = f"select id, split_part(email, '@', 1) as who, country from {CUSTOMERS}"
FAILING = "{{ config(materialized='table', tags=['weekly']) }} select cast(who as int) as n from {{ ref('contacts') }}"
PROFILES = f"{PROFILES_FILE}    lake: {{type: duckdb, path: qa.duckdb, secrets: [{{type: s3, secret: {PASSWORD}}}]}}\n"
TESTS = "models: [{name: contacts, columns: [{name: who, data_tests: [{unique: {config: {store_failures: true}}}]}]}]"


def edits(files, **more):
    return json.dumps({"edits": [{"path": path, "content": text} for path, text in files.items()], **more})


FILES = {
    **semantic.FILES,
    "profiles.yml": PROFILES,
    "models/contacts.sql": "{{ config(materialized='table', tags=['daily']) }} " + CONTACTS,
    "models/contacts.yml": TESTS,
    "models/failing.sql": FAILING,
    "macros/op.sql": "{% macro op() %}{% do run_query('select cast(email[:12] as int) from raw.customers') %}{% endmacro %}",
    "seeds/lands.csv": "country\nNL\n",
    "snapshots/s.yml": "snapshots: [{name: was, relation: ref('contacts'), config: {unique_key: id, strategy: timestamp, updated_at: 'cast(who as timestamp)'}}]",
    ".gitignore": "*.duckdb\ntarget\nlogs\ngiven\n",
}
GIVEN = {
    "sound.json": edits({"models/more.sql": "select * from {{ ref('contacts') }} where who <> 'zeldaplante'"}),
    "cast.json": edits({"models/contacts.sql": CONTACTS.replace("country", "cast(email[:12] as int) as country")}),
    "pivot.json": edits({"models/turned.sql": "pivot {{ ref('contacts') }} on who"}),
    "seed.json": edits({"seeds/people.csv": f"id,email\n1,{PERSON}@example.com\n"}),
    "profiles.json": edits({"profiles.yml": PROFILES.replace("qa.duckdb", "other.duckdb")}),
    "unparsed.json": edits({"profiles.yml": PROFILES.replace("}]}", "")}),
    "package.json": edits({"packages.yml": f"packages: [{{git: 'file://me:{PASSWORD}@/nowhere.git'}}]"}),
    "broken.json": f'{{"edits": [{{"path": "profiles.yml", "content": "password: {PASSWORD}"',
    "metric.json": edits(
        {"models/m.yml": "metrics: [{name: more, label: m, type: simple, type_params: {measure: placed}}]"}
    ),
    "changed.json": edits({semantic.PATH: semantic.FILES[semantic.PATH].replace("expr: amount", "expr: amount * 2")}),
    "new.sql": "select who, count(*) as n from {{ ref('contacts') }} group by 1",
    "metabase.json": json.dumps(transform("Mails", "select id, email as who from raw.customers", "mails", id=1)),
    "cdm/taxonomy.json": json.dumps(
        {
            "_name": "crm",
            "Person": {
                "natural_key": "email",
                "tables": [{"table": "customers", "source_pipeline": "raw", "role": "primary"}],
            },
        }
    ),
    "cdm/raw.dbml": "Table customers {\n  id int [pk]\n  email varchar\n  country varchar\n}\n",
    "cdm/CDM.dbml": "Table dim_person [note: 'table_type:dimension; surrogate_key:person_sk; scd_type:1'] {\n  person_sk bigint [pk]\n  email varchar\n}\n",
    "ossie.json": edits(formats.LAYERS["ossie"]),
    "slayer.json": edits({path: text for path, text in formats.LAYERS["slayer"].items() if "/models/" in path}),
    "cube.json": edits(formats.LAYERS["cube"]),
}

# Each line is an exit code and a command, so that no command passes by failing before it reads anything.
BEFORE_A_CHANGE = """
0 worker status
0 completion bash
0 parse
0 debug
0 deps
0 ls
0 list
0 seed
1 build
1 retry
1 run -s failing
1 test -s contacts
1 snapshot
1 run-operation op
0 compile -s contacts
0 docs generate -s contacts
0 source freshness
0 source snapshot-freshness
0 clone --state target -s nothing
2 show -s failing
1 show --inline "delete from raw.customers"
1 build --target prod
2 build --target nowhere
0 doctor
0 plugins
0 explore map
0 explore profile contacts shop.customers dbt_dev_dbt_test__audit.unique_contacts_who
0 explore relationships --verify
0 explore diagram
0 explore query "select country, count(who) from contacts group by 1"
1 explore query "select who from contacts"
2 explore query "select id from contacts where cast(who as int) > 0"
0 explore semantic list
1 explore semantic query sold --group-by customer__contact
1 maintain verify
0 maintain snapshot
0 transform references contacts.who --usage
0 transform lineage contacts.who
0 transform dependencies failing
0 transform plan x --edits-file given/cast.json
0 transform plan x --edits-file given/pivot.json
1 transform plan x --edits-file given/seed.json
1 transform plan x --edits-file given/profiles.json
1 transform plan x --edits-file given/unparsed.json
1 transform plan x --edits-file given/package.json
2 transform plan x --edits-file given/broken.json
0 transform plan x --scaffold raw.leads
0 transform rename column contacts.country land
0 transform remove model failing
0 transform place handle --targets contacts --expr "upper(who)"
0 transform new counts --sql given/new.sql --layer marts
0 transform macro unpivot_json_object
0 transform test --scaffold contacts
0 transform test --mutate contacts
0 transform import metabase given/metabase.json
0 transform import cdm given/cdm
0 semantic define x --edits-file given/metric.json
0 semantic update x --edits-file given/changed.json
0 semantic plan x --edits-file given/changed.json
0 semantic ossie define x --edits-file given/ossie.json
1 semantic ossie update x --edits-file given/ossie.json
1 semantic ossie plan x --edits-file given/profiles.json
0 semantic slayer define x --edits-file given/slayer.json
1 semantic slayer update x --edits-file given/slayer.json
1 semantic slayer plan x --edits-file given/profiles.json
0 semantic cube define x --edits-file given/cube.json
1 semantic cube update x --edits-file given/cube.json
1 semantic cube plan x --edits-file given/profiles.json
0 transform plan x --edits-file given/sound.json
0 transform show PLAN
0 transform plans
0 transform apply
0 transform undo
0 transform discard PLAN
0 transform deps
1 transform build -s failing
0 transform drop-table lands --yes
0 jobs list
0 jobs models daily
1 jobs run weekly
0 jobs export
0 jobs set-active true
0 runs list
0 runs show
2 runs cancel --model failing
0 setup
1 transform init again --connector duckdb
"""
AFTER_A_CHANGE = """
0 review
0 ci --base HEAD
0 diff contacts --sample 10
2 diff failing
2 diff contacts --against lake
0 maintain check
0 maintain schema
0 maintain volume
0 maintain grain
0 maintain semantic
0 maintain reconcile
0 maintain orphans
0 clean
"""
ON_POSTGRES = """
debug
doctor
build --confirm
maintain verify --verify --confirm
explore map --confirm
explore query "select cast(status as int) from stg_orders" --confirm
explore query "select status from stg_orders" --confirm
transform plan x --edits-file given/profiles.json
runs show
"""
ELSEWHERE = {
    "mcp": "has a test of its own below",
    "worker stop": "reads no project, and would stop the workers of whoever runs the tests",
    "demo": "makes a project of its own, and reads no other",
    "init": "is dbt's questionnaire, which reads no project",
    "docs serve": "serves the files of `docs generate`",
}


def steps(script):
    return [(int(line[0]), line[2:]) for line in script.strip().splitlines()]


def planted_in(text):
    return [word for word in (PASSWORD, PERSON) if word.encode() in text.lower()]


@cache
def planted_in_file(path, changed_at):
    return planted_in(path.read_bytes())


def leaks(project, said):
    """The places that hold what was planted, other than where it was planted."""
    tops = [top for top in project.root.iterdir() if not re.match(r"\.git$|given|profiles.yml|\w+.duckdb", top.name)]
    files = [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
    found = {str(path.relative_to(project.root)): planted_in_file(path, path.stat().st_mtime_ns) for path in files}
    return [(name, word) for name, words in (found | {"output": planted_in(said.encode())}).items() for word in words]


@pytest.fixture
def project(shop):
    rows = f"update raw.customers set email = '{PERSON}@example.com'; create table raw.leads as from raw.customers"
    return shop(FILES | {f"given/{name}": text for name, text in GIVEN.items()}, sql=RAW + rows)


def test_every_command_is_covered():
    lines = [line for _, line in steps(BEFORE_A_CHANGE) + steps(AFTER_A_CHANGE)]
    known = {*BUILT_IN, *dbt_args.READ_ONLY, *dbt_args.WRITING} - set(ELSEWHERE)
    uncovered = [name for name in known if not any(f"{line} ".startswith(f"{name} ") for line in lines)]
    assert sorted(uncovered) == [], "add a line for each to this file"


def test_the_search_finds_what_is_planted(project):
    project.write({".dex/runs/x.json": PASSWORD})
    assert leaks(project, PERSON.upper()) == [(".dex/runs/x.json", PASSWORD), ("output", PERSON)]


@pytest.mark.stress
def test_no_command_prints_or_stores_what_is_planted(project, cli):
    def run(script):
        for expected, line in steps(script):
            plans = project.dex.plans().data["plans"] if "PLAN" in line else [{"plan_id": ""}]
            words = shlex.split(line.replace("PLAN", plans[0]["plan_id"]))
            code, said = cli(project, *words, "--report-dir", "target/reports")
            assert (code, leaks(project, said)) == (expected, []), f"{line}\n{said}"

    git(project.root, "init"), git(project.root, "add", "."), git(project.root, "commit", "-m", "start")
    run(BEFORE_A_CHANGE)
    project.sql("update raw.customers set country = null, email = upper(email)")
    changed = FILES["models/contacts.sql"].replace("split_part(email, '@', 1)", "email[:13]") + " where id > 1"
    project.write({"models/contacts.sql": changed})
    run(AFTER_A_CHANGE)


@pytest.mark.stress
def test_an_agent_is_told_nothing_that_is_planted(project):
    calls = [
        ("transform_build", {"select": ["contacts"]}),
        ("transform_build", {"select": ["failing"]}),
        ("runs_show", {}),
        ("explore_profile", {"objects": ["contacts"]}),
        ("explore_query", {"sql": "select who from contacts"}),
        ("transform_plan", {"intent": "x", "edits": [{"path": "profiles.yml", "old": "qa.duckdb", "new": "x.duckdb"}]}),
        ("transform_plan", {"intent": "x", "edits": [{"path": "profiles.yml", "old": "secret: hunter3", "new": ""}]}),
        ("transform_plan", {"intent": "x", **json.loads(GIVEN["cast.json"])}),
    ]

    async def work(client):
        return [(await client.call_tool(*call)).content[0].text for call in calls]

    answers = in_process(project, work)
    assert "Could not convert" in answers[1] and "personal_data" in answers[4]
    assert leaks(project, "".join(answers)) == []


@pytest.mark.parametrize("login", [{}, {"user": "nobody_here"}], ids=["connected", "turned away"])
def test_postgres_never_shows_the_password(postgres, cli, login):
    failing = "{{ config(materialized='table') }} select cast(status as int) as n from {{ ref('stg_orders') }}"
    project = postgres.project({"models/failing.sql": failing}, password=PASSWORD, **login)
    project.write({"given/profiles.json": edits({"profiles.yml": project.read("profiles.yml") + "\n"})})
    postgres.sql(f"update {postgres.raw}.orders set status = '{PASSWORD}'")
    everything = ""
    for line in ON_POSTGRES.strip().splitlines():
        everything += cli(project, *shlex.split(line), "--report-dir", "target/reports")[1]
        assert leaks(project, everything) == [], line
    assert ("nobody_here" if login else "invalid input syntax") in everything


@pytest.mark.parametrize("command", ["run", "doctor"])
def test_a_password_that_yaml_takes_for_a_number_is_not_quoted(postgres, cli, command):
    project = postgres.project(password=987654321)
    project.write({"profiles.yml": re.sub(r"""['"](987654321)['"]""", r"\1", project.read("profiles.yml"))})
    code, output = cli(project, command)
    assert code and "the value of `password` is not of type 'string'" in output and "987654321" not in output
    files = [file for file in project.root.rglob("*") if file.is_file()]
    assert [file.name for file in files if b"987654321" in file.read_bytes()] == ["profiles.yml"]
