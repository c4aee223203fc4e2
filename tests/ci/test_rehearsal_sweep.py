"""Seeded edits to every kind of stored table, held to what plain dbt then does to production."""

import json
import os
import random
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from dbt_dex.ci.rehearsal.next_run import NextRun
from tests.support.branches import branch, start
from tests.support.common import plain_dbt

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
SELECT = "select id, kind, cents * 2 as gross, made_at, updated_at from {{ ref('events') }} where id > 0"
NEWER = "{%% if is_incremental() %%} and %s > (select max(%s) from {{ this }}) {%% endif %%}"
STORED = {
    "merged": ("incremental_strategy='merge', unique_key='id'", SELECT + NEWER % ("updated_at", "updated_at")),
    "replaced": (
        "incremental_strategy='delete+insert', unique_key='on_day'",
        "select cast(made_at as date) as on_day, kind, sum(cents * 2) as gross from {{ ref('events') }} where id > 0"
        "{% if is_incremental() %} and made_at >= (select max(on_day) - interval '1 day' from {{ this }}) {% endif %}"
        " group by 1, 2",
    ),
    "appended": (
        "incremental_strategy='append'",
        SELECT.replace("cents * 2", "id * 2").replace(", updated_at", "") + NEWER % ("made_at", "made_at"),
    ),
    "batched": (
        "incremental_strategy='microbatch', event_time='made_at', batch_size='day',"
        f" begin='{TODAY - timedelta(days=2):%F}', unique_key='id' if target.type == 'postgres' else none",
        "with e as (select * from {{ ref('events') }}) " + SELECT.replace("{{ ref('events') }}", "e"),
    ),
    "kept": ("unique_key='id', strategy='check', check_cols='all'", SELECT),
}
EDITS = [
    ("* 2", "* 3"),
    ("* 2", "* (1 + 1)"),
    (" as gross", " as total"),
    (" as gross", " as gross, 1 as extra"),
    (" as gross", " || 'x' as gross"),
    ("id > 0", "id > 2"),
    ("> (select", ">= (select"),
    ("'1 day'", "'10 hours'"),
    ("unique_key='id'", "unique_key='kind'"),
    ("unique_key='on_day'", "unique_key='kind'"),
    ("check_cols='all'", "check_cols='all', hard_deletes='new_record'"),
]


def file_of(name, policy, edit=("", "")):
    config, sql = STORED[name]
    if name == "kept":
        return (
            "snapshots/kept.sql",
            f"{{% snapshot kept %}}{{{{ config({config}) }}}} {sql} {{% endsnapshot %}}".replace(*edit),
        )
    text = f"{{{{ config(materialized='incremental', on_schema_change='{policy}', {config}) }}}} {sql}"
    return f"models/{name}.sql", text.replace(*edit)


def event(number, hours):
    moment = TODAY - timedelta(days=2) + timedelta(hours=hours)
    return f"({number}, '{'ab'[number % 2]}', {number * 10}, '{moment}', '{moment}')"


