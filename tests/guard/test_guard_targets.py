"""What production has, worked out here, against what dbt itself gives under the production target."""

import json
import random
import socket
from unittest.mock import MagicMock

import pytest

from dbt_dex import QueryError, Relation
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.session import open_session
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE
from dbt_dex_plugins.warehouses.databricks import Databricks
from dbt_dex_plugins.warehouses.duckdb import DuckDB
from dbt_dex_plugins.warehouses.redshift import Redshift
from dbt_dex_plugins.warehouses.snowflake import Snowflake
from dbt_dex_plugins.warehouses.trino import Trino
from tests.support.common import assert_clean, codes, plain_dbt
from tests.support.guarding import BARE_SCHEMAS, OPERATION, operate, refusals

SHARED_FILE = {"profiles.yml": PROFILES_FILE.replace("prod.duckdb", "dev.duckdb")}
IS_PROD = "target.name == 'prod'"
NAMING = [
    "{{ name or target.schema }}",
    "{{ target.schema }}{{ '_' ~ name if name }}",
    f"{{{{ name if name and {IS_PROD} else target.schema }}}}",
    f"{{{{ node.name ~ node.resource_type if {IS_PROD} else target.schema }}}}",
]


def random_project(rng, naming):
    """Every place where a config can stand, with values that depend on the target."""
    files, folders, entries = {}, {}, []
    for n in range(14):
        settings = {
            "schema": rng.choice([f"'s{n}'", f"('p{n}' if {IS_PROD} else 'd{n}')", f"target.schema ~ '_{n}'"]),
            "enabled": rng.choice(["true", IS_PROD, f"not {IS_PROD}"]),
        }
        code, entry, folder = "select 1 as a", {}, {}
        for key, value in settings.items():
            in_yaml = f"{{{{ ({value}) | as_bool }}}}" if key == "enabled" else f"{{{{ {value} }}}}"
            match rng.choice(["inline", "set", "branch", "macro", "entry", "folder"]):
                case "inline":
                    code = f"{{{{ config({key}={value}) }}}} {code}"
                case "set":
                    code = f"{{% set v_{key} = {value} %}}{{{{ config({key}=v_{key}) }}}} {code}"
                case "branch":
                    code = f"{{% if {IS_PROD} %}}{{{{ config({key}={value}) }}}}{{% endif %}} {code}"
                case "macro":
                    files[f"macros/{key}{n}.sql"] = (
                        f"{{% macro {key}{n}() %}}{{{{ config({key}={value}) }}}}{{% endmacro %}}"
                    )
                    code = f"{{{{ {key}{n}() }}}} {code}"
                case "entry":
                    entry[key] = in_yaml
                case "folder":
                    folder[f"+{key}"] = in_yaml
        files[f"models/f{n}/m{n}.sql"], folders[f"f{n}"] = code, folder
        entries.append({"name": f"m{n}", "config": entry})
    return files | {
        "models/m.yml": json.dumps({"models": entries}),
        "dbt_project.yml": f"{PROJECT_FILE}models: {json.dumps({'sandbox': folders})}",
        "macros/naming.sql": f"{{% macro generate_schema_name(name, node) %}}{naming}{{% endmacro %}}",
    }


