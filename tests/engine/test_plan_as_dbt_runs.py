"""Batches, seeds, hooks, grants, functions and snapshots: a plan's verdict on each node is held to plain dbt's.

A node's name says what is expected of it: `bad_` is refused, `ok_` raises nothing, and `maybe_` is unchecked.
"""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from dbt_dex.settings.allowance import VARIABLE
from dbt_dex.testing import PROJECT_FILE
from tests.support.common import codes, git, plain_dbt
from tests.support.engines import FILES, Engine

YESTERDAY = (datetime.now(UTC) - timedelta(1)).date().isoformat()
NO_SHOP = dict.fromkeys(FILES, "{{ config(enabled=false) }}")


@pytest.fixture(params=["duckdb", "postgres"])
def local(request, servers, dex_project):
    return Engine(request.param, *servers(request.param), dex_project)


def named(report, code=None, severity=None):
    found = [f for f in report.findings if code in (None, f.code) and severity in (None, f.severity)]
    return {key.split(".")[2]: f for f in found for key in f.data.get("nodes", [f.node]) if key}


def failures(project, *args):
    result, printed = plain_dbt(project, *args)
    assert result.result is not None, printed or result.exception
    return {each.node.name for each in result.result if each.status in ("error", "partial success")}


def held_to_dbt(project, files, *args):
    """Plans the files, and then writes and builds them. Returns the errors by node."""
    report = project.plan(files)
    errors, unchecked = named(report, severity="error"), named(report, "unchecked")
    names = {path.rpartition("/")[2].partition(".")[0] for path in files} | errors.keys() | unchecked.keys()
    project.write(files)
    failed = failures(project, *args or ["build"])
    told = [(f.node, f.message) for f in report.findings]
    assert set(errors) == {name for name in names if name.startswith("bad_")}, (told, report.errors)
    assert {name for name, f in unchecked.items() if f.data["check"] != "rows"} == {
        name for name in names if name.startswith("maybe_")
    }, told
    assert {name for name in failed if not name.startswith("maybe_")} == set(errors), told
    return errors


def model(sql="select 1 as id, 'a' as label", **config):
    settings = ", ".join(f"{key}={value!r}" for key, value in ({"materialized": "table"} | config).items())
    return f"{{{{ config({settings}) }}}}\n{sql}\n"


def models(**texts):
    return {f"models/{name}.sql": text for name, text in texts.items()}


def test_a_microbatch_model_is_bound_with_its_batch(local):
    postgres = local.name == "postgres"

    def batched(sql, **config):
        usual = {"event_time": "at_", "unique_key": "id" if postgres else None, "batch_size": "day", "begin": YESTERDAY}
        return model(sql, materialized="incremental", incremental_strategy="microbatch", **usual | config)

    events = "select 1 as id, cast(current_date as timestamp) as at_"
    reading, start = "select id, at_ from {{ ref('events') }}", "'{{ model.batch.event_time_start }}'"
    project = local.project(
        NO_SHOP
        | models(
            events=model(events, event_time="at_"),
            losing=model(f"{events}, current_date as day_", event_time="day_"),
            retimed=model(events, event_time="at_"),
            bad_lost_time=batched(reading.replace("events", "losing")),
            bad_time_is_a_number=batched(reading.replace("events", "retimed")),
        )
    )
    files = models(
        losing=model(events, event_time="day_"),
        retimed=model(events, event_time="id"),
        ok_unguarded=batched(f"{reading} where at_ >= {start}"),
        ok_opted_out=batched("select e.id, e.at_ from {{ ref('events').render() }} as e"),
        bad_branch=batched(f"{reading} {{% if model.batch %}} where nope >= {start} {{% endif %}}"),
        bad_qualifier=batched("select events.id, at_ from {{ ref('events') }}"),
        bad_key=batched(reading, unique_key=None if postgres else "id"),
        **{"bad_alias" if postgres else "ok_alias": batched(f"{reading} as e")},
    )
    errors = held_to_dbt(project, files)
    assert "filters each batch by `day_`" in errors["bad_lost_time"].message
    assert "`unique_key`" in errors["bad_key"].message.replace("'", "`")
    assert ".render()" in errors["bad_qualifier"].fix

    report = project.plan(
        models(ok_unguarded=files["models/ok_unguarded.sql"].replace("select id", "select id + 1 as id"))
    )
    assert report.ok and not named(report, severity="error")


