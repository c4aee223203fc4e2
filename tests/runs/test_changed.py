"""`build --changed`, and reading from production what dev lacks."""

import json
import os
import random
import re

import pytest

from dbt_dex import Dex
from tests.support.branches import branch, classes, commit, ran, start
from tests.support.common import codes, git, only, plain_dbt

TABLE, ORDERS = "{{ config(materialized='table') }} ", "{{ ref('stg_orders') }}"
MODELS = {
    "priced": f"{TABLE}select order_id, customer_id, cents * 2 as gross, cents + 1 as net, status from {ORDERS}",
    "inlined": "{{ config(materialized='ephemeral') }} select order_id, gross + 1 as more from {{ ref('priced') }}",
    "biggest": f"{TABLE}select max(more) + 1 as most from {{{{ ref('inlined') }}}}",
    "copied": "select * from {{ ref('priced') }}",
    "counted": f"{TABLE}select status, count(*) + 1 as n from {{{{ ref('copied') }}}} where net > 1 group by 1",
    "ranked": f"{TABLE}select order_id, rank() over (order by gross * 2) + 1 as place from {{{{ ref('priced') }}}}",
    "logged": "{{ config(materialized='incremental') }} select order_id, net + 1 as net from {{ ref('priced') }}"
    " {% if is_incremental() %}where false{% endif %}",
    "joined": f"{TABLE}select r.total, l.net + 1 as net, k.rate from {{{{ ref('revenue') }}}} as r"
    " join {{ ref('logged') }} as l on l.order_id = r.customer_id cross join {{ ref('rates') }} as k",
}
FILES = {f"models/{name}.sql": sql for name, sql in MODELS.items()} | {
    "seeds/rates.csv": "rate\n1\n",
    "models/t.yml": "models: [{name: priced, columns: [{name: order_id, data_tests: [unique]}]}]",
}


def deployed(engine, files=FILES):
    project = engine.project(files)
    profiles = json.loads(project.read("profiles.yml"))
    profiles["sandbox"]["outputs"]["full"] = profiles["sandbox"]["outputs"]["dev"] | {"schema": f"{engine.dev}_full"}
    project.write({"profiles.yml": json.dumps(profiles)})
    assert plain_dbt(project, "build", "--target", "prod")[0].success
    return start(project)


def changed(project, *flags):
    report = project.dex.dbt("build", "--changed", "--quiet", *flags)
    assert report.ok, (report.findings, report.errors)
    return report


def planned(report):
    return {each["node"].split(".")[2] for each in report.data["plan"]}


def reused(report, place):
    return {each["node"].split(".")[2] for each in report.data["reused"] if each["from"] == place}


def edit(project, name, old, new):
    project.write({f"models/{name}.sql": project.read(f"models/{name}.sql").replace(old, new, 1)})


def test_only_what_a_change_needs_is_built_and_then_not_again(engine, cli):
    project = deployed(engine)
    assert "Nothing needs building" in cli(project, "build", "--changed")[1]
    edit(project, "stg_orders", "cents\n", "cents, 1 as unread\n")
    assert planned(changed(project)) == {"stg_orders"} == engine.tables(engine.dev)

    edit(project, "priced", "cents * 2", "cents + cents")
    listed = changed(project, "--dry-run", "--verify")
    assert planned(listed) == {"priced"} and reused(listed, "dev") == {"stg_orders"} == engine.tables(engine.dev)
    assert any("was shown to give the same rows" in each["reason"] for each in listed.data["reused"])
    assert ("cost" in listed.data) == (engine.name == "postgres")

    edit(project, "priced", "cents + 1", "cents + 2")
    report = changed(project)
    assert planned(report) == ran(report) == {"priced", "copied", "counted", "logged", "joined"}
    assert reused(report, "production") == {"biggest", "ranked", "revenue", "rates"} and ran(report, "test")
    assert engine.prod not in project.read("target/manifest.json").partition('"compiled_code"')[0]
    assert (
        planned(
            changed(commit(branch(project, {}))),
        )
        == set()
    )

    engine.sql(f"update {engine.raw}.orders set cents = 7 where id = 1")
    assert planned(changed(project)) == planned(report) | {"stg_orders"}
    engine.sql(f"delete from {engine.dev}.logged")
    assert planned(changed(project)) == {"logged", "joined"}
    assert "does not go with" in project.dex.dbt("build", "--changed", "-s", "priced").errors[0]
    assert codes(project.dex.dbt("build", "--changed", "--target", "prod")) == ["production_target"]


def mutated(rng, project):
    name = rng.choice([*MODELS, "stg_orders", "revenue"])
    path, serial = f"models/{name}.sql", rng.randrange(10**6)
    config, sql = re.fullmatch(r"(?s)(\{\{ config.*?\}\})?(.*)", project.read(path)).groups("")
    edits = [
        f"{sql}\n-- {serial}",
        re.sub(r"\sfrom\b", f", {serial} as c{serial} from", sql, count=1),
        f"select * from ({sql}\n) as w{serial}",
        f"select * from ({sql}\n) as w{serial} where 1 = {rng.randrange(2)}",
        sql.replace("+ 1", "+ 3", 1),
        sql.replace("* 2", "* -2", 1),
        sql.replace("+ 1", "+ 1.0", 1),
    ]
    return {"seeds/rates.csv": f"rate\n{serial}\n"} if rng.random() < 0.1 else {path: config + rng.choice(edits)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("DBT_DEX_SEEDS", "1"))))
