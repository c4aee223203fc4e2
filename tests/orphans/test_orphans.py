"""`maintain orphans`. One project holds every case, and its tables are made without a build."""

import json
from datetime import UTC, datetime

import duckdb

from dbt_dex.base.scope import Scope, Spend
from dbt_dex.command import commands
from dbt_dex.orphans.commands import orphans
from dbt_dex.runs import throwaways
from tests.support.common import codes

ONE = "select 1 as id"
FILES = {
    "models/off.sql": "{{ config(enabled=var('on', false)) }} " + ONE,
    "models/sales.sql": "{{ config(alias='sales_' ~ var('region', 'eu')) }} " + ONE,
    "models/Mixed.sql": ONE,
    "models/inlined.sql": "{{ config(materialized='ephemeral') }} " + ONE,
    "models/moved.sql": "{{ config(schema='marts', post_hook='create table {{ this }}_audit (id int)') }} " + ONE,
    "models/by_name.sql": "with gone as (select * from {{ target.schema }}.by_hand) select * from gone",
    "models/beside_source.sql": "{{ config(schema='landing') }} " + ONE,
    "models/dim_v2.sql": ONE,
    "models/more.yml": """
models: [{name: dim, latest_version: 2, versions: [{v: 2}]}, {name: revenue, columns: [{name: total, tests: [unique]}]}]
sources: [{name: landing, schema: "{{ target.schema }}_landing", tables: [{name: declared}]}]
""",
    "macros/log.sql": "{% macro log_run() %}insert into {{ target.schema }}.run_log values (1){% endmacro %}",
}
BUILT = ["revenue", "Mixed", "sales_eu", "dim_v2"]
ODD = 'x"; drop table revenue; -- {{ 1 }} %s'
ORPHANS = ["gone", "inlined", "moved", ODD]
KEPT = {
    "off": "when enabled",
    "sales_us": "other vars",
    "dim": "versioned",
    "run_log": "on-run hook",
    "moved_audit": "a hook of the model `moved`",
    "by_hand": "without a `ref`",
    "revenue__dbt_tmp": "in a build",
    "two\nlines": "printed",
    "viewed": "needed by",
}


def by_name(report, key):
    return {each["name"]: each for each in report.data[key]}


def tables(schema, names):
    quoted = (name.replace('"', '""') for name in names)
    return [f'create schema if not exists "{schema}"', *(f'create table "{schema}"."{n}" (id int)' for n in quoted)]


