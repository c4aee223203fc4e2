"""The comparison of two sets of rows, held to a plain Python one."""

import random
import secrets
from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import duckdb
import pytest

from dbt_dex.rows.comparison import Comparison, Side
from dbt_dex_plugins.warehouses.duckdb import DuckDB
from dbt_dex_plugins.warehouses.postgres import Postgres
from tests.rows.values import POSTGRES_TYPES, TYPES


def database_over(connection, warehouse):
    def cursor(sql):
        found = connection.cursor()
        found.execute(sql)
        return found

    return SimpleNamespace(
        warehouse=warehouse, quote='"{}"'.format, cursor=cursor, scan=lambda sql: cursor(sql).fetchall()
    )


@pytest.fixture(scope="module")
def duck():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield database_over(connection, DuckDB())


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def database(request, duck, servers):
    if request.param == "duckdb":
        yield duck
        return
    import psycopg2

    (profile, sql), name = servers("postgres"), f"types_{secrets.token_hex(4)}"
    sql(f"create database {name}")
    connection = psycopg2.connect(host="127.0.0.1", port=profile["port"], user="admin", dbname=name)
    connection.autocommit = True
    found = database_over(connection, Postgres())
    found.cursor(f"set jit = off; {POSTGRES_TYPES}")
    yield found
    connection.close()


def compare(database, old, new, key=()):
    return comparison(database, old, new, key).run()


def comparison(database, old, new, key=()):
    """Each side is rows of SQL values, or a select."""
    sides = []
    for rows in (old, new):
        selects = ("select " + ", ".join(f"{value} as c{at}" for at, value in enumerate(row)) for row in rows)
        sql = rows if isinstance(rows, str) else " union all ".join(selects)
        sides.append(Side(sql, database.warehouse.describe(database, sql)))
    return Comparison(database, *sides, key)


@pytest.mark.parametrize("key", [(), ("c0",)])
def test_no_two_values_of_any_type_are_taken_for_each_other(database, key):
    for kind, values in TYPES[database.warehouse.dialect]:
        pairs = list(combinations([*values, f"cast(null as {kind})"], 2))
        old = [(at, value) for at, (value, _) in enumerate([*pairs, *zip(values, values, strict=True)])]
        new = [(at, value) for at, (_, value) in enumerate([*pairs, *zip(values, values, strict=True)])]
        found = compare(database, old, new, key)
        assert (found.columns, found.changed or found.added) == ({"c1": len(pairs)}, len(pairs)), (kind, values)


def test_the_types_are_all_that_there_are(database):
    types = TYPES[database.warehouse.dialect]
    used = " ".join(
        each.type for each in database.warehouse.describe(database, "select " + ", ".join(v[0] for _, v in types))
    )
    listed = {
        "duckdb": "select distinct logical_type from duckdb_types() where logical_type not in ('NULL', 'TYPE', 'LIST', 'ARRAY', 'TUPLE')",
        "postgres": "select format_type(oid, -1) from pg_type where typtype = 'b' and typcategory not in ('A', 'Z')"
        " and typname !~ '^(reg|.id$|xid8|aclitem|gtsvector|refcursor)|_snapshot$'",
    }
    assert [name for (name,) in database.scan(listed[database.warehouse.dialect]) if name not in used] == []


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_of_any_types_compare_as_in_plain_python(database, seed):
    rng = random.Random(seed)
    for _ in range(12):
        types = rng.sample(TYPES[database.warehouse.dialect], rng.randint(1, 3))
        domains = [
            ["cast(null as int)", 1, 2, 3, 4],
            *([f"cast(null as {kind})", *rng.sample(values, 2)] for kind, values in types),
        ]
        old = [tuple(map(rng.choice, domains)) for _ in range(rng.randint(2, 6))]
        new = edited(old, domains, rng)
        key = rng.choice([(), (0,), (0, 1)])
        found = compare(database, old, new, [f"c{at}" for at in key])
        gone, come = Counter(old) - Counter(new), Counter(new) - Counter(old)
        assert (found.rows_before, found.rows_after, found.moved) == (len(old), len(new), bool(gone or come)), (
            old,
            new,
        )
        assert (found.removed + (found.changed or 0), found.added + (found.changed or 0)) == (
            gone.total(),
            come.total(),
        )
        suspects = rng.sample([f"c{at}" for at in range(len(domains))], 2)
        if (most := comparison(database, old, new).moved_at_most(suspects)) is not None:
            kept = [at for at in range(len(domains)) if f"c{at}" not in most]
            assert Counter(tuple(row[at] for at in kept) for row in old) == Counter(
                tuple(row[at] for at in kept) for row in new
            )
        assert (most == set()) == (not found.moved)
        if not found.rows_moved:
            # What reads only the other columns is not compared, so together they must be the same.
            others = [at for at in range(len(domains)) if f"c{at}" not in found.columns]
            assert Counter(tuple(row[at] for at in others) for row in old) == Counter(
                tuple(row[at] for at in others) for row in new
            )
        keyed = [{row[0]: row for row in rows if row[0] != domains[0][0]} for rows in (old, new)]
        if key == (0,) and [*map(len, keyed)] == [len(old), len(new)]:
            both = [(keyed[0][each], keyed[1][each]) for each in keyed[0].keys() & keyed[1].keys()]
            assert found.columns == Counter(f"c{at}" for a, b in both for at in range(len(a)) if a[at] != b[at])


