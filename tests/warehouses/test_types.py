"""Each warehouse's own types and names, as macros see them and as our SQL handles them."""

import pytest

from tests.support.branches import branch, start
from tests.support.common import only, plain_dbt
from tests.support.teams import CLOUD, checked, measuring, on

MOMENT = "cast('2024-01-01 10:00:00.100' as timestamp)"
USUAL = [
    "1",
    "cast(1.25 as decimal(10, 2))",
    "cast('a' as varchar(10))",
    "cast(1.5 as double precision)",
    "true",
    "cast('2024-01-01' as date)",
    MOMENT,
]
VALUES = {
    "duckdb": [*USUAL, "[1, 2]", "{'a': 1}"],
    "postgres": [
        *USUAL,
        "cast('a' as text)",
        "cast(1 as numeric)",
        "cast('a' as char(3))",
        f"cast({MOMENT} as timestamptz)",
    ],
    "redshift": [*USUAL, "cast(1 as bigint)", "cast('a' as char(3))", f"cast({MOMENT} as timestamptz)"],
    "snowflake": [
        "cast(1 as number(38, 0))",
        USUAL[1],
        "'a'",
        *USUAL[3:],
        "parse_json('{}')",
        f"cast({MOMENT} as timestamp_tz)",
    ],
    "databricks": [
        *USUAL[:2],
        *USUAL[4:],
        *"'a'|1.5d|1.5f|array(1, 2)|map('a', 1)|parse_json('{}')|x'61'|named_struct('a', 1.5d, 'b c', 'x')".split("|"),
    ],
    "bigquery": [
        *USUAL[4:],
        *"1|1.5|'a'|numeric '1.5'|b'a'|[1, 2]|json '{}'|time '10:00:00'|datetime '2024-01-01'".split("|"),
        *("struct(1.5 as a, struct('x' as c) as b)", "[struct(1 as a)]"),
    ],
}
SEEN = "[c.name, c.dtype, c.data_type, c.is_string(), c.is_numeric(), c.is_integer(), c.is_float(), c.mode, c.fields | list | length]"


def every_type(engine):
    return "select " + ", ".join(f"{value} as c{at}" for at, value in enumerate(VALUES[engine.name]))


@on(*VALUES)
def test_macros_see_the_columns_that_the_adapter_gives(engine):
    from dbt_dex.engine.parsing.parser import Parser
    from dbt_dex.engine.session import open_session

    looking = f"select 1 as a\n{{% for c in adapter.get_columns_in_relation(ref('typed')) %}}-- {{{{ {SEEN} }}}}\n{{% endfor %}}"
    project = engine.project(
        {"models/typed.sql": "{{ config(materialized='table') }}" + every_type(engine), "models/looking.sql": looking}
    )
    with open_session(project.dex.scope) as session:
        parsed = Parser(session, "plan").parse({}).project
        planned = parsed.bind(parsed.nodes["model.sandbox.looking"]).sql
    result, printed = plain_dbt(project, "run", "--select", "+looking")
    assert result.success, printed
    assert planned.splitlines() == result.result.results[-1].node.compiled_code.splitlines()


@on(*CLOUD)
@pytest.mark.parametrize("key", ["", "{{ config(unique_key='id') }}"], ids=["keyless", "keyed"])
def test_every_type_is_compared_and_profiled(engine, key):
    rows = f"{key} select o.id, t.*, o.cents from {{{{ source('shop', 'orders') }}}} as o cross join ({every_type(engine)}) as t"
    project = start(engine.project({"models/typed.sql": rows}))
    dex = measuring(project)
    assert checked(dex.build("--quiet", "--confirm", "--select", "typed")).ok
    assert checked(dex.profile("typed")).data["tables"][0]["rows"] == 3 and checked(dex.snapshot()).ok
    branch(project, {"models/typed.sql": rows.replace("o.cents", "o.cents + 0 as cents")})
    assert checked(dex.review("main")).data["verdict"] == "same"
    branch(project, {"models/typed.sql": rows.replace("o.cents", "o.cents + o.id - 1 as cents")})
    assert {
        name.lower(): n for name, n in checked(dex.diff("typed", base="main", sample=3)).data["columns"].items()
    } == {"cents": 2}


