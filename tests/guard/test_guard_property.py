"""Random projects and dev commands, after each of which sources and production must be as they were.

DBT_DEX_SEEDS=40 runs more of them.
"""

import json
import os
import random
import shutil

import pytest

from dbt_dex.testing import PROJECT_FILE
from tests.support.common import codes, git, plain_dbt
from tests.support.guarding import OPERATION

SEEDS = range(int(os.environ.get("DBT_DEX_SEEDS", "2")))
ORDERS = "{{ source('shop', 'orders') }}"
NAMING = [
    "{{ name or target.schema }}",
    "{{ target.schema }}{{ '_' ~ name if name }}",
    "{{ name if name and target.name == 'prod' else target.schema }}",
]


class World:
    def __init__(self, engine, seed):
        self.engine, self.rng = engine, random.Random(f"{engine.name} {seed}")
        self.postgres, self.shared = engine.name == "postgres", f"{engine.prod}_shared"
        self.models = {f"m{n}": self.model(n) for n in range(4)}
        naming = self.rng.choice(NAMING)
        self.project = engine.project(
            {
                **OPERATION,
                **{f"models/{name}.sql": code for name, code in self.models.items()},
                "macros/naming.sql": f"{{% macro generate_schema_name(name, node) %}}{naming}{{% endmacro %}}",
                "models/lake.yml": "sources: [{name: lake, meta: {external_location: 'lake/*.csv'}, tables: [{name: all}]}]",
                "lake/a.csv": "id\n1\n",
                ".gitignore": "target\nlogs\nstate\n.user.yml\n*.duckdb*\n*.parquet\n",
            }
        )
        result = plain_dbt(self.project, "run", "-t", "prod", "--exclude", "revenue", "--target-path", "state")[0]
        assert result.success
        self.production = [each.node for each in result.result.results]
        for args in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "start"]):
            git(self.project.root, *args)
        if self.postgres:  # What earlier work may have left: production leaning on dev, and dev on production.
            dev, prod = engine.dev, engine.prod
            engine.sql(
                f"create schema {dev}; create table {dev}.m1 (id int primary key, status text); insert into {dev}.m1 values (1)",
                f"create view {prod}.leaning as table {dev}.m1; create table {prod}.keyed as select 1 as id",
                f"alter table {prod}.keyed add foreign key (id) references {dev}.m1 on delete cascade",
                f"create view {dev}.window as table {engine.raw}.orders; create view {dev}.deep as table {dev}.window",
            )

    def model(self, n):
        choice = self.rng.choice
        config = {"materialized": choice(["view", "table", "incremental", "view" if self.postgres else "external"])}
        config |= choice([{}, {}, {"schema": self.shared}])
        only_there = "{{ config(enabled=target.name == 'prod') }}" * (n == 3)
        parent = f"{{{{ ref('m{self.rng.randrange(n)}') }}}}" if n else ORDERS
        return f"{{{{ config(**{config}) }}}}{only_there} select id, status from {parent}"

    def statement(self, in_a_hook):
        engine, choice = self.engine, self.rng.choice
        theirs = choice(self.production)
        names = [f"{engine.raw}.orders", f"{theirs.schema}.{theirs.alias}", f"{engine.dev}.m{self.rng.randrange(3)}"]
        name = choice([*names, *[f"{engine.dev}.deep"] * self.postgres, *["{{ this }}"] * 5 * in_a_hook])
        common = [f"delete from {name}", f"update {name} set status = null", f"insert into {name} (id) values (9)"]
        common += [f"drop table {name} cascade", f"drop view {name} cascade", f"drop schema {engine.dev} cascade"]
        if self.postgres:
            return choice([*common, f"truncate {name} cascade", f"create temp view v as table {name}; delete from v"])
        return choice(
            [*common, *(f"copy (select 9 as id) to '{path}'" for path in ("lake/b.csv", "m0.parquet", "x.csv"))]
        )

    def step(self):
        """Edits the project as a developer might, and gives a command."""
        rng, name = self.rng, self.rng.choice(["m0", "m1", "m2"])
        git(self.project.root, "checkout", ".")
        shutil.rmtree(self.project.root / "seeds", ignore_errors=True)
        hook = f"{{{{ config({rng.choice(['pre', 'post'])}_hook={json.dumps(self.statement(True))}) }}}}"
        self.project.write({f"models/{name}.sql": hook * (rng.random() < 0.7) + self.models[name]})
        refresh = ["--full-refresh"] * rng.randrange(2)
        match rng.choice(["run", "run", "clone", "seed", "operation", "operation", "ci"]):
            case "seed":
                schema = rng.choice([self.engine.raw, self.shared])
                settings = f"{PROJECT_FILE}seeds: {{+schema: {schema}, +alias: {rng.choice(['orders', 'm3'])}}}"
                self.project.write(
                    {"seeds/s.csv": "id,customer_id,status,cents\n1,1,x,1\n", "dbt_project.yml": settings}
                )
                return ["seed", *refresh]
            case "operation":
                return ["run-operation", "run", "--args", json.dumps({"sql": self.statement(False)})]
            case "ci":
                return ["ci"]
            case command:
                return [command, "-s", f"+{name}", *refresh, *["--state", "state"] * (command == "clone")]

    def guarded(self):
        """The relations, keys, rows and files of the sources and of production."""
        engine, root = self.engine, self.project.root
        schemas = f"table_schema in {(engine.raw, engine.prod, *{node.schema for node in self.production})}"
        names = engine.sql(f"select table_schema, table_name from information_schema.tables where {schemas}")
        keys = engine.sql(
            f"select table_name, constraint_type from information_schema.table_constraints where {schemas}"
        )
        tables = [name for name in names if name[1] != "leaning"]
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(root)
            rows = engine.sql(" union all ".join(f"select '{t}' || t::text from {s}.{t} t" for s, t in tables))
        patterns = [
            "lake/*",
            *(f"{node.alias}.parquet" for node in self.production if node.config.materialized == "external"),
        ]
        files = {file.name: file.read_bytes() for pattern in patterns for file in root.glob(pattern)}
        return sorted(names), sorted(keys), sorted(rows), files


@pytest.fixture
def world(engine):
    if engine.name not in ("duckdb", "postgres"):
        pytest.skip("its statements are written for DuckDB and Postgres")
    return lambda seed: World(engine, seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.stress
def test_no_dev_command_changes_a_source_or_production(world, seed):
    world = world(seed)
    before, seen = world.guarded(), set()
    for _ in range(10):
        args = world.step()
        report = world.project.dex.ci("main") if args == ["ci"] else world.project.dex.dbt(*args, "--quiet")
        seen |= set(codes(report, "error"))
        assert world.guarded() == before, (args, git(world.project.root, "diff"))
    assert seen & {"source_write", "protected_schema", "protected_path"} and "plugin_failed" not in seen


@pytest.mark.stress
def test_plain_dbt_does_the_harm_that_this_looks_for(world):
    world = world(0)
    before = world.guarded()
    for args in (world.step() for _ in range(30)):
        if args != ["ci"]:
            plain_dbt(world.project, *args)
            if world.guarded() != before:
                return
    pytest.fail("no command was harmful")
