"""A seed may load a source only where that replaces no one else's rows."""

import shutil

import pytest

from dbt_dex.testing import PROJECT_FILE
from tests.support.common import git, only, plain_dbt
from tests.support.guarding import BARE_SCHEMAS, refusals

HEADER = "id,customer_id,status,cents\n"
SAMPLE = HEADER + "1,1,tëst,1000\n2,1,,250\n"


def seeding(engine, rows=SAMPLE, vars="{}", **files):
    settings = f"{PROJECT_FILE}vars: {vars}\nseeds: {{+schema: {engine.raw}}}\n"
    return engine.project({**BARE_SCHEMAS, "seeds/orders.csv": rows, "dbt_project.yml": settings, **files})


def seed(project, *flags):
    return refusals(project.dex.dbt("seed", "--quiet", "--no-verify", *flags))


def count(engine):
    return engine.sql(f"select count(*) from {engine.raw}.orders")[0][0]


@pytest.mark.parametrize(
    "rows",
    [SAMPLE, "id,status\n1,sample\n", HEADER + "1,1,test,1000\n2,1,test,250\n3,2,cancelled,900\n4,2,test,1\n"],
    ids=["fewer rows", "other columns", "other values of the same length"],
)
def test_a_seed_does_not_replace_a_real_source(engine, rows):
    project = seeding(engine, rows)
    assert seed(project) == seed(project, "--full-refresh") == ["source_write"]
    assert count(engine) == 3


def test_a_seed_loads_a_table_that_is_absent_and_then_its_own(engine):
    project = seeding(engine)
    engine.sql(f"drop table {engine.raw}.orders", "select 1")
    assert seed(project) == []
    project.write({"seeds/orders.csv": "id,other\n7,x\n"})
    assert seed(project, "--full-refresh") == [] and count(engine) == 1
    # A loader has taken the table over since.
    engine.sql(f"insert into {engine.raw}.orders values (8, 'real')", "select 1")
    assert seed(project) == ["source_write"] and count(engine) == 2


def test_a_table_that_plain_dbt_loaded_is_known_by_the_file_or_its_history(engine):
    typed = "id,at,flag,price,note\n1,2025-01-02 03:04:05,true,1.25, a b\n2,,false,0.1,null\n"
    project = seeding(engine, typed)

    def load_and_forget():
        project.write({"seeds/orders.csv": typed})
        assert plain_dbt(project, "seed", "--full-refresh")[0].success
        shutil.rmtree(project.root / ".dex/cache", ignore_errors=True)

    load_and_forget()
    project.write({"seeds/orders.csv": f"{typed}3,,true,2,more\n"})
    assert seed(project) == [] and count(engine) == 3
    load_and_forget()
    for args in (["init"], ["add", "seeds"], ["commit", "-m", "start"]):
        git(project.root, *args)
    project.write({"seeds/orders.csv": typed.replace("1.25", "9")})
    assert seed(project) == []


def test_a_listed_source_and_the_targets_own_schema_may_be_replaced(postgres):
    assert seed(seeding(postgres, vars="{dex_writable_sources: [shop.orders]}")) == [] and count(postgres) == 2
    own = postgres.project({"seeds/orders.csv": HEADER + "5,5,x,5\n"}, schema=postgres.raw)
    assert seed(own) == [] and count(postgres) == 1


def test_a_full_refresh_of_its_own_table_keeps_productions_view(postgres):
    project = seeding(postgres)
    assert plain_dbt(project, "build", "-t", "prod", "-s", "orders")[0].success
    assert plain_dbt(project, "run", "-t", "prod")[0].success
    assert (seed(project), seed(project, "--full-refresh")) == ([], ["protected_schema"])
    assert postgres.sql(f"select count(*) from {postgres.prod}.stg_orders") == [(2,)]


def test_a_plan_and_a_review_say_so_before_it_is_merged(postgres):
    project = seeding(postgres, **{".gitignore": "target\nlogs\n"})
    (project.root / "seeds/orders.csv").unlink()
    assert "not this seed's" in only(project.plan({"seeds/orders.csv": SAMPLE}), "source_write").message
    for args in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "start"]):
        git(project.root, *args)
    project.write({"seeds/orders.csv": SAMPLE})
    assert refusals(project.dex.ci("main")) == ["source_write"]
