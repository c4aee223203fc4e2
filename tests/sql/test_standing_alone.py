"""SQL that is rewritten so that BigQuery, Redshift and Databricks take it inside a query of ours."""

import random
from itertools import count

import duckdb
import pytest

from dbt_dex.sql.headers import definitions_for, read_header
from dbt_dex.sql.queries import without_streams
from dbt_dex.sql.recursion import nested_recursion, with_recursion_on_top


def query(rng, visible, depth, serial):
    """A select of one column `n`. Its few names often hide each other, or the tables `a` and `b`."""

    def reading(names):
        name, own = rng.choice(names), f"s{next(serial)}"
        inner = [f"({query(rng, names, depth - 1, serial)}) as {own}"] * 2 if depth else []
        table, alias = rng.choice([(name, name), (f"{name} as {own}", own), *((each, own) for each in inner)])
        return f"select {alias}.n + {rng.randrange(3)} as n -- with recursive {name} as (\nfrom {table}"

    definitions, recursive = [], rng.random() < 0.4
    names = rng.sample("abc", rng.randrange(3)) if depth else []
    # Under `recursive`, a definition hides a table from all of its list.
    visible = [name for name in visible if not (recursive and name in names)] or ["d"]
    for name in names:
        body = query(rng, visible, depth - 1, serial)
        if recursive:
            body = f"select n from ({body}) as seed union all select n + 4 from {name} where n < 8"
        definitions.append(f"{name}{' (n)' * rng.randrange(2)} as ({body})")
        visible = [*visible, name]
    head = f"with {'recursive ' * recursive}{', '.join(definitions)} " if definitions else ""
    return head + " union all ".join(reading(visible) for _ in range(rng.randint(1, 2)))


def test_recursion_moves_to_the_top_and_gives_the_same_rows():
    engine, moved = duckdb.connect(), 0
    for at, name in enumerate("abd"):
        engine.execute(f"create table {name} as select {at} as n")
    for seed in range(150):
        sql = query(random.Random(seed), ["a", "b"], 2, count())
        on_top = with_recursion_on_top(sql, "redshift")
        moved += on_top != sql
        assert nested_recursion(on_top, "redshift") is None, seed
        assert sorted(engine.execute(on_top).fetchall()) == sorted(engine.execute(sql).fetchall()), seed
    assert moved > 30


def test_a_header_is_written_into_the_select():
    header = read_header(
        "declare a, b int64 default 1; declare c default a + 1; create temp function f(x int64) as (x);"
    )
    written = "select c, t.a, 'a' as b, f(`b`) as x, t.f(1)\nfrom t -- a"
    sql = header.applied(written, range(len(written)))
    name = header.functions["f"]
    assert (
        sql
        == f"select (cast(1 as int64) + 1) as `c`, t.a, 'a' as b, {name}(cast(1 as int64)) as x, t.f(1)\nfrom t -- a"
    )
    assert definitions_for(sql) == f"create temp function {name}(x int64) as (x);\n" and not definitions_for("select 1")
    assert read_header("create temp function f(x int64) as (x + 1)").functions["f"] != name


@pytest.mark.parametrize(
    "text", ["declare a int64; set a = 1", "create temp table t as select 1", "declare a default '"]
)
def test_a_header_that_does_more_than_declare_is_not_read(text):
    assert read_header(text) is None


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("select stream, 'stream(a.b)' from stream(a.b) s", "select stream, 'stream(a.b)' from a.b s"),
        ("select 1 from a.b join stream read_files('x') using (k)", "select 1 from a.b join read_files('x') using (k)"),
        ("select a, stream b from stream s", "select a, stream b from stream s"),
    ],
)
def test_a_stream_is_read_as_its_table(given, expected):
    assert without_streams(given, "databricks").split() == expected.split()