def test_hooks_are_bound_and_never_run(local):
    postgres, log = local.name == "postgres", "{{ target.schema }}.log"
    startup = ["create schema if not exists {{ target.schema }}", f"create table if not exists {log} (n int, at_ date)"]
    project = local.project(NO_SHOP)
    audit, notes = f"{local.raw}.audit", f"{local.raw}.notes"
    local.sql(
        f"create table {audit} (model text not null, n int, run varchar(3))",
        f"create table {notes} as select 'Jane Private' as nm",
        f"create table {local.raw}.keyed (n int check (n > 1))",
    )
    read = f"{{{{ run_query('select max(nm) from {notes}')[0][0] if execute }}}}"
    project.write({"dbt_project.yml": f"{PROJECT_FILE}on-run-start: {json.dumps(startup)}\n"})
    own = "{{ target.schema }}.own"
    hooks = {
        "ok_rows": [
            "delete from {{ this }} as t where t.id is distinct from 1; update {{ this }} set id = '2', label = id + 1",
            "insert into {{ this }} (label, id) select 'b', null",
            f"insert into {log} values (1, '2025-01-01'), (default, current_date)",
            "create index if not exists by_id on {{ this }} (id desc); analyze {{ this }} (id)",
            "comment on column {{ this }}.id is 'x'",
        ],
        "ok_after_another": [
            f"create table if not exists {own} as select id from {{{{ this }}}}",
            f"delete from {own} where id = 1",
        ],
        "maybe_added": ["alter table {{ this }} add column more int", "update {{ this }} set more = id"],
        "bad_delete": "delete from {{ this }} where nope > 3",
        "bad_update": "update {{ this }} set nope = 1",
        "bad_type": "update {{ this }} set id = current_date",
        "bad_literal": f"insert into {log} values ('one', null)",
        "bad_count": f"insert into {log} select id, null, label from {{{{ this }}}}",
        "bad_index": "create index by_nope on {{ this }} (nope)",
        "bad_comment" if postgres else "ok_comment": "-- nothing",
        "bad_verb": "analyse_x {{ this }}",
        "bad_table": "insert into {{ target.schema }}.nowhere values (1)",
        "bad_vacuum" if postgres else "ok_vacuum": "vacuum {{ this }}",
        "bad_role": "grant select on {{ this }} to nobody_at_all",
        "bad_row_value": f"insert into {audit} (model, n) values ('x', '{read}')",
        "bad_row_as_name": f'delete from {audit} where "{read}" = 1',
        "maybe_result": f"insert into {audit} values ('x', {{{{ load_result('main').response.rows_affected or 0 if execute }}}}, null)",
        "ok_audit": f"insert into {audit} (model, run) values ('x', 'abc')",
        "bad_not_null": f"insert into {audit} (n) values (1)",
        "bad_aggregate": f"insert into {audit} (model, n) values ('x', count(*))",
        "bad_long" if postgres else "ok_long": f"insert into {audit} (model, run) values ('x', 'abcd')",
        "maybe_checked": f"insert into {local.raw}.keyed values (1)",
        "maybe_default": f"create table if not exists {own}1 (n timestamp default getdate())",
        "maybe_serial": f"create table if not exists {own}2 (n serial)",
        "maybe_key": f"create table if not exists {own}3 (n int, primary key (nope))",
        "maybe_twice": f"create table if not exists {own}4 (n int, n text)",
        "maybe_view" if postgres else "ok_view": f"create view if not exists {own}5 as select 1 as n",
        "maybe_limit" if postgres else "bad_limit": "delete from {{ this }} where id > 3 limit 1",
        "bad_drop": f"drop view if exists {audit}",
    }
    files = models(
        **{name: model(post_hook=hook) for name, hook in hooks.items()},
        bad_first_build=model(pre_hook="delete from {{ this }}"),
        bad_view=model(materialized="view", post_hook="create index on_view on {{ this }} (id)"),
        ok_guarded=model(
            materialized="incremental", pre_hook="{% if is_incremental() %} delete from {{ this }} {% endif %}"
        ),
        ok_ephemeral=model(materialized="ephemeral", post_hook="nonsense"),
    )
    files |= models(maybe_header=model(sql_header="set work_mem = 64MB;"))
    if postgres:
        as_json, stored = "select cast('{}' as json) as j", {"materialized": "materialized_view"}
        files |= models(
            bad_json_index=model(as_json, post_hook="create index on {{ this }} (j)"),
            bad_json_config=model(as_json, indexes=[{"columns": ["j"]}]),
            maybe_gin=model(as_json, indexes=[{"columns": ["j"], "type": "gin"}]),
            bad_stored_write=model(post_hook="delete from {{ this }}", **stored),
            bad_stored_comment=model(post_hook="comment on view {{ this }} is 'x'", **stored),
        )
    files |= {"seeds/bad_seed.csv": "id\n1\n"}
    files |= {"seeds/s.yml": "seeds: [{name: bad_seed, config: {post_hook: 'delete from {{ this }} where nope'}}]"}
    errors = held_to_dbt(project, files)
    assert (errors["bad_delete"].code, errors["bad_delete"].column) == ("unknown_column", "nope")
    assert "first build" in errors["bad_first_build"].message
    assert "`n`, whose type is integer" in errors["bad_row_value"].message.lower() and "jane" not in str(errors).lower()


