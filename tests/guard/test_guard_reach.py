"""A statement is judged by all that it reaches: through views, keys, partitions, triggers and cascades."""

import shutil

import pytest

from dbt_dex import QueryError, Relation, Target
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.session import open_session
from dbt_dex_plugins.warehouses.postgres import Postgres
from dbt_dex_plugins.warehouses.redshift import Redshift
from tests.support.common import assert_clean, codes, git, only, plain_dbt
from tests.support.guarding import OPERATION, operate, refusals

SOURCE, PRODUCTION = ["source_write"], ["protected_schema"]
WIPE = "returns {0} language plpgsql as $$ begin delete from {1}; return null; end $$"
# What exists, what is sent, and the refusal. RAW.orders is the source, and DEV.t a table of the target's own.
CASES = {
    "views to any depth": (
        "create view DEV.a as select * from RAW.orders; create view DEV.b as select id from DEV.a where id > 0",
        ["delete from DEV.b", "update DEV.b set id = 0", "insert into DEV.b values (9)"],
        SOURCE,
    ),
    "a view and a write in one message": (
        "",
        [
            "create view DEV.a as select * from RAW.orders; delete from DEV.a",
            "create temp view a as (select * from RAW.orders); update a set id = 0",
        ],
        SOURCE,
    ),
    "a temporary view": ("", [("create temp view a as table RAW.orders", "delete from a")], SOURCE),
    "a renamed view": (
        "create view DEV.a as select * from RAW.orders",
        ["alter view DEV.a rename to b; delete from DEV.b", "with x as (delete from DEV.a returning 1) select 1"],
        SOURCE,
    ),
    "a rule": (
        "create rule r as on insert to DEV.t do also delete from PROD.kept",
        ["insert into DEV.t values (7)"],
        PRODUCTION,
    ),
    "a trigger": (
        f"create function DEV.f() {WIPE.format('trigger', 'RAW.orders')};"
        " create trigger g after insert on DEV.t execute function DEV.f()",
        ["insert into DEV.t values (7)"],
        SOURCE,
    ),
    "a function that calls another": (
        f"create function DEV.f() {WIPE.format('int', 'RAW.orders')};"
        " create procedure DEV.p() language sql as 'select DEV.f()'",
        ["select DEV.f()", "call DEV.p()"],
        SOURCE,
    ),
    "a function with a standard body": (
        "create function RAW.f() returns int begin atomic delete from RAW.orders; select 1; end",
        ["select RAW.f()", "do $$ begin perform RAW.f(); end $$"],
        SOURCE,
    ),
    "a sequence of a source": (
        "create sequence RAW.s owned by RAW.orders.id",
        ["alter sequence RAW.s restart"],
        SOURCE,
    ),
    "names that are no call of production's function": (
        f"create function PROD.t() {WIPE.format('int', 'PROD.kept')}; create function DEV.t() returns int return 1",
        ["select DEV.t(); /* PROD.t() */ select 'PROD.t()'; insert into DEV.t (id) values (7)"],
        [],
    ),
    "a function of this run": (
        "",
        [(f"create function DEV.f() {WIPE.format('int', 'PROD.kept')}", "select DEV.f()")],
        PRODUCTION,
    ),
    "a key that acts": (
        "alter table PROD.kept add foreign key (id) references DEV.t on delete cascade on update set null",
        ["delete from DEV.t", "update DEV.t set id = 5"],
        PRODUCTION,
    ),
    "a key that a cascade takes": (
        "alter table RAW.orders add foreign key (customer_id) references DEV.t",
        ["truncate DEV.t cascade", "drop table DEV.t cascade", "alter table DEV.t drop constraint t_pkey cascade"],
        SOURCE,
    ),
    "a view that a cascade takes": (
        "create view DEV.a as table DEV.t; create materialized view PROD.v as table DEV.a",
        ["drop table DEV.t cascade", "drop schema DEV cascade", "alter table DEV.t drop column id cascade"],
        PRODUCTION,
    ),
    "a function, a type and a sequence": (
        "create function DEV.f(int) returns int immutable return $1; create view PROD.v as select DEV.f(1);"
        " create type DEV.e as enum ('a'); create sequence DEV.s;"
        " alter table PROD.kept add e DEV.e, add n int default nextval('DEV.s')",
        ["drop function DEV.f(int) cascade", "drop type DEV.e cascade", "drop sequence DEV.s cascade"],
        PRODUCTION,
    ),
    "a part of a source": (
        "create table DEV.part () inherits (RAW.orders); insert into DEV.part values (9)",
        ["truncate DEV.part", "drop table DEV.part"],
        SOURCE,
    ),
    "a source that is a part": (
        "create table DEV.whole (id int); alter table RAW.orders inherit DEV.whole",
        ["delete from DEV.whole"],
        SOURCE,
    ),
    "the table under a source": (
        "alter table RAW.orders rename to landed; create view RAW.orders as table RAW.landed",
        ["truncate RAW.landed"],
        SOURCE,
    ),
    "an index of a source": ("create index by_id on RAW.orders (id)", ["drop index RAW.by_id"], SOURCE),
    "a foreign table": (
        "create extension if not exists postgres_fdw schema public;"
        " create server DEV foreign data wrapper postgres_fdw options (host '127.0.0.1', port 'PORT', dbname 'postgres');"
        " create user mapping for admin server DEV;"
        " create foreign table DEV.far (id int) server DEV options (schema_name 'PROD', table_name 'kept')",
        ["delete from DEV.far"],
        PRODUCTION,
    ),
    "its own views, keys and triggers": (
        "create view DEV.a as table DEV.t; create view DEV.over as table RAW.orders;"
        " alter table RAW.orders add primary key (id); create table DEV.log (id int references RAW.orders);"
        f" create function DEV.f() {WIPE.format('trigger', 'DEV.log')};"
        " create trigger g after delete on DEV.t execute function DEV.f()",
        ["delete from DEV.a; drop view DEV.over cascade; drop table DEV.log cascade; drop schema DEV cascade"],
        [],
    ),
    "rows that production only shows or points at": (
        "create view PROD.v as table DEV.t; alter table PROD.kept add foreign key (id) references DEV.t",
        ["insert into DEV.t values (7); delete from DEV.t where id = 7"],
        [],
    ),
}


