"""A team's day on each cloud warehouse: production is built, and dev is empty."""

from datetime import UTC, datetime, timedelta

from tests.support.branches import branch, ran
from tests.support.common import codes, only
from tests.support.teams import CLOUD, FILES, checked, deployed, edited, measuring, on, told

EVENTS, FACTS = "models/events.sql", "models/facts.sql"


@on(*CLOUD)
def test_questions_about_the_project(engine):
    project = deployed(engine)
    dex = measuring(project)
    assert checked(dex.doctor()).ok
    assert "app.events.cents" in str(checked(dex.lineage("total.amount")).data).lower()
    assert "models/unioned.sql" in str(checked(dex.references("events.cents")).data)
    assert "app.events" in str(checked(dex.dependencies("facts")).data)
    assert checked(dex.rename("column", "events.kind", "sort")).data["proven"]
    engine.sql(f"create table {engine.raw}.visits as select 1 as id", "select 1")
    assert checked(dex.scaffold(f"{engine.raw}.visits")).ok and checked(dex.test(scaffold="days")).ok
    (profile,) = checked(dex.profile("facts")).data["tables"]
    assert (profile["rows"], profile["columns"][1]["values"]) == (15, {"k0": 8, "k1": 7})
    assert checked(dex.query("select count(*) as n from {{ ref('days') }}")).data["rows"] == [[5]]
    assert checked(dex.verify()).ok and checked(dex.map()).ok
    assert engine.tables(engine.dev) == set()


@on(*CLOUD)
def test_review_and_diff(engine):
    project = deployed(engine)
    dex = measuring(project)
    edited(project, "    cents,\n", "", EVENTS)
    assert {f.node for f in dex.review("main").findings if f.code == "unknown_column"} == {
        "model.sandbox.facts",
        "snapshot.sandbox.kept",
    }
    edited(project, "    cents,", "    cents + 0 as cents,", EVENTS)
    assert checked(dex.review("main")).data["verdict"] == "same"
    edited(project, "    cents,", "    cents + id as cents,", EVENTS)
    report = checked(dex.review("main"))
    assert report.data["verdict"] == "changes"
    assert [size["sum"] for size in report.data["value_diff"]["model.sandbox.total"]["sizes"].values()] == [(150, 255)]
    assert checked(dex.diff("starred", base="main", sample=2)).data["removed"] == 14
    branch(project, {EVENTS: FILES[EVENTS] + "\nwhere id > 2"})
    assert checked(dex.review("main")).data["row_attribution"]["model.sandbox.events"]["changes"][0]["delta"] == -3


@on(*CLOUD)
def test_build_changed_and_orphans(engine):
    project = edited(deployed(engine), "sum(n) as n", "sum(n) + 1 as n", "models/total.sql")
    report = checked(project.dex.build("--changed", "--quiet", "--confirm"))
    assert ran(report) == engine.tables(engine.dev) == {"total"}, told(report)
    assert engine.sql(f"select n from {engine.dev}.total") == [(16,)]
    engine.sql(f"create table {engine.dev}.left_over as select 1 as a", "select 1")
    assert "left_over" in str(checked(project.dex.orphans(drop=True, confirm=True)).data).lower()
    assert engine.tables(engine.dev) == {"total"}


@on(*CLOUD)
def test_ci_finds_the_rows_that_a_next_run_loses(engine):
    report = checked(edited(deployed(engine), "-24", "-12", "models/days.sql").dex.ci("main"))
    assert report.exit_code == 1 and "from 15 to 13" in only(report, "incremental_diverges").message
    assert not [
        name for (name,) in engine.sql("select schema_name from information_schema.schemata") if "_ci_" in name.lower()
    ]


@on(*CLOUD)
def test_ci_replays_a_new_model(engine):
    hasty = FILES[FACTS].replace("updated_at > (select max(updated_at)", "made_at > (select max(made_at)")
    project = branch(deployed(engine, {EVENTS: FILES[EVENTS]}), {FACTS: hasty})
    report = checked(project.dex.ci("main"))
    assert [f.data["scene"] for f in report.findings if f.code == "incremental_diverges"] == ["late", "updated"]


@on(*CLOUD)
def test_ci_rehearses_the_steps_of_a_rename(engine):
    files = {path: FILES[path] for path in (EVENTS, FACTS, "snapshots/kept.sql")}
    project = edited(deployed(engine, files), "id, kind,", "id, kind as sort,", FACTS, "snapshots/kept.sql")
    report = checked(project.dex.ci("main"))
    assert report.exit_code == 3 and "snapshot_rewritten" in codes(report, "warning"), told(report)
    assert all(step["rehearsed"] for step in report.data["deploy"])
    assert sum("rename column" in step["command"] for step in report.data["deploy"]) == 2


@on(*CLOUD)
def test_ci_rehearses_the_migration_of_a_snapshot(engine):
    files = {path: FILES[path] for path in (EVENTS, "snapshots/kept.sql")}
    new = f"id, kind, cast(cents as {engine.text}) || 'x' as cents, price"
    report = checked(edited(deployed(engine, files), "id, kind, cents", new, "snapshots/kept.sql").dex.ci("main"))
    assert report.exit_code == 3 and all(step["rehearsed"] for step in report.data["deploy"]), told(report)


@on(*CLOUD)
def test_ci_gives_the_batches_to_redo(engine):
    begin = datetime.now(UTC).date() - timedelta(days=2)
    by_day = ", partition_by={'field': 'made_at', 'data_type': 'timestamp', 'granularity': 'day'}"
    batches = f"incremental_strategy='microbatch', event_time='made_at', batch_size='day', begin='{begin}'"
    files = {
        "models/recent.sql": f"{{{{ config(event_time='made_at') }}}} select 1 as id, cast('{begin} 08:00:00' as timestamp) as made_at",
        "models/batched.sql": f"{{{{ config(materialized='incremental', {batches}{by_day * (engine.name == 'bigquery')}) }}}}"
        " select id * 1 as n, made_at from {{ ref('recent') }}",
    }
    project = branch(deployed(engine, files), {"models/batched.sql": files["models/batched.sql"].replace("* 1", "* 2")})
    report = checked(project.dex.ci("main"))
    assert only(report, "backfill_needed") and all(step["rehearsed"] for step in report.data["deploy"])
    assert f"--event-time-start {begin}" in report.data["deploy"][0]["command"]
