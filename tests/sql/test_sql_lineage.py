import itertools
import random

import duckdb
import pytest

from dbt_dex.sql.lineage import trace
from dbt_dex.sql.traces import InputTable, Untraceable
from tests.support.refactoring import side

TABLES = {"a": ["id", "x", "s", "arr"], "b": ["id", "y", "z"], "mixed": ["Name", "name", "NAME"], "open": None}


def traced(sql, dialect="duckdb"):
    return trace(sql, dialect, lambda name: InputTable(name[-1], TABLES[name[-1]]) if name[-1] in TABLES else None)


def origins(field):
    marks = {"copied": "", "derived": "~", "aggregated": "+", "counted": "#"}
    return (
        " ".join(sorted(f"{table}.{column}{marks[how]}" for table, column, how in field.origins)) + "?" * field.unknown
    )


CASES = [
    ("select * from b union all select id, x, x + 1 from a", {"id": "a.id b.id", "y": "a.x b.y", "z": "a.x~ b.z"}),
    ("select id, x from a union all by name select * from b", {"id": "a.id b.id", "x": "a.x", "y": "b.y", "z": "b.z"}),
    ("select id from a except select y from b", {"id": "a.id"}),
    ("unpivot b on y, z into name n value v", {"id": "b.id", "n": "", "v": "b.y b.z"}),
    ("select * from b unpivot (v for n in (y, z))", {"id": "b.id", "n": "", "v": "b.y b.z"}),
    ("select e from a, unnest(arr) as u(e)", {"e": "a.arr~"}),
    ("select l.* from a, lateral (select x + 1 as w) as l", {"w": "a.x~"}),
    ("select s.f, a.s.g as h from a", {"f": "a.s~", "h": "a.s~"}),
    ("select * exclude (s, arr) replace (id + x as id) from a", {"id": "a.id~ a.x~", "x": "a.x"}),
    ("select * rename (y as q) from b", {"id": "b.id", "q": "b.y", "z": "b.z"}),
    ("select rank() over w as r from b window w as (order by z) qualify r = 1", {"r": "b.z~"}),
    ("select (select max(y) from b where b.id = a.id) as m from a", {"m": "a.id~ b.id~ b.y+"}),
    ("select x + 1 as p, p * 2 as q from a", {"p": "a.x~", "q": "a.x~"}),
    ("select id from a full join b using (id)", {"id": "a.id~ b.id~"}),
    ("select id from a right join b using (id)", {"id": "b.id"}),
    ("select count(distinct x) + 1 as n, count(*) as m, min(x) as low from a", {"n": "a.x#", "m": "", "low": "a.x+"}),
    ("with c as (select count(x) as n, max(x) as m from a) select n + m as k from c", {"k": "a.x# a.x+"}),
    (
        "select list_transform(arr, x -> x + id) as l, [x for x in arr] as k from a",
        {"l": "a.arr~ a.id~", "k": "a.arr~"},
    ),
    ("select to_json(b) as j from b", {"j": "b.id~ b.y~ b.z~"}),
    ("select columns('^[yz]') from b", {"y": "b.y", "z": "b.z"}),
    ("select id, max(columns('^[yz]')) from b group by all", {"id": "b.id", "y": "b.y+", "z": "b.z+"}),
    ("select columns(* exclude (id)) + id from b", {"y": "b.id~ b.y~", "z": "b.id~ b.z~"}),
    ("select min(columns(b.*)) from a join b using (id)", {"id": "b.id+", "y": "b.y+", "z": "b.z+"}),
    (r"""select min(columns('([yz])')) as "low_\1" from b""", {"low_y": "b.y+", "low_z": "b.z+"}),
    ("select columns(['Z', 'y'])::text from b", {"y": "b.y~", "z": "b.z~"}),
    ("select coalesce(*columns('[yz]')) as c from b", {"c": "b.y~ b.z~"}),
    ("select x, c.z from (((a join b on true)) join b as c on true)", {"x": "a.x", "z": "b.z"}),
    ("select t.x, t.y from ((a join b using (id))) as t", {"x": "a.x", "y": "b.y"}),
    ("select w, y from (((select x as w from a) s join b on true) cross join a)", {"w": "a.x", "y": "b.y"}),
    ("select id from a right join (b join (select 1 as k) c on true) using (id)", {"id": "b.id"}),
    ("select c.id from a join b full join (select x as id from a) c using (id) on true", {"id": "a.x"}),
    ("with a as (select y as x from b) select x from a", {"x": "b.y"}),
    ("with recursive r(p, q) as (select id, x from a union select q, p from r) select p from r", {"p": "a.id a.x"}),
    ("select k from (values (1), (2)) as t(k)", {"k": ""}),
    ("select X from A", {"x": "a.x"}),
    ("select w from open", {"w": "open.w"}),
    ("select w, nowhere.v from elsewhere", {"w": "elsewhere.w?", "v": "elsewhere.nowhere~?"}),
    (
        "select x.upper() as u, a.id.abs().abs() as v, #2 as w, list_transform(arr, x -> x.f()) as l from a",
        {"u": "a.x~", "v": "a.id~", "w": "a.x~", "l": "a.arr~"},
    ),
    ("select missing from a", {"missing": "?"}),
    ("select c from read_csv('f.csv')", {"c": "?"}),
]