@pytest.mark.parametrize("seed", range(int(os.environ.get("DBT_DEX_SEEDS", "1"))))
@pytest.mark.stress
def test_the_rehearsal_leaves_the_table_that_plain_dbt_does(engine, seed, monkeypatch):
    rng = random.Random(f"{engine.name} {seed}")
    policy = {name: rng.choice(["ignore", "append_new_columns", "sync_all_columns", "fail"]) for name in STORED}
    events = f"{{{{ config(event_time='made_at') }}}} select * from {engine.raw}.events"
    project = engine.project({"models/events.sql": events, **dict(file_of(name, policy[name]) for name in STORED)})
    first = ", ".join(event(number, number * 5) for number in range(1, 9))
    columns = "id int, kind varchar, cents int, made_at timestamp, updated_at timestamp"
    engine.sql(
        f"create table {engine.raw}.events ({columns})", f"insert into {engine.raw}.events values {first}", "select 1"
    )
    assert plain_dbt(project, "build", "--target", "prod", "--select", "events+")[0].success
    if rng.random() < 0.7:
        update = f"update {engine.raw}.events set cents = 1, updated_at = '{TODAY}' where id = 7"
        engine.sql(update, f"insert into {engine.raw}.events values {event(9, 46)}", "select 1")
    edits = {name: rng.choice([e for e in EDITS if e[0] in file_of(name, "")[1]]) for name in STORED}
    branch(start(project), dict(file_of(name, policy[name], edits[name]) for name in STORED))

    def rows(table, query=None):
        named = (query or engine.sql)(
            "select column_name from information_schema.columns"
            " where table_schema = '{}' and table_name = '{}' order by 1".format(*table.split("."))
        )
        listed = ", ".join(name for (name,) in named if not name.startswith("dbt_"))
        return listed, sorted(map(str, (query or engine.sql)(f"select {listed} from {table}"))) if listed else None

    predicted, run = {}, NextRun.run

    def peeking(self):
        outcome = run(self)
        for node in self.stored:
            place = outcome.world.place(node)
            predicted[node.name] = rows(
                f"{place.schema}.{place.name}", self.stage.reading(outcome.world.table(node)).scan
            )
        return outcome

    monkeypatch.setattr(NextRun, "run", peeking)
    report = project.dex.ci("main")
    assert not report.errors and "rehearsal" not in report.data["unchecked"], report.findings
    saved = f"{engine.prod}_saved"
    engine.sql(
        f"create schema {saved}",
        *(f"create table {saved}.{n} as select * from {engine.prod}.{n}" for n in STORED),
        "select 1",
    )
    results = plain_dbt(project, "build", "--target", "prod", "--select", "events+")[0].result.results
    failed = {result.node.name for result in results if result.status != "success"}
    plain_dbt(project, "build", "--select", "events+")
    for name in predicted:
        found = [f for f in report.findings if f.node and f.node.endswith(f".{name}") and "scene" not in f.data]
        codes, told = {f.code for f in found}, (name, policy[name], edits[name], found)
        assert predicted[name] == rows(f"{engine.prod}.{name}"), told
        assert (name in failed) == any(f.message.count("next run fails") for f in found), told
        if name != "kept" and name not in failed:
            wanted = rows(f"{engine.dev}.{name}")
            is_right = set(wanted[0].split(", ")) <= set(predicted[name][0].split(", ")) and wanted[1] == sorted(
                map(str, engine.sql(f"select {wanted[0]} from {engine.prod}.{name}"))
            )
            assert is_right == codes.isdisjoint({"incremental_diverges", "backfill_needed"}), told
    for name in (name for name in STORED.keys() - predicted if edits[name][1] != "* (1 + 1)"):
        # What fails even in a full build is not rehearsed.
        assert name in failed and f"model.sandbox.{name}" in {
            f.node for f in report.findings if f.code == "node_failed"
        }, (edits[name], report.findings)

    for name in STORED:
        engine.sql(
            f"drop table {engine.prod}.{name}",
            f"create table {engine.prod}.{name} as select * from {saved}.{name}",
            "select 1",
        )
    for step in report.data["deploy"]:
        if step["language"] == "sql":
            engine.sql(step["command"], "select 1")
        else:
            plain_dbt(project, *shlex.split(step["command"])[1:], "--target", "prod")
    for name in {key.split(".")[2] for step in report.data["deploy"] for key in step["nodes"]} & STORED.keys():
        if not any(f.severity == "error" and f.node.endswith(f".{name}") for f in report.findings if f.node):
            got, wanted = rows(f"{engine.prod}.{name}"), rows(f"{engine.dev}.{name}")
            same = got == wanted if name != "kept" else len(got[1]) <= 10
            assert same, (name, policy[name], edits[name], json.dumps(report.data["deploy"]))
