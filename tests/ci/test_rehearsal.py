"""Production's next run, the steps that deploy a branch, and history replayed."""

import json
import os
import subprocess

import pytest

from tests.support.branches import branch, start
from tests.support.common import codes, only, plain_dbt

on_duckdb = pytest.mark.parametrize("engine", ["duckdb"], indirect=True)
EVENTS = "{{ ref('events') }}"
NEWER = "{%% if is_incremental() %%} where %s (select max(%s) %s from {{ this }}) {%% endif %%}"
FILES = {
    "models/facts.sql": "{{ config(materialized='incremental', unique_key='id', on_schema_change='sync_all_columns') }}"
    f" select id, kind, cents * 1 as amount, made_at, updated_at from {EVENTS} {NEWER % ('updated_at >', 'updated_at', '')}",
    "models/days.sql": "{{ config(materialized='incremental', unique_key='on_day') }}"
    " select cast(made_at as date) as on_day, count(*) as n, sum(amount) as amount from {{ ref('facts') }}"
    f" {NEWER % ('made_at >=', 'on_day', '- interval ' + repr('1 day'))} group by 1",
    "models/total.sql": "{{ config(materialized='table') }} select sum(n) as n, sum(amount) as amount from {{ ref('days') }}",
    "models/kinds.sql": "select distinct kind from {{ ref('facts') }}",
    "snapshots/kept.sql": "{% snapshot kept %}{{ config(unique_key='id', strategy='check', check_cols='all') }}"
    f" select id, kind from {EVENTS} {{% endsnapshot %}}",
}


def with_events(engine, files):
    source = f"sources: [{{name: app, schema: {engine.raw}, tables: [{{name: events}}]}}]"
    project = engine.project(
        {"models/events.sql": "select * from {{ source('app', 'events') }}", "models/app.yml": source, **files}
    )
    moment = "timestamp '2026-03-01' + n * interval '8 hours'"
    rows = f"select n as id, 'k' || n % 2 as kind, 10 as cents, {moment} as made_at, {moment} as updated_at"
    engine.sql(f"create table {engine.raw}.events as {rows} from generate_series(0, 14) as t (n)", "select 1")
    return project


def deployed(engine):
    project = with_events(engine, FILES)
    assert plain_dbt(project, "build", "--target", "prod", "--select", "events+")[0].success
    return start(project)


def edited(project, old, new, *paths):
    return branch(project, {path: FILES[path].replace(old, new) for path in paths})


def commands(report):
    return [step["command"] for step in report.data["deploy"]]


@on_duckdb
def test_a_filter_that_cuts_a_group_fails_with_productions_figures(engine):
    project = edited(deployed(engine), "'1 day'", "'12 hours'", "models/days.sql")
    assert only(project.dex.review("main"), "rehearsal_needed").data["may_follow"] == ["incremental_diverges"]
    report = project.dex.ci("main")
    assert report.exit_code == 1 and "from 15 to 13" in only(report, "incremental_diverges").message
    assert report.data["value_diff"]["model.sandbox.total"]["sizes"]["n"]["sum"] == (15, 13) and not commands(report)
    assert all(
        f.message.endswith("With a full refresh it does not.") for f in report.findings if f.code == "values_changed"
    )

    quiet = edited(project, "'1 day'", "'2 days'", "models/days.sql").dex.ci("main")
    assert quiet.ok and not codes(quiet, "warning") and not commands(quiet) and "rehearsal_needed" not in codes(quiet)
    assert quiet.data["rehearsed"] == {"model.sandbox.days": ["production", "again", "slices", "late", "updated"]}


@on_duckdb
def test_a_new_formula_needs_a_refresh_of_what_keeps_the_old_one(engine):
    project = edited(deployed(engine), "cents * 1", "cents * 2", "models/facts.sql")
    engine.sql(f"delete from {engine.raw}.events where id = 0", "select 1")
    report = project.dex.ci("main")
    assert report.ok and codes(report).count("backfill_needed") == 2 and codes(report).count("history_lost") == 1
    assert commands(report)[0].startswith("create table") and commands(report)[1:] == [
        "dbt run --full-refresh --select facts days",
        "dbt build --select facts+",
    ]
    assert all(step["rehearsed"] for step in report.data["deploy"][1:]) and report.data["verdict"] == "changes"
    assert not report.data["value_diff"]["model.sandbox.total"]["columns"]
    assert report.data["full_refresh"]["value_diff"]["model.sandbox.total"]["sizes"]["amount"]["sum"] == (140, 280)