@pytest.mark.parametrize("seed", range(5))
def test_productions_schemas_are_those_that_dbt_gives(shop, seed):
    project = shop(SHARED_FILE | random_project(random.Random(seed), NAMING[seed % 4]))
    manifest = plain_dbt(project, "parse", "-t", "prod", "--target-path", "other")[0].result
    expected = {node.schema for node in manifest.nodes.values() if node.config.enabled} | {"analytics"}
    with open_session(project.dex.scope) as session:
        parsed = Parser(session, "plan").parse({}).project
        assert {place.schema for place in parsed.namespaces_under(*parsed.production_targets())} == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"models/m.sql": f"{{{{ config(schema='billing', enabled={IS_PROD}) }}}} select 1"}, "protected_schema"),
        (
            {"models/m.sql": f"{{{{ config(schema=var('s', 'billing'), enabled={IS_PROD}) }}}} select 1"},
            "protected_schema",
        ),
        (
            {"models/m.sql": "{{ config(schema='billing', enabled=env_var('ON', '') == 'y') }} select 1"},
            "protected_schema",
        ),
        ({"models/m.sql": "{{ config(schema='billing', enabled=false) }} select 1"}, None),
        ({"models/m.sql": f"{{{{ config(schema='billing', enabled=not {IS_PROD}) }}}} select 1"}, None),
        (
            {
                "models/s.yml": f"sources: [{{name: b, schema: \"{{{{ 'billing' if {IS_PROD} else 'x' }}}}\", tables: [{{name: t}}]}}]"
            },
            "source_write",
        ),
        (
            {
                "models/s.yml": f'sources: [{{name: billing, config: {{enabled: "{{{{ ({IS_PROD}) | as_bool }}}}"}}, tables: [{{name: t}}]}}]'
            },
            "source_write",
        ),
    ],
)
def test_what_only_production_has(shop, files, expected):
    project = shop({**SHARED_FILE, **OPERATION, **BARE_SCHEMAS, **files})
    project.sql("create schema billing; create table billing.t as select 1 as a")
    assert refusals(operate(project, "delete from billing.t")) == [expected] * bool(expected)


SNAPSHOT = "{%% snapshot s %%}{{ config(target_schema=%s, unique_key='a', strategy='check', check_cols='all') }}select 1 as a{%% endsnapshot %%}"


@pytest.mark.parametrize(
    ("schema", "refused"),
    [
        ("var('history', 'history')", True),
        ("env_var('UNSET', '') or 'history'", True),
        ("var('history', 'dev_history')", False),
        ("'dbt_' ~ env_var('WHO') | replace('.', '_')", False),
        ("generate_schema_name('history')", False),
        ("this.schema", False),
    ],
)
def test_a_name_that_both_targets_get_is_productions_unless_it_is_named_as_devs(shop, monkeypatch, schema, refused):
    monkeypatch.setenv("WHO", "Ada.L")
    project = shop({**SHARED_FILE, "snapshots/s.sql": SNAPSHOT % schema})
    assert refusals(project.dex.dbt("snapshot", "--quiet")) == ["protected_schema"] * refused


def test_fixed_schemas_are_protected_where_productions_default_one_is_unknown(shop):
    profiles = SHARED_FILE["profiles.yml"].replace("analytics", "\"{{ env_var('UNSET') }}\"")
    project = shop({"profiles.yml": profiles, "snapshots/s.sql": SNAPSHOT % "'history'"})
    assert [finding.node for finding in project.dex.build("--quiet").findings] == ["snapshot.sandbox.s"]


def test_the_schemas_of_functions_and_stored_failures_follow_the_target(postgres):
    stored = {"not_null": {"config": {"store_failures": True, "schema": "{{ target.schema }}_failed"}}}
    files = {
        "dbt_project.yml": PROJECT_FILE + 'functions: {+schema: "{{ target.schema }}_udf"}',
        "functions/one.sql": "select 1",
        "functions/f.yml": "functions: [{name: one, returns: {data_type: int}}]",
        "models/t.yml": json.dumps(
            {"models": [{"name": "revenue", "columns": [{"name": "total", "data_tests": [stored]}]}]}
        ),
    }
    assert_clean(postgres.project(BARE_SCHEMAS | files).dex.build("--quiet", "--confirm"))


@pytest.mark.not_on_dbt_2("what it builds in memory ends with it")
def test_a_database_that_both_targets_attach(shop):
    profiles = PROFILES_FILE.replace("schema:", "attach: [{path: lake.v1.duckdb}], schema:")
    model = {"models/m.sql": "{{ config(database='lake', schema='marts') }} select 1 as a"}
    assert codes(shop({"profiles.yml": profiles, **BARE_SCHEMAS, **model}).dex.build("--quiet")) == ["protected_schema"]
    profiles = profiles.replace("path: lake.v1.duckdb", "path: ':memory:', alias: lake")
    assert_clean(shop({"profiles.yml": profiles, **BARE_SCHEMAS, **model}).dex.build("--quiet"))


