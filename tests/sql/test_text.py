"""The pure functions over SQL and file text."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbt_dex.base.edits import BOM, in_style_of, split_lines
from dbt_dex.privacy import is_personal, is_secret_name, redact
from dbt_dex.sql.effects import read_effects
from dbt_dex.sql.positions import source_line
from dbt_dex.sql.queries import not_one_select, replace_relations, string_literal

WRITES = """
duckdb | insert into a.b select 1 | a.b
duckdb | INSERT OR REPLACE INTO "A"."B c" values (1) | a.b c, a.b c
duckdb | update a.b as t set x = 1 from c.d | a.b
duckdb | truncate table a.b, c | a.b, c
duckdb | merge into a.b using c on true when matched then update set x = 1 when not matched then insert (x) values (1) | a.b
duckdb | with x as (select 1) insert into a.b from x | a.b
duckdb | create or replace view d.a.b as select * from c | d.a.b
duckdb | drop table if exists a.b, a.c cascade | a.b, a.c
duckdb | alter table d.a.tmp rename to b | d.a.tmp, d.a.b
duckdb | alter table a.b rename column x to y | a.b
duckdb | copy a.b (x) from 'f.csv' | a.b
duckdb | create unique index i on a.b (x) | a.b
duckdb | comment on column a.b.x is 'drop table c' | a.b
duckdb | explain analyze delete from a.b | a.b
duckdb | select ';'; /* ; */ delete from a.b -- ; drop table c | a.b
postgres | with gone as (delete from only a.b returning *) select * from gone | a.b
postgres | with x as (update a.b t set y = 1 returning *) select 1 | a.b
postgres | select * into a.b from c | a.b
postgres | insert into a.b values (1) on conflict (id) do update set x = 2 | a.b, a.b
postgres | alter table a.b set schema c | a.b, c.b
postgres | refresh materialized view concurrently a.b | a.b
postgres | grant select on table a.b to analyst | a.b
postgres | select $x$ ' $x$, E'\\''; delete from a.b | a.b
postgres | create table a.b as with x as (delete from c.d returning *) select * from x | a.b, c.d
snowflake | alter table a.b swap with c.d | a.b, c.d
snowflake | insert all into a.b into c.d select 1 | a.b, c.d
snowflake | delete from identifier('a.b') | a.b
snowflake | delete from d..b | d.public.b
snowflake | copy into a.b from @stage | a.b
snowflake | create or replace transient table a.b clone c.d | a.b
bigquery | delete `my-project.a.b` where true | my-project.a.b
bigquery | merge my-project.a.b t using c on true when matched then delete | my-project.a.b
bigquery | if true then delete from a.b where true; end if | a.b
bigquery | begin create table a.b as select 1; end | a.b
databricks | insert overwrite table `a`.`b` select 1 | a.b
clickhouse | exchange tables a.b and c.d | a.b, c.d
clickhouse | rename table a.b to c.d | a.b, c.d
"""
READS = """
duckdb | select 'delete from a' as "update", replace(x, 'a', 'b'), truncate(1.5) from b
duckdb | from a select delete, update
duckdb | describe (select 1); show tables; summarize a; pragma table_info('a')
duckdb | with x as (select 1) unpivot x on a into name n value v
duckdb | explain delete from a.b
postgres | select * from a for update
postgres | set search_path to a, b; begin; select 1; commit
snowflake | select case when a then insert(b, 1, 2, 'x') else truncate(c) end from d
snowflake | alter session set query_tag = 'x'
"""
OPAQUE = """
postgres | call tidy()
postgres | do $$ begin delete from a; end $$
postgres | select nextval('s')
postgres | set default_transaction_read_only = off
postgres | begin read write
postgres | drop owned by me
snowflake | execute immediate 'drop table a'
snowflake | delete from identifier($name)
duckdb | select 'never closed
"""


def cases(table):
    return [line.split(" | ") for line in table.strip().splitlines()]


@pytest.mark.parametrize(("dialect", "sql", "names"), cases(WRITES))
def test_writes_are_found(dialect, sql, names):
    assert [".".join(write.name) for write in read_effects(sql, dialect).writes] == names.split(", ")


@pytest.mark.parametrize(("dialect", "sql"), cases(READS))
def test_reads_are_read_only(dialect, sql):
    assert read_effects(sql, dialect).read_only


@pytest.mark.parametrize(("dialect", "sql"), cases(OPAQUE))
def test_what_cannot_be_read_is_opaque(dialect, sql):
    assert read_effects(sql, dialect).opaque


DIALECTS = st.sampled_from(
    ["duckdb", "postgres", "snowflake", "bigquery", "databricks", "clickhouse", "trino", "redshift"]
)
PIECES = st.sampled_from(
    [
        *"';\"`\\\n()., $#-/*é",
        "--",
        "/*",
        "*/",
        "$$",
        "delete from a.b",
        "a.b",
        "select",
        "insert",
        "create",
        "alter",
        "table",
        "on",
        "copy",
        "explain",
        "set",
        "as",
        "rename",
        "to",
    ]
)
SOUP = st.lists(PIECES, max_size=12).map(" ".join)


@given(SOUP, DIALECTS)
def test_text_in_a_literal_is_never_taken_for_sql_and_never_hides_it(text, dialect):
    select = f"select {string_literal(text, dialect)} as x"
    assert not_one_select(select, dialect) is None
    assert replace_relations(select, {("a", "b"): "z"}, dialect) == (select, set())
    assert [write.name for write in read_effects(f"{select}; drop table c.d", dialect).writes] == [("c", "d")]


@given(SOUP, DIALECTS)
def test_any_text_can_be_read_and_replacing_keeps_its_lines(text, dialect):
    read_effects(text, dialect)
    assert replace_relations(text, {("a", "b"): "z"}, dialect)[0].count("\n") == text.count("\n")


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ('select t.x from "d"."s"."t" where x', 'select t.x from z as "t" where x'),
        ("select 1 from D.S.T a join d.s.t as source using (x)", "select 1 from z a join z as source using (x)"),
        ("select d.s.t.x, d.s.t.* from s.t", "select t.x, t.* from z as t"),
        ("select s.t, d.s.t2 from other as s", "select s.t, d.s.t2 from other as s"),
    ],
)
def test_a_replaced_relation_keeps_its_name(sql, expected):
    assert replace_relations(sql, {("d", "s", "t"): "z"}, "duckdb")[0] == expected


@given(st.text("ab{} \n", max_size=40), st.text("ab \n", min_size=1, max_size=40), st.integers(1, 50))
def test_a_compiled_line_always_maps_into_the_file(source, compiled, line):
    assert 1 <= source_line(source, compiled, line, "a") <= source.count("\n") + 1


LINES = st.lists(st.text("aé \x0c\u2028", min_size=1, max_size=3), min_size=1, max_size=8)


@given(LINES, LINES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["\n", "\r\n"]), st.booleans(), st.booleans())
def test_new_text_takes_the_files_style_and_keeps_its_content(old_lines, new_lines, ending, given_ending, bom, final):
    old = BOM * bom + ending.join(["head", *old_lines]) + ending * final
    assert in_style_of(old, given_ending.join(["head", *old_lines]) + given_ending) == old
    result = in_style_of(old, given_ending.join(new_lines))
    assert result.startswith(BOM) == bom and set(re.findall(r"\r?\n", result)) <= {ending}
    assert [line.rstrip("\r\n") for line in split_lines(result.removeprefix(BOM))] == new_lines


def test_mixed_line_ends_stay_on_unchanged_lines():
    assert in_style_of("a\r\nb\nc\r\nd\r\n", "a\nb\nx\nd\n") == "a\r\nb\nx\r\nd\r\n"


def test_personal_and_secret_names():
    personal = "email Email_Address customerEmail FIRST_NAME phone2 ssn tax_id date_of_birth billing_address ip_address".split()
    neutral = "product_name name email_count has_email address_id phone_type country email_campaign last_order microphone".split()
    assert [name for name in personal + neutral if is_personal(name)] == personal
    secret, public = (
        "password PASS client_secret private_key token".split(),
        "private_key_path token_uri user passthrough".split(),
    )
    assert [name for name in secret + public if is_secret_name(name)] == secret


def test_redaction_masks_values_and_keeps_names():
    message = 'invalid input syntax for type integer: "Ada" in "orders"\nDETAIL: Key (name)=(Ada) exists, ada@example.com s3cr3t'
    assert (
        redact(message, ["s3cr3t"], "select * from orders")
        == "invalid input syntax for type integer: '*****' in \"orders\"\nDETAIL: Key (name)= *****"
    )
    assert redact("pw is pw, not pwd", ["pw"]) == "***** is *****, not pwd"


def test_each_line_of_many_alike_branches_is_found():
    branch = "select\n  id,\n  {money} as amount\nfrom {table}\nunion all\n"
    source = "{% set a = 1 -%}\n" + branch.format(money="{{ money() }}", table="{{ ref('t') }}") * 300
    compiled = branch.format(money="round(\n\n cents\n)", table='"db"."t"') * 300
    for number in range(0, 300, 7):
        found = [source_line(source, compiled, number * 8 + line, None) for line in (2, 5, 8)]
        assert found == [1 + number * 5 + line for line in (2, 3, 5)]