@pytest.mark.parametrize(("sql", "expected"), CASES)
def test_outputs_are_traced(sql, expected):
    assert {output.name: origins(output) for output in traced(sql).outputs} == expected


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", 'select NAME as p, "Name" as q from mixed', ["mixed.name", "mixed.Name"]),
        ("snowflake", 'select name as p, "name" as q from mixed', ["mixed.NAME", "mixed.name"]),
        ("bigquery", "select e, e.f from a, unnest(a.arr) as e", ["a.arr~", "a.arr~"]),
        ("bigquery", "select * except (id, y) from b", ["b.z"]),
        ("snowflake", 'select f.value from a, lateral flatten(input => "arr") as f', ["a.arr~"]),
        ("databricks", "select e from a lateral view explode(arr) t as e", ["a.arr~"]),
        ("postgres", "select * from b join a using (id)", ["b.id", "b.y", "b.z", "a.x", "a.s", "a.arr"]),
    ],
)
def test_each_warehouse_has_its_own_rules(dialect, sql, expected):
    assert [origins(output) for output in traced(sql, dialect).outputs] == expected


def test_columns_that_the_data_names_are_matched_to_the_warehouses():
    fields = traced("select * from (pivot b on y using sum(z))").outputs_named(["id", "red"])
    assert [origins(field) for field in fields] == ["b.id", "b.y~ b.z+"]


def test_a_wrong_count_of_columns_is_unknown_and_not_a_guess():
    assert [field.unknown for field in traced("select unnest(s), x from a").outputs_named(["f", "g", "x"])] == [
        True,
        True,
        False,
    ]


def test_uses_have_their_place_and_clause():
    sql = "select y, sum(z) from b join a on b.id = a.id where é.x or x > 1 group by 1 order by y".replace(
        "é.x", "'é' = ''"
    )
    found = traced(sql)
    assert {(sql[slice(*use.span)], use.clause) for use in found.uses} == {
        *[("y", "select"), ("z", "aggregate"), ("id", "join"), ("x", "filter"), ("y", "group"), ("y", "order")]
    }
    assert {origin[:2] for origin in found.result.row_origins} == {("a", "id"), ("b", "id"), ("a", "x"), ("b", "y")}


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ("select t.y as other from b as t join a as u on t.id = u.id", True),
        ("select * from (select Y from b join a using (id))", True),
        ("select z from b join a using (id)", False),
        ("select y from b left join a using (id)", False),
        ("select distinct y from b join a using (id)", False),
    ],
)
def test_shapes_ignore_names_and_nothing_else(other, same):
    first, second = traced("select y from b join a using (id)"), traced(other)
    assert ((first.outputs[0].shape, first.result.rows) == (second.outputs[0].shape, second.result.rows)) is same


@pytest.mark.parametrize(
    "sql",
    [
        "select t.x from (a «|left »join b on true) as t",
        "select x from ((a join b on y > «1|2») join b as c on true)",
        "select max(columns(c -> c like '«y|z»')) from b",
        "select struct_pack(*columns(* exclude («y|z»))) as s from b",
        "select «max|min»(columns('y')) from b",
    ],
)
def test_a_difference_shows_in_the_shapes(sql):
    runs = [traced(side(sql, which)) for which in (1, 2)]
    assert len({(run.outputs_named(["x"])[0].shape, run.result.rows) for run in runs}) == 2


@pytest.mark.parametrize("seed", range(40))
def test_joins_nested_at_random_have_the_columns_that_duckdb_gives(seed):
    rng, count = random.Random(seed), itertools.count()

    def entry(depth):
        if not depth or rng.random() < 0.2:
            at = next(count)
            return f"(select id, y as y{at} from b) as t{at}"
        joined = f"({entry(depth - 1)} {rng.choice(['', 'left', 'right'])} join {entry(depth - 1)} using (id))"
        return rng.choice([joined, f"({joined})", f"{joined} as g{next(count)}"])

    sql = f"select * from {entry(3)}"
    names = duckdb.sql(f"with b as (select 1 as id, 2 as y) {sql}").columns
    assert [(each.name, origins(each)) for each in traced(sql).outputs] == [
        (name, "b.id" if name == "id" else "b.y") for name in names
    ]


def test_a_long_union_needs_no_recursion():
    assert origins(traced(" union all ".join(["select x from a"] * 1500)).outputs[0]) == "a.x"


@pytest.mark.parametrize("sql", ["select from where (", "select 1; select 2", "drop table a", "", "select 'open"])
def test_what_is_not_one_select_is_untraceable(sql):
    with pytest.raises(Untraceable):
        traced(sql)