def test_a_hook_of_the_whole_run_finds_the_tables_as_they_are_then(shop):
    def hooks(**given):
        listed = (f"on-run-{when}: {json.dumps(sql)}\n" for when, sql in given.items())
        return {"dbt_project.yml": PROJECT_FILE + "".join(listed)}

    ending, write = ["delete from {{ target.schema }}.a where k > 5"], "insert into {{ ref('new') }} (id) values (2)"
    project = shop(models(a=model("select 1 as id, 2 as k")) | hooks(end=ending))
    guarded = f"{{% if load_relation(ref('new')) %}} {write} {{% endif %}}"
    edit = models(a=model("select 1 as id"), new=model()) | hooks(start=[guarded, write], end=ending)
    report = project.plan(edit)
    errors = named(report, severity="error")
    assert set(errors) == {"sandbox-on-run-start-1", "sandbox-on-run-end-0"} and not named(report, "unchecked")
    project.write(edit)
    assert failures(project, "run", "-s", "a") == errors.keys()


def test_a_hook_is_unchecked_only_when_the_change_touches_it(shop):
    opaque, stage = "alter table {{ this }} alter column %s set not null", "select id, label from {{ ref('base') }}"
    star, ending = stage.replace("id, label", "*"), PROJECT_FILE + "on-run-end: %s\n"
    project = shop(
        models(
            base=model("select 1 as id, 'a' as label, 2 as spare"),
            quiet=model(stage, post_hook=opaque % "id"),
            edited=model(stage, post_hook=opaque % "id"),
            below=model(star, post_hook="delete from {{ this }} where spare > 2"),
            early=model(stage, pre_hook="{% if load_relation(this) %} delete from {{ this }} where id > 2 {% endif %}"),
        )
        | {"dbt_project.yml": ending % ["set threads = 1"]}
    )
    report = project.plan(
        models(
            base=model(),
            quiet=model(f"{stage} where id > 0", post_hook=opaque % "id"),
            edited=model(stage, post_hook=opaque % "label"),
            early=project.read("models/early.sql").replace("id > 2", "more > 2").replace("id,", "id, 3 as more,"),
        )
        | {"dbt_project.yml": ending % ["select nope from raw.orders", "set threads = 1"]}
    )
    errors = named(report, severity="error")
    assert set(errors) == {"below", "early", "sandbox-on-run-end-0"} and "before the table" in errors["early"].message
    assert (errors["sandbox-on-run-end-0"].path, errors["sandbox-on-run-end-0"].line) == ("dbt_project.yml", 6)
    assert set(named(report, "unchecked")) == {"edited"} and report.data["unchecked"] == ["hooks"]
    assert project.sql("select count(*) from information_schema.tables") == [(2,)]