@on_duckdb
def test_a_new_column_of_a_model_with_no_key_needs_a_backfill(engine):
    log = FILES["models/facts.sql"].replace("unique_key='id'", "incremental_strategy='append'")
    project = with_events(engine, {"models/log.sql": log})
    assert plain_dbt(project, "build", "--target", "prod", "--select", "events+")[0].success
    report = branch(start(project), {"models/log.sql": log.replace("id, kind", "id, 1 as extra, kind")}).dex.ci("main")
    assert only(report, "backfill_needed").data["rows"] == 15


def test_steps_that_cure_an_error_need_confirming_and_run_as_a_script(postgres, cli, tmp_path):
    project = deployed(postgres)
    renamed = {path: text.replace("id, kind", "id, kind as sort") for path, text in FILES.items()}
    branch(
        project,
        renamed | {"models/kinds.sql": FILES["models/kinds.sql"].replace("kind", "sort"), "models/total.sql": None},
    )
    code, said = cli(project, "ci", "--base", "main", "--json", "--report-dir", tmp_path)
    cured = {each["code"] for each in said["findings"] if each["data"].get("cured")}
    # The view `kinds` keeps dbt from dropping the old column.
    assert code == 3 and cured == {"next_run_fails", "snapshot_rewritten"}, said["findings"]
    assert [step["kind"] for step in said["data"]["deploy"]] == ["alter", "alter", "build", "drop"]
    assert 'rename column "kind" to "sort"' in (tmp_path / "report.md").read_text()

    (tmp_path / "dbt").write_text('#!/bin/sh\necho "dbt $*"')
    (tmp_path / "dbt").chmod(0o755)
    environment = {"RUN_SQL": "cat", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    script = ["sh", tmp_path / "deploy-steps.sh", "--target", "prod"]
    *statements, last = subprocess.run(
        script, env=environment, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    postgres.sql(*statements)
    assert plain_dbt(project, *last.split()[1:])[0].success and "total" in postgres.tables(postgres.prod)
    assert postgres.sql(f"select count(*), count(sort) from {postgres.prod}.kept") == [(15, 15)]


@on_duckdb
def test_a_snapshot_is_migrated_and_keeps_its_history(engine):
    project = deployed(engine)
    for old, new, kinds in [
        ("id, kind", "id, kind, cents", ["alter", "update", "build"]),
        ("'all'", "'all', alias='history', hard_deletes='new_record'", ["copy", "alter", "update", "build"]),
    ]:
        report = edited(project, old, new, "snapshots/kept.sql").dex.ci("main", confirm=True)
        assert report.exit_code == 0 and [step["kind"] for step in report.data["deploy"]] == kinds, report.findings
    report = edited(project, "select id,", "select id + 100 as id,", "snapshots/kept.sql").dex.ci("main", confirm=True)
    assert codes(report, "error") == ["snapshot_rewritten"] and not commands(report)


@on_duckdb
def test_a_refresh_must_not_rewrite_the_snapshot_below_it(engine):
    snapshot = FILES["snapshots/kept.sql"].replace("kind", "amount").replace("events", "facts")
    project = with_events(engine, {"models/facts.sql": FILES["models/facts.sql"], "snapshots/kept.sql": snapshot})
    assert plain_dbt(project, "build", "--target", "prod", "--select", "events+")[0].success
    report = edited(start(project), "cents * 1", "cents * 2", "models/facts.sql").dex.ci("main")
    assert report.exit_code == 3 and only(report, "snapshot_rewritten").data["cured"]
    assert [step["kind"] for step in report.data["deploy"]] == ["full_refresh", "update", "build"]


def test_one_branch_with_many_ways_to_lose_rows(postgres):
    facts = FILES["models/facts.sql"]
    key = (
        "alter table {{ this }} drop constraint if exists pk; alter table {{ this }} add constraint pk primary key (id)"
    )
    stamped = FILES["snapshots/kept.sql"].replace(
        "strategy='check', check_cols='all'", "strategy='timestamp', updated_at='updated_at'"
    )
    files = {f"models/{name}.sql": facts for name in ("moved", "rebuilt", "purged", "ranked")} | {
        "models/keyed.sql": facts.replace("config(", f'config(post_hook="{key}", '),
        "models/inlined.sql": f"{{{{ config(materialized='ephemeral') }}}} select id, cents * 1 as n, updated_at from {EVENTS}",
        "snapshots/stamped.sql": stamped.replace("kept", "stamped")
        .replace("id, kind", "*")
        .replace("events", "inlined"),
        "snapshots/kept.sql": FILES["snapshots/kept.sql"],
        "snapshots/all.sql": FILES["snapshots/kept.sql"].replace("kept", "everything"),
    }
    project = with_events(postgres, files)
    assert plain_dbt(project, "build", "--target", "prod", "--select", "events+")[0].success
    postgres.sql(f"delete from {postgres.raw}.events where id = 0")
    edits = {
        "models/moved.sql": ("config(", "config(alias='elsewhere', "),
        "models/rebuilt.sql": ("'incremental'", "'table'"),
        "models/purged.sql": ("config(", "config(post_hook='delete from {{ this }} where id = 0', "),
        "models/ranked.sql": ("select id,", "select id, row_number() over (order by id) as nth,"),
        "models/keyed.sql": ("cents * 1", "cents"),
        "models/inlined.sql": ("* 1", "* 2"),
        "snapshots/kept.sql": ("snapshot kept", "snapshot renamed"),
        "snapshots/all.sql": ("'all'", "'all', hard_deletes='invalidate'"),
    }
    report = branch(start(project), {path: files[path].replace(*edit) for path, edit in edits.items()}).dex.ci("main")
    over_time = (
        "history_lost",
        "incremental_diverges",
        "backfill_needed",
        "snapshot_rewritten",
        "next_run_fails",
        "unchecked",
    )
    assert {
        (f.node.split(".")[2] if f.node else f.message, f.code) for f in report.findings if f.code in over_time
    } == {
        *((name, "history_lost") for name in ("moved", "rebuilt", "purged", "ranked")),
        ("ranked", "incremental_diverges"),
        ("ranked", "backfill_needed"),
        ("stamped", "backfill_needed"),
        ("renamed", "snapshot_rewritten"),
    }
    steps = " ".join(commands(report))
    assert "--full-refresh --select ranked " in steps and "dbt_dex_ci" not in steps and "drop" not in steps


@on_duckdb
def test_history_is_replayed_on_demand_and_for_a_new_model(engine, cli):
    select = f"select id, cents, made_at, updated_at from {EVENTS}"
    models = {
        "sound": ("unique_key='id'", f"{select} {NEWER % ('updated_at >', 'updated_at', '')}", []),
        "keyless": ("", f"{select} {NEWER % ('updated_at >', 'updated_at', '')}", ["updated"]),
        "hasty": ("unique_key='id'", f"{select} {NEWER % ('made_at >', 'made_at', '')}", ["late", "updated"]),
        "running": (
            "unique_key='id'",
            f"select id, updated_at, sum(cents) over (order by id) as so_far from {EVENTS} {NEWER % ('updated_at >', 'updated_at', '')}",
            ["slices"],
        ),
    }
    files = {
        f"models/{name}.sql": f"{{{{ config(materialized='incremental', {key}) }}}} {sql}"
        for name, (key, sql, _) in models.items()
    }
    project = start(with_events(engine, {}))
    report = branch(project, {"models/hasty.sql": files["models/hasty.sql"]}).dex.ci("main")
    assert report.ok and codes(report, "warning") == ["incremental_diverges"] * 2
    project.write(files)
    for name, (*_, scenes) in models.items():
        code, said = cli(project, "transform", "test", "--incremental", name, "--json")
        assert (code, [each["data"]["scene"] for each in said["findings"]]) == (bool(scenes), scenes), json.dumps(said)
    assert "built anew on every run" in cli(project, "transform", "test", "--incremental", "events")[1]
    assert not engine.sql("select 1 from information_schema.schemata where schema_name like 'dbt_dex_ci%'")


def test_verify_names_the_periods_in_which_a_table_is_unlike_its_refresh(engine, cli):
    project = deployed(engine)
    engine.sql(f"update {engine.raw}.events set cents = 5, updated_at = '2027-01-01' where id = 14", "select 1")
    code, said = cli(project, "maintain", "verify", "--incremental", "--confirm")
    assert code == 0 and "Left out: 1 row" in said and "2 the same" in said
    engine.sql(f"update {engine.raw}.events set cents = 5 where id in (1, 4, 10)", "select 1")
    code, said = cli(project, "maintain", "verify", "facts", "--incremental", "--confirm")
    assert code == 1 and "in 3 rows" in said and "of 2026-03-01 to 2026-03-02, 2026-03-04." in said, said