def test_rights_on_productions_other_schemas_stay(postgres):
    model = {"models/m.sql": f"{{{{ config(schema='{postgres.prod}_x', enabled={IS_PROD}) }}}} select 1"}
    project = postgres.project({**OPERATION, **BARE_SCHEMAS, **model})
    assert refusals(operate(project, f"grant all on schema {postgres.prod}_x to public")) == ["protected_schema"]
    assert refusals(operate(project, f"revoke all on all tables in schema {postgres.raw} from public")) == [
        "source_write"
    ]
    assert refusals(operate(project, f"grant usage on schema {postgres.raw} to public")) == []


def test_one_postgres_under_two_names(postgres):
    project = postgres.project(schema=postgres.prod)
    profiles = json.loads(project.read("profiles.yml"))
    production = profiles["sandbox"]["outputs"]["prod"]
    for spelling, expected in (({"host": "LOCALHOST."}, ["production_target"]), ({"port": 1}, [])):
        profiles["sandbox"]["outputs"]["prod"] = production | spelling
        project.write({"profiles.yml": json.dumps(profiles)})
        assert refusals(project.dex.dbt("run", "--quiet")) == expected


def same(warehouse, ours, theirs, answer=None, database="shop"):
    asked = MagicMock(rows=MagicMock(side_effect=[answer or QueryError("no")]))
    servers = (warehouse.destination(profile).server for profile in (ours, theirs))
    return warehouse.same_server(asked, *servers, Relation(database, None))


def test_hosts_are_compared_as_they_resolve(monkeypatch):
    from dbt_dex_plugins.warehouses.postgres import Postgres

    known = {"db.test": "192.0.2.1", "alias.test": "192.0.2.1", "192.0.2.1": "192.0.2.1", "other.test": "192.0.2.2"}
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, _: [(0, 0, 0, "", (known.get(host, host), 0))])
    for warehouse in (Postgres(), Redshift(), Trino()):
        for theirs in ("DB.test.", "alias.test", "192.0.2.1", "other.test,db.test", "db-pooler.test"):
            assert same(warehouse, {"host": "db.test", "port": 6432}, {"host": theirs}), theirs
        assert not same(warehouse, {"host": "db.test"}, {"host": "other.test"})
    assert same(Postgres(), {"host": "/run/postgresql"}, {"host": "::1", "port": "5432"})
    tunnel = {"host": "127.0.0.1", "port": 5433}
    assert same(Postgres(), tunnel, {"host": "db.test"}, [("192.0.2.1", 5432)])
    assert not same(Postgres(), tunnel, {"host": "db.test"}, [("192.0.2.2", 5432)])


def test_a_snowflake_account_has_many_spellings():
    def is_ours(account):
        return same(Snowflake(), {"account": "acme-prod-eu"}, {"account": account}, [("XY123", "ACME", "PROD_EU")])

    spellings = [
        "ACME-Prod_EU",
        "acme-prod_eu.privatelink",
        "https://acme-prod-eu.snowflakecomputing.com/",
        "xy123.eu-west-1",
    ]
    assert all(map(is_ours, spellings)) and not any(map(is_ours, ["acme-dev", "xy124.eu-west-1"]))


def test_databricks_workspaces_share_unity_catalog_and_not_their_own_metastore():
    one, other = {"host": "a.test"}, {"host": "b.test"}
    assert same(Databricks(), one, other) and not same(Databricks(), one, other, database="hive_metastore")
    assert same(Databricks(), one, {"host": "https://A.test/"}, database="hive_metastore")


def test_a_duckdb_database_under_two_names(tmp_path):
    (tmp_path / "a.duckdb").touch()
    (tmp_path / "b.duckdb").hardlink_to(tmp_path / "a.duckdb")
    a, b, c = ({"path": tmp_path / f"{name}.duckdb"} for name in "abc")
    assert same(DuckDB(), a, b) and not same(DuckDB(), a, c)
    assert DuckDB().destination({"path": "md:"}) == DuckDB().destination({"path": "motherduck:my_db?x=1"})