def edited(rows, domains, rng):
    rows = [list(row) for row in rng.sample(rows, len(rows))]
    for how in rng.sample(["nothing", "value", "swap", "drop", "copy"], rng.randint(1, 2)):
        at, row = rng.randrange(len(domains)), rng.choice(rows)
        if how == "value":
            row[at] = rng.choice(domains[at])
        elif how == "swap":
            row[at], rows[0][at] = rows[0][at], row[at]
        elif how != "nothing":
            rows.remove(row) if how == "drop" else rows.append(list(row))
    return [tuple(row) for row in rows]


@pytest.mark.parametrize("key", [(), ("c0",)])
def test_noise_is_named_and_is_no_change(database, key):
    def noisy(*pairs):
        found = compare(database, *([(at, pair[side]) for at, pair in enumerate(pairs)] for side in (0, 1)), key)
        return not found.moved and found.noisy == ["c1"]

    left_over = ("0::float8", "0.1::float8 + 0.2::float8 - 0.3::float8")
    assert noisy(("0.3::float8", "0.1::float8 + 0.2::float8")) and noisy(("0.1::float8", "0.1::real"))
    assert noisy(left_over, ("5::float8", "5::float8")) and not noisy(left_over)
    assert noisy(("array[0.3::float8]", "array[0.1::float8 + 0.2::float8]"))
    assert not noisy(("array[0.3::float8]", "array[0.3000001::float8]"))


def test_noise_across_a_rounding_edge_is_no_change_without_a_key(duck):
    rows = "select range % 2 as c0, (1 + range / 7) * {} as c1 from range(20000)"
    assert not compare(duck, rows.format("1"), rows.format("(1 + 1e-14)")).moved
    assert compare(duck, rows.format("1"), rows.format("(1 + 1e-10)")).columns == {"c1": 20000}


@pytest.mark.parametrize("key", [(), ("c0",)])
def test_values_of_two_types_are_compared_by_what_they_are(duck, key):
    def changed(old, new):
        return compare(duck, [(1, old)], [("1::bigint", new)], key).moved

    moment = "'2025-01-01 00:00:00.123456'::timestamp"
    assert not changed(moment, "'2025-01-01 00:00:00.123'::timestamp_ms") and changed(
        moment, "'2025-01-01 00:00:00.125'::timestamp_ms"
    )
    assert not changed("10::hugeint", "10::decimal(38,10)") and changed(
        f"{10**27 + 1}::hugeint", f"{10**27}::decimal(38,10)"
    )
    assert not changed("1.50::decimal(38,2)", "1.5::decimal(9,4)") and changed("0::int", "-1::hugeint")
    assert not changed("date '2025-01-01'", "timestamp '2025-01-01'") and changed("1", "'01'")
    assert not changed("[{'a': 0.3::double}]", "[{'a': 0.1::double + 0.2}]") and not changed(
        "map {1: 0.3::double}", "map {1: 0.1::double + 0.2}"
    )


def test_without_a_key_a_wide_table_takes_a_few_queries(duck):
    asked = []
    counting = SimpleNamespace(**vars(duck) | {"scan": lambda sql: asked.append(sql) or duck.scan(sql)})
    rows = (
        "select range as c0, {} as c1, " + ", ".join(f"range % {n} as c{n}" for n in range(2, 100)) + " from range(9)"
    )
    assert compare(counting, rows.format("range"), rows.format("8 - range")).columns == {"c1": 8} and len(asked) == 4