def test_grants_and_functions_on_postgres(postgres):
    role = f"{postgres.dev}_reader"
    postgres.sql(f"create role {role}", f'create role "{role}-X"')

    def declared(**signatures):
        entries = [
            {"name": name, "arguments": arguments, "returns": {"data_type": returned}}
            for name, (arguments, returned) in signatures.items()
        ]
        return {"functions/f.yml": json.dumps({"functions": entries})}

    x, by = {"name": "x", "data_type": "integer"}, {"name": "n", "data_type": "numeric", "default_value": "2"}
    bodies = {"times": "select x * $2;", "bad_argument": "select y * 2", "bad_return": "select cast(x as text)"}
    signatures = {"times": ([x, by], "bigint"), "bad_argument": ([x], "integer"), "bad_return": ([x], "integer")}
    bodies["same"], signatures["same"] = "select x", ([x], "integer")
    times, project = "{{ function('times') }}", postgres.project(NO_SHOP)
    files = models(
        ok_grants=model(grants={"select": [role.upper(), "public", f'"{role}-X"'], "insert, update": role}),
        bad_role=model(grants={"select": [role[:-1]]}),
        bad_unquoted=model(grants={"select": [f"{role}-X"]}),
        bad_privilege=model(grants={"read": [role]}),
        ok_calls=model(f"select {times}(21), {times}(cast({times}('1', n => 3) as int)) + 1 as v"),
        ok_grouped=model(f"select {times}(id) as v, max(id) from (select 1 as id) as t group by {times}(id)"),
        ok_reader=model("select times + v as total from {{ ref('ok_calls') }}"),
        ok_same=model("select {{ function('same') }}(1) as v"),
        bad_arity=model(f"select {times}(1, 2, 3) as v"),
        bad_type=model(f"select {times}(count(*)) as v"),
        bad_use=model(f"select length({times}(1)) as v"),
    )
    files |= {f"functions/{name}.sql": body for name, body in bodies.items()} | declared(**signatures)
    errors = held_to_dbt(project, files)
    assert role in errors["bad_role"].fix and "`times(x integer, n numeric)`" in errors["bad_type"].message

    folder = project.read("dbt_project.yml") + "models: {+grants: {insert: [no_such_role]}}\n"
    (grouped,) = [f for f in project.plan({"dbt_project.yml": folder}).findings if "no_such_role" in f.message]
    assert grouped.path == "dbt_project.yml" and "model.sandbox.ok_calls" in grouped.data["nodes"]

    edit = {"functions/times.sql": "select x * n"}
    edit |= declared(**signatures | {"times": ([x, by], "integer"), "same": ([x, by], "integer")})
    warned = named(project.plan(edit), "incremental_schema_change")
    assert "will fail" in warned["times"].message and "call will fail" in warned["same"].message
    project.write(edit)
    assert failures(project, "build", "-s", "times", "same", "ok_same") == {"times", "ok_same"}


def test_what_the_targets_role_may_not_do_on_postgres(postgres):
    role, theirs = f"{postgres.dev}_user", f"{postgres.dev}.theirs"
    project = postgres.project(NO_SHOP | models(ok_old=model()), user=role)
    postgres.sql(
        f"create role {role} login",
        f"create schema {postgres.dev} authorization {role}",
        f"create table {theirs} (id int); grant select, insert on {theirs} to {role}",
    )
    hooks = {
        "ok_insert": f"insert into {theirs} (id) values (9)",
        "bad_delete": f"delete from {theirs} where id = 0",
        "maybe_comment": f"comment on table {theirs} is 'x'",
        "maybe_schema": "create schema if not exists {{ target.schema }}",
    }
    held_to_dbt(project, models(**{name: model(post_hook=hook) for name, hook in hooks.items()}))
    elsewhere = models(ok_old=model(schema="marts"))
    assert named(project.plan(elsewhere), severity="error")["ok_old"].code == "dev_target_unwritable"
    project.write(elsewhere)
    assert "permission denied" in str(plain_dbt(project, "run", "-s", "ok_old")[0].exception)


CELLS = [
    *("1", "-7", "3000000000", "1.50", "1e3", '"1,300.25"', '"2,000"', "$5", "12%", " 4 ", "007", "", "null", "NaN"),
    *("true", "TRUE", "2025-01-31", "2025-02-30", "2025-1-5", "2025-01-31 10:00:00", "2025-01-31T10:00:00Z", "abcd"),
]
TYPES = [None, None, None, None, "integer", "numeric(3, 1)", "varchar(3)", "date", "boolean", "bigint not null"]


def random_seeds(count, seed):
    """Each has a column of two or three cells, which are mostly alike."""
    chance = random.Random(seed)
    for _ in range(count):
        at = chance.randrange(len(CELLS))
        cells = [CELLS[(at + chance.choice([0, 0, 1, -1])) % len(CELLS)] for _ in range(chance.randint(2, 3))]
        ends = chance.choice([["\n"], ["\n"], ["\r\n"], ["\n", "\n", "\r\n"]])
        text = "".join(line + chance.choice(ends) for line in ["id,v", *(f"{n},{c}" for n, c in enumerate(cells))])
        kind = chance.choice(TYPES)
        yield text, {"fast": chance.random() < 0.8, "column_types": {"v": kind} if kind else {}}