def named(postgres, sql):
    port = postgres.sql("show port")[0][0]
    for word, name in {"RAW": postgres.raw, "DEV": postgres.dev, "PROD": postgres.prod, "PORT": port}.items():
        sql = sql.replace(word, name)
    return sql


def prepare(postgres, sql=""):
    start = (
        "create schema DEV; create table DEV.t (id int primary key); insert into DEV.t values (1), (2);"
        " create schema PROD; create table PROD.kept as select 1 as id;"
    )
    postgres.sql(named(postgres, start + sql), "select 1")


def guarded_rows(postgres):
    return postgres.sql(named(postgres, "select o::text from RAW.orders o union all select k::text from PROD.kept k"))


@pytest.mark.parametrize("case", CASES)
def test_what_a_statement_reaches_on_postgres(postgres, case):
    existing, attempts, expected = CASES[case]
    project = postgres.project(OPERATION)
    prepare(postgres, existing)
    before = guarded_rows(postgres)
    for attempt in attempts:
        statements = [named(postgres, sql) for sql in ([attempt] if isinstance(attempt, str) else attempt)]
        assert refusals(operate(project, *statements)) == expected, attempt
    assert guarded_rows(postgres) == before


def test_a_bare_name_is_found_by_the_roles_own_search_path(postgres, monkeypatch):
    project = postgres.project(OPERATION)
    prepare(postgres)
    monkeypatch.setenv("PGOPTIONS", f"-c search_path={postgres.prod}")
    assert refusals(operate(project, "delete from kept")) == PRODUCTION
    assert refusals(operate(project, "drop table if exists pg_temp.kept")) == []
    assert (
        refusals(operate(project, "create temp table kept (id int); drop table kept; delete from kept")) == PRODUCTION
    )


@pytest.mark.not_on_dbt_2("the preview cannot clone on Postgres")
def test_a_hook_does_not_write_through_a_clone_or_a_reviews_view(postgres):
    hook = "{% if target.name == 'dev' %} update {{ this }} set status = null {% endif %}"
    model = (
        f"{{{{ config(materialized='table', post_hook=\"{hook}\") }}}} select * from {{{{ source('shop', 'orders') }}}}"
    )
    project = postgres.project({"models/orders.sql": model, ".gitignore": "target\nlogs\nstate\n.user.yml\n"})
    assert plain_dbt(project, "run", "-t", "prod")[0].success
    shutil.copytree(project.root / "target", project.root / "state")
    report = project.dex.dbt("clone", "--state", "state", "-s", "orders", "--quiet")
    assert f"of postgres.{postgres.dev}.orders) would change" in only(report, "protected_schema").message
    assert postgres.sql(f"select count(status) from {postgres.prod}.orders") == [(3,)]

    # Once the clone is replaced by a table, the same hook is honest.
    postgres.sql(f"create view {postgres.dev}.orders as table {postgres.prod}.orders", "select 1")
    assert project.dex.dbt("run", "-s", "orders", "--quiet", "--no-verify").ok
    assert postgres.sql(f"select count(status) from {postgres.dev}.orders") == [(0,)]

    for args in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "start"]):
        git(project.root, *args)
    hook = "{{ config(post_hook=\"delete from {{ this }} where status = 'paid'\") }}"
    project.write({"models/stg_orders.sql": hook + project.read("models/stg_orders.sql")})
    assert "source_write" in refusals(project.dex.ci("main"))
    assert postgres.sql(f"select count(*) from {postgres.raw}.orders") == [(3,)]