@on(*CLOUD)
def test_times_are_compared_across_types_and_to_the_microsecond(engine):
    other = {
        "bigquery": "datetime",
        "databricks": "timestamp_ntz",
        "redshift": "timestamptz",
        "snowflake": "timestamp_tz",
    }
    day, late = "cast('2024-01-01' as date)", "cast('2100-01-01 10:00:00.000100' as timestamp)"
    cases = [
        (day, f"cast({day} as timestamp)", 0),
        (day, MOMENT, 1),
        (MOMENT, f"cast({MOMENT} as {other[engine.name]})", 0),
        (MOMENT, f"cast({MOMENT.replace('.100', '')} as {other[engine.name]})", 1),
        (late, late.replace("100' ", "200' "), 1),
    ]
    old, new = (
        "select 1 as id, " + ", ".join(f"{case[side]} as c{at}" for at, case in enumerate(cases)) for side in (0, 1)
    )
    project = branch(start(engine.project({"models/times.sql": old})), {"models/times.sql": new})
    moved = checked(measuring(project).diff("times", base="main")).data["columns"]
    assert {name.lower() for name in moved} == {f"c{at}" for at, case in enumerate(cases) if case[2]}


@on("postgres", "redshift", "snowflake", "databricks")
def test_a_lost_scale_is_a_change_of_type(engine):
    project = engine.project({"models/m.sql": "select cast(1.25 as decimal(10, 2)) as amount"})
    found = only(project.plan({"models/m.sql": "select cast(1.25 as decimal(10, 0)) as amount"}), "column_retyped")
    assert "(10,2)" in found.data["was"] and "(10,0)" in found.data["type"]


@on(*CLOUD)
def test_a_column_may_be_named_like_our_aliases_or_its_table(engine):
    quote = "`{}`" if engine.name in ("bigquery", "databricks") else '"{}"'
    names = ["position", "country", "n", "place", "side", "row_count", "t"]
    listed = ", ".join(f"status as {quote.format(name)}" for name in names)
    model = f"{{{{ config(materialized='table') }}}} select {listed} from {{{{ source('shop', 'orders') }}}}"
    project = start(
        engine.project({"models/country.sql": f"{model} cross join (select 1 as a union all select 2) as two"})
    )
    dex = measuring(project)
    assert checked(dex.build("--quiet", "--confirm", "--select", "country")).ok
    columns = checked(dex.profile("country")).data["tables"][0]["columns"]
    assert [column["values"] for column in columns] == [{"paid": 4, "cancelled": 2}] * len(names)
    assert checked(dex.snapshot()).ok and checked(dex.check()).ok and checked(dex.verify()).ok
    assert (
        checked(measuring(branch(project, {"models/country.sql": model})).review("main")).data["verdict"] == "changes"
    )


@on("duckdb", "postgres", *CLOUD)
def test_a_recursive_model_is_bound_and_compared(engine):
    named = "r" if engine.name == "bigquery" else "r (n)"
    counting = f"with recursive {named} as (\n  select id as n from {{{{ ref('ids') }}}}\n  union all\n  select n + 1 from r where n < 4\n)\nselect n from r"
    files = {
        "models/ids.sql": "with r as (select id from {{ source('shop', 'orders') }}) select id from r",
        "models/counting.sql": counting,
        "models/summed.sql": "with r as (select * from {{ ref('counting') }}) select sum(n) as total from r",
    }
    project = start(engine.project(files))
    assert only(project.plan({"models/counting.sql": counting.replace("n + 1", "m + 1")}), "unknown_column").line == 4
    report = checked(measuring(branch(project, {"models/counting.sql": counting.replace("< 4", "< 5")})).review("main"))
    assert [size["sum"] for size in report.data["value_diff"]["model.sandbox.summed"]["sizes"].values()] == [(26, 41)]
    nested = project.plan({"models/counting.sql": f"select * from ({counting}) as t"})
    assert nested.ok == (engine.name not in ("bigquery", "redshift"))