def test_a_seed_is_refused_if_and_only_if_dbt_cannot_load_it(local, count=10, seed=1):
    chosen = {
        "comma": ('id,price\n1,12.50\n2,"1,300.25"\n', {}),
        "ends": ("id,price\n1,12.50\n2,3.5\r\n3,4.5\n", {}),
        "large": ("id,n\n1,2\n2,3000000000\n", {}),
        "typed": ("id,n\n1,2\n2,hunter2\n", {"column_types": {"n": "integer"}}),
        "percent": ("id,share %\n1,2\n", {}),
    }
    seeds = chosen | {f"s{n}": each for n, each in enumerate(random_seeds(count, seed))}
    files = {f"seeds/{name}.csv": text for name, (text, _) in seeds.items()}
    files["seeds/s.yml"] = json.dumps({"seeds": [{"name": name, "config": c} for name, (_, c) in seeds.items()]})
    project = local.project(NO_SHOP)
    report = project.plan(files)
    errors = named(report, severity="error")
    project.write(files)
    failed = failures(project, "seed")
    assert {name: (seeds[name], errors.get(name)) for name in failed ^ errors.keys()} == {}
    assert not named(report, "unchecked") and "hunter2" not in str(report.findings)
    expected = {"large", "typed", *(("comma", "ends") if local.name == "duckdb" else ("percent",))}
    assert failed & chosen.keys() == expected
    assert {errors[name].line for name in expected - {"percent"}} == {3}


def test_a_review_does_not_refuse_a_seed_for_what_it_broke_before(shop, monkeypatch):
    staff, zips = "id,email\n1,a@example.com\n", "id\n" + "1\n" * 5001
    project = shop({"seeds/staff.csv": staff, "seeds/zips.csv": zips})
    git(project.root, "init"), git(project.root, "add", "."), git(project.root, "commit", "-m", "start")
    project.write({"seeds/staff.csv": f"{staff}2,b@example.com\n", "seeds/zips.csv": f"{zips}2\n"})
    report = project.dex.review()
    assert report.ok and "already_broken" in codes(report) and not failures(project, "seed", "-s", "staff", "zips")
    with monkeypatch.context() as patch:
        patch.setenv(VARIABLE, "{}")
        assert codes(project.dex.review(), "error") == ["seed_personal_data"]
    project.write({"seeds/staff.csv": "id,email,phone\n1,a@example.com,1\n", "seeds/zips.csv": zips + "2\n" * 6000})
    report = project.dex.review()
    assert codes(report, "error") == ["seed_personal_data", "seed_too_large"] and report.data["unchecked"] == [
        "binding"
    ]


def test_a_stored_snapshot_or_seed_that_cannot_take_the_next_run(local):
    def snapshots(**settings):
        usual = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
        entries = [
            {"name": name, "relation": f"ref('{'priced' if name == 'retyped' else 'base'}')", "config": usual | more}
            for name, more in (
                {"deleting": {}, "renamed": {}, "retyped": {}, "rekeyed": {}, "fine": {}} | settings
            ).items()
        ]
        return {"snapshots/s.yml": json.dumps({"snapshots": entries})}

    seeds = {"seeds/wider.csv": "id\n1\n", "seeds/longer.csv": "id\n1\n"}
    project = local.project(
        NO_SHOP | seeds | snapshots() | models(base=model(), priced=model("select 1 as id, 10 as n"))
    )
    assert not failures(project, "build")
    edit = snapshots(
        deleting={"hard_deletes": "new_record"},
        renamed={"snapshot_meta_column_names": {"dbt_valid_to": "valid_to"}},
        fine={"hard_deletes": "invalidate", "dbt_valid_to_current": "cast('9999-12-31' as date)"},
        rekeyed={"unique_key": ["id", "more"]},
        endless={"dbt_valid_to_current": "to_date('9999-12-31')"},
    )
    edit |= models(base=model("select 1 as id, 'a' as label, 2 as more"), priced=model("select 1 as id, 'EUR 10' as n"))
    edit |= {"seeds/wider.csv": "id,n\n1,2\n", "seeds/longer.csv": "id\n1\n2\n"}
    report = project.plan(edit)
    warned = named(report, "incremental_schema_change")
    project.write(edit)
    assert set(named(report, severity="error")) == {"endless"}
    assert set(warned) == {"deleting", "renamed", "retyped", "rekeyed", "wider"}
    assert failures(project, "build") == {*warned, "endless"}
    assert all("will fail" in each.message for each in warned.values())
    assert warned["deleting"].data["snapshot"] and "`dbt_valid_to` to `valid_to`" in warned["renamed"].fix