@pytest.mark.stress
def test_each_model_equals_a_plain_full_build_wherever_it_is_held(engine, seed):
    """Dev keeps what the earlier edits and branches left."""
    project, rng = deployed(engine), random.Random(f"{engine.name} {seed}")
    for _ in range(5):
        if rng.random() < 0.4:
            git(project.root, "restore", ".")
        for _ in range(rng.randint(1, 2)):
            project.write(mutated(rng, project))
        assert plain_dbt(project, "build", "--target", "full", "--full-refresh", "--exclude-resource-type", "test")[
            0
        ].success
        report = changed(project, "--no-verify" if rng.random() < 0.2 else "--quiet")
        for name in engine.tables(f"{engine.dev}_full"):
            schema = engine.dev if name in planned(report) | reused(report, "dev") else engine.prod
            ours, full = (
                sorted(map(str, engine.sql(f"select * from {at}.{name}"))) for at in (schema, f"{engine.dev}_full")
            )
            assert ours == full, (name, git(project.root, "diff"), report.data["reused"])


_INLINING = pytest.mark.not_on_dbt_2("the preview's SQL for an ephemeral parent needs Postgres 16")


@pytest.mark.parametrize("engine", ["duckdb", pytest.param("postgres", marks=_INLINING)], indirect=True)
def test_a_missing_parent_is_read_from_production_and_never_written(engine):
    writer = "{% if execute %}{% do run_query('delete from ' ~ ref('priced')) %}{% endif %} select 1 as a -- {{ ref('priced') }}"
    project = deployed(engine)
    assert codes(project.dex.dbt("build", "-s", "ranked", "--no-defer", "--quiet"), "error") == ["node_failed"]
    report = project.dex.dbt("build", "-s", "biggest", "--quiet")
    assert report.ok and report.warnings == ["Not in dev, and so read from production, by the target `prod`: `priced`."]
    assert engine.sql(f"select * from {engine.dev}.biggest") == [(2002,)]
    project.write({"models/writer.sql": writer})
    assert "protected_schema" in codes(project.dex.dbt("build", "-s", "writer", "--quiet"))
    assert engine.sql(f"select count(*) from {engine.prod}.priced") == [(3,)]


def test_a_review_reads_production_and_not_a_stale_dev_table(engine, cli):
    project = deployed(engine)
    engine.sql(f"create schema {engine.dev}", f"create table {engine.dev}.priced as select * from {engine.prod}.priced")
    engine.sql(f"update {engine.prod}.priced set net = 5000 where order_id = 1")
    edit(project, "logged", "net + 1", "least(net + 1, 2000)")
    data = cli(project, "review", "--verify", "--json")[1]["data"]
    assert data["verdict"] == "changes" and "model.sandbox.priced" in data["inputs"]["production"]
    assert "Inputs: 3 from production, by the target `prod`." in cli(project, "review", "--verify")[1]
    assert list(cli(project, "review", "--verify", "-s", "logged", "--json")[1]["data"]["unknown"]) == [
        "model.sandbox.joined"
    ]
    assert cli(project, "diff", "logged", "--json")[1]["data"]["columns"] == {"net": 1}
    assert not cli(project, "diff", "logged", "--no-defer", "--json")[1]["data"]["columns"]
    assert project.dex.query("select max(net) from {{ ref('priced') }}").data["rows"] == [[5000]]

    # What the branch has committed is not in production, so it comes from code.
    git(project.root, "restore", ".")
    branch(project, {"models/priced.sql": MODELS["priced"].replace("cents + 1", "cents + 9")})
    edit(project, "logged", "net + 1", "least(net + 1, 2000)")
    data = cli(project, "review", "--verify", "--json")[1]["data"]
    assert not data["altered"] and data["inputs"]["code"] == ["model.sandbox.priced"]
    assert not codes(project.dex.verify(), "warning")
    assert (
        "Nothing is built" in only(Dex(project.root, defer=False, target="full").verify(), "relation_missing").message
    )


def test_each_side_of_each_model_is_computed_once(postgres, monkeypatch):
    from dbt.adapters.sql import SQLConnectionManager

    chain = {
        f"models/m{n}.sql": f"{TABLE}select a + {7000 + n} as a, b from {{{{ ref('m{n - 1}') }}}}" for n in range(1, 28)
    }
    project = deployed(postgres, chain | {"models/m0.sql": f"{TABLE}select cents as a, status as b from {ORDERS}"})
    branch(project, {"models/m0.sql": project.read("models/m0.sql").replace("cents as", "cents + 1 as")})
    sent, send = [], SQLConnectionManager.add_query
    monkeypatch.setattr(
        SQLConnectionManager, "add_query", lambda self, sql, *a, **k: sent.append(sql) or send(self, sql, *a, **k)
    )
    report = project.dex.ci("main")
    assert classes(report) == {"m0": "data"} and report.data["compared"]["models"] == 28
    running = [sql for sql in sent if "7005" in sql and not re.search(r"limit 0\s*$|\bexplain\b", sql)]
    assert [sql.count("7005") for sql in running] == [1, 1] and not postgres.sql(
        "select 1 from pg_class where relname like 'dex_held%'"
    )