def test_it_lists_what_no_node_builds_and_drops_only_what_is_surely_devs(engine, cli):
    dev, prod, raw, on_postgres = engine.dev, engine.prod, engine.raw, engine.name == "postgres"
    shared, run = f"history_{raw}", raw[-8:]
    snapshot = f"{{{{ config(target_schema='{shared}', unique_key='id', strategy='check', check_cols='all') }}}}"
    project = engine.project(FILES | {"snapshots/s.sql": f"{{% snapshot s %}}{snapshot} {ONE}{{% endsnapshot %}}"})
    project.write({"dbt_project.yml": project.read("dbt_project.yml") + 'on-run-end: "{{ log_run() }}"\n'})
    now = f"{datetime.now(UTC):%y%m%d%H%M}"
    old, viewed, killed, running, remote = (
        f"dbt_dex_ci_pr{at}_{time}_{run}" for at, time in enumerate(["2001010000", "2001010000", now, now, now])
    )
    engine.sql(
        *tables(dev, [*BUILT, *ORPHANS, *KEPT]),
        *tables(f"{dev}_landing", ["declared", "undeclared"]),
        *tables(f"{dev}_someone_else", ["theirs"]),
        *tables(prod, ["revenue", "retired", "deployed", "run_log"]),
        *tables(shared, ["s", "s_old"]),
        *(each for name in (old, viewed, killed, f"{killed}_base", running, remote) for each in tables(name, ["t"])),
        f"create view {dev}.gone_view as select * from {dev}.gone",
        f"create table {dev}.old_history (id int, dbt_valid_to date)",
        f"create view {raw}.theirs as select viewed.id from {dev}.viewed, {viewed}.t",
        *(tables(dev, ["REVENUE"]) + tables(dev.upper(), ["stray"]) if on_postgres else []),
    )
    place = {"database": "postgres" if on_postgres else "dev", "schema": prod, "checksum": {"checksum": ""}}
    nodes = {"model.sandbox.deployed": {**place, "name": "deployed"}}
    project.write({"state/manifest.json": json.dumps({"metadata": {}, "nodes": nodes, "sources": {}})})
    with throwaways.in_use(project.root, killed):
        (mark,) = project.root.glob(".dex/cache/*.started")
    mark.touch()

    with throwaways.in_use(project.root, running):
        code, output = cli(project, "maintain", "orphans", "--drop")
        assert code == 3 and "pass --confirm" in output and "gone" in engine.tables(dev), output
        assert f'."{prod}"."retired";' in output and f'."{prod}"."deployed";' in output
        report = project.dex.orphans(drop=True, confirm=True, state=project.root / "state")

    assert report.ok, (report.findings, report.errors)
    found = {name: each for name, each in by_name(report, "orphans").items() if run in name or "ci_" not in name}
    dropped = {f"{dev}.{name}" for name in (*ORPHANS, "gone_view")} | {old, killed, f"{killed}_base"}
    dropped |= set() if on_postgres else {remote}  # No `ci` can be at a file while we are.
    assert {name for name, each in found.items() if each["dropped"]} == dropped
    assert found.keys() - dropped == {f"{prod}.retired"} and not mark.exists()
    reasons = {f"{dev}.{name}": reason for name, reason in KEPT.items()} | {
        f"{dev}.old_history": "snapshot",
        f"{dev}_landing.undeclared": "holds sources",
        f"{shared}.s_old": "snapshots",
        f"{prod}.run_log": "on-run hook",
        viewed: f"needed by {raw}.theirs",
        running: "is still running",
    }
    if on_postgres:
        reasons |= {f"{dev}.REVENUE": "letter case", f"{dev.upper()}.stray": "letter case", remote: "elsewhere"}
    kept = {name: each for name, each in by_name(report, "kept").items() if run in name or "ci_" not in name}
    assert kept.keys() == reasons.keys() and kept[f"{shared}.s_old"]["where"] == "production"
    assert [name for name, reason in reasons.items() if reason not in kept[name]["reason"]] == []
    assert engine.tables(dev) - {"stray"} == {name.lower() for name in (*BUILT, *KEPT, "old_history")}
    assert len(engine.tables(prod)) == 4 and engine.tables(running) and not engine.tables(killed)
    engine.sql(*(f"drop schema if exists {name} cascade" for name in (viewed, running, remote)))


def test_a_schema_that_other_targets_share_is_kept_and_a_drop_never_cascades(postgres):
    dev, fixed = postgres.dev, f"marts_{postgres.raw}"
    naming = "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}"
    project = postgres.project({"macros/n.sql": naming, "models/m.sql": f"{{{{ config(schema='{fixed}') }}}} {ONE}"})
    project.write({"profiles.yml": project.read("profiles.yml").replace('"prod":', '"other":')})
    postgres.sql(
        *tables(dev, ["typed"]), *tables(fixed, ["theirs"]), f"create table {postgres.raw}.uses (x {dev}.typed)"
    )
    asked = []
    scope = Scope(str(project.root), str(project.root), spend=Spend(ask=lambda text: asked.append(text) or "y"))
    report = orphans(scope, drop=True)
    assert codes(report) == ["drop_failed"] and postgres.tables(dev) == {"typed"} and '"typed";' in asked[0]
    assert "someone else's" in by_name(report, "kept")[f"{fixed}.theirs"]["reason"]
    assert "Where production builds is not known" in report.warnings[0]


def test_production_in_another_file_is_listed_and_never_dropped(shop, cli):
    project = shop()
    with duckdb.connect(str(project.root / "prod.duckdb")) as production:
        production.execute(";".join(tables("analytics", ["revenue", "retired"])))
    code, output = cli(project, "maintain", "orphans")
    assert code == 0 and 'drop table "prod"."analytics"."retired";' in output, output
    assert "1 orphan in production, and none in dev." in output
    code, output = cli(project, "maintain", "orphans", "--drop", "--confirm", "--target", "prod")
    assert code == 1 and "production_target" in output
    assert "There is no" in cli(project, "maintain", "orphans", "--state", "nowhere")[1]


def test_an_agent_can_only_list():
    (offer,) = (each.tool for each in commands() if each.path == "maintain orphans")
    assert (offer.hint, offer.arguments, offer.flags) == ("reads", "", ())