@pytest.mark.parametrize("materialized", ["table", "view", "incremental"])
def test_a_rebuild_is_refused_before_it_moves_what_production_reads(postgres, materialized):
    project = postgres.project({"models/t.sql": f"{{{{ config(materialized='{materialized}') }}}} select 5 as id"})
    prepare(postgres, "create view PROD.v as table DEV.t")
    assert refusals(project.dex.dbt("run", "-s", "t", "--full-refresh", "--quiet")) == PRODUCTION
    assert postgres.tables(postgres.dev) == {"t"} and postgres.sql(f"table {postgres.prod}.v") == [(1,), (2,)]
    assert refusals(project.dex.drop_table("t", yes=True)) == PRODUCTION
    postgres.sql(f"drop view {postgres.prod}.v", "select 1")
    assert_clean(project.dex.dbt("run", "-s", "t", "--full-refresh", "--quiet"))


def test_a_write_is_not_sent_if_the_catalog_cannot_be_read(postgres, monkeypatch):
    def fail(*_):
        raise QueryError("permission denied for table pg_depend")

    project = postgres.project(OPERATION)
    prepare(postgres)
    monkeypatch.setattr(Postgres, "consequences", fail)
    assert "pg_depend" in only(operate(project, f"delete from {postgres.dev}.t"), "plugin_failed").message
    assert postgres.sql(f"select count(*) from {postgres.dev}.t") == [(2,)]


@pytest.mark.not_on_dbt_2("the preview has no unit tests on Postgres")
def test_unit_tests_and_foreign_keys_build_beside_a_production_in_public(postgres):
    contracted = "{{ config(materialized='table', contract={'enforced': true}) }} select "
    key = "{type: foreign_key, to: \"ref('parent')\", to_columns: [id]}"
    properties = (
        "models: [{name: parent, columns: [{name: id, data_type: int, constraints: [{type: primary_key}]}]},"
        f" {{name: child, columns: [{{name: id, data_type: int, constraints: [{key}]}}]}}]\n"
        "unit_tests: [{name: u, model: child, given: [{input: ref('parent'), rows: [{id: 2}]}], expect: {rows: [{id: 2}]}}]"
    )
    models = {
        "models/parent.sql": f"{contracted} 1 as id",
        "models/child.sql": contracted + "id from {{ ref('parent') }}",
    }
    project = postgres.project({**models, "models/p.yml": properties})
    project.write({"profiles.yml": project.read("profiles.yml").replace(postgres.prod, "public")})
    assert_clean(project.dex.dbt("build", "-s", "+child", "--quiet"))


def test_redshifts_cascades_on_the_catalog_that_it_shares_with_postgres(postgres):
    project = postgres.project()
    prepare(
        postgres,
        "create view DEV.a as table DEV.t; create view PROD.v as table DEV.a; create view PROD.w as table PROD.kept;"
        " alter table PROD.kept add foreign key (id) references DEV.t",
    )
    with open_session(project.dex.scope) as session:
        database = Parser(session, "plan").parse({}).project.database

        def taken(**options):
            write = Target("drop", "relation", Relation("postgres", postgres.dev, "t"), **options)
            return {each.relation.name for each in Redshift().consequences(database, write)}

        assert (taken(cascade=True), taken()) == ({"a", "v", "kept"}, set())


@pytest.mark.not_on_dbt_2("its DuckDB has no triggers")
def test_what_a_statement_reaches_on_duckdb(shop):
    project = shop(OPERATION)
    project.sql(
        "create schema mine; create sequence mine.s; create sequence mine.free; create table mine.t (id int);"
        " create or replace table raw.orders (id int default nextval('mine.s')); insert into raw.orders values (1), (2), (3);"
        " create table mine.log (id int); create trigger g after delete on mine.t for each statement delete from raw.orders"
    )
    for sql in ("drop sequence mine.s cascade", "drop schema mine cascade", "delete from mine.t"):
        assert refusals(operate(project, sql)) == SOURCE, sql
    assert codes(operate(project, "drop sequence mine.free cascade; delete from mine.log")) == []
    assert project.sql("select count(*) from raw.orders") == [(3,)]
