"""Properties of the text that authoring reads and splices."""

import duckdb
import pytest
import sqlglot
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import Environment
from sqlglot import exp
from sqlglot.optimizer.scope import traverse_scope

from dbt_dex.base.errors import DexError
from dbt_dex.base.inflection import singular
from dbt_dex.sql.mutants import mutants
from dbt_dex.sql.tables import as_plain_text, tables_named, with_tables_replaced
from dbt_dex.yaml.dump import dump
from dbt_dex.yaml.key_edits import append_item, remove_item, set_key

NAMES = st.sampled_from(["a", "b", "s.a", 's."b"', "d.s.c"])
VALUES = st.sampled_from(
    ["x", "extract(year from t)", "x is distinct from y", "trim(both 'a' from x)", "'from z'", "[x, y]"]
)
JOINS = st.sampled_from(
    [
        "{} as p, {} as q",
        "{} p left join {} q on p.x = q.x",
        "({} p join {} q using (x, y))",
        "{} p cross join unnest(p.z) u, {} q",
    ]
)


def selects(inner):
    source = NAMES | inner.map("({})".format)
    return st.one_of(
        st.builds("select {}, y from {} as p where x > 1 order by x, y".format, VALUES, source),
        st.builds(lambda join, *both: f"select * from {join.format(*both)}", JOINS, source, source),
        st.builds("with a as ({}), c (x) as ({}) select * from a, c where x in ({})".format, inner, inner, inner),
    )


SIMPLEST = NAMES.map("select 1 /* from z */ from {}".format)
QUERIES = selects(st.deferred(lambda: SIMPLEST | selects(SIMPLEST)))
TEXT = st.text(st.sampled_from("ab {}%#'\"\n:-é\u2028\t\\"), max_size=12)
DATA = st.recursive(
    TEXT | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


@given(QUERIES)
@settings(max_examples=120)
def test_the_tables_found_are_those_that_a_full_parser_finds(sql):
    tree = sqlglot.parse_one(sql, "duckdb")
    ctes = {
        id(table)
        for scope in traverse_scope(tree)
        for table in scope.tables
        if not table.db and table.name in scope.cte_sources
    }
    expected = [
        ".".join(part.name for part in table.parts) for table in tree.find_all(exp.Table) if id(table) not in ctes
    ]
    assert sorted(map(str, tables_named(sql, "duckdb"))) == sorted(expected)


@given(QUERIES)
@settings(max_examples=60)
def test_every_mutant_differs_and_still_parses(sql):
    found = mutants(sql, "duckdb")
    assert len({mutant.site for mutant in found}) == len(found)
    assert all(mutant.apply(sql) != sql and duckdb.extract_statements(mutant.apply(sql)) for mutant in found)


def test_jinja_supplies_no_table_and_qualifiers_follow_a_replaced_one():
    sql = "{{ config(a=1) }}{# from x #} with a as (select 1) select s.t.x, s.t.* from {{ ref('r') }} r, a, {{ var('s') }}.u, s.t"
    (table,) = tables_named(sql, "duckdb")
    replaced = with_tables_replaced(sql, {table: "{{ ref('m') }}"}, "duckdb")
    assert replaced == sql.replace("s.t.", "t.").replace(" s.t", " {{ ref('m') }} as t")


@given(TEXT)
def test_plain_text_comes_out_of_jinja_as_it_went_in(text):
    assert Environment(keep_trailing_newline=True).from_string(as_plain_text(text)).render() == text


@given(
    st.lists(st.fixed_dictionaries({"name": TEXT, "more": DATA}), min_size=1, max_size=3),
    DATA,
    st.booleans(),
    st.booleans(),
    st.data(),
)
def test_nested_splices_mean_what_they_should_and_keep_the_rest(items, value, flow, crlf, data):
    document = {"sources": [{"name": "s", "tables": items}], "after": 1}
    body = (
        yaml.safe_dump(document, default_flow_style=None if flow else False, sort_keys=False)
        if data.draw(st.booleans())
        else dump(document)
    )
    text = f"\ufeff# top\n{body}# end\n".replace("\n", "\r\n" if crlf else "\n")
    keys, at = ["sources", 0, "tables"], data.draw(st.integers(0, len(items) - 1))
    for edited, expected in (
        (append_item(text, "f", keys, value), [*items, value]),
        (remove_item(text, "f", keys, at), items[:at] + items[at + 1 :]),
        (set_key(text, "f", [*keys, at, "more"], value), [*items[:at], items[at] | {"more": value}, *items[at + 1 :]]),
    ):
        assert yaml.safe_load(edited) == {"sources": [{"name": "s", "tables": expected}], "after": 1}
        assert edited.startswith(text[:8]) and edited.endswith(text[-15:]) and ("\r" in edited) == crlf


def test_an_alias_is_passed_over_and_an_edit_through_an_anchor_is_refused():
    text = "models:\n  - name: a\n    columns: &shared\n      - name: x\n  - name: b\n    columns: *shared\n"
    assert append_item(text, "f", "models", {"name": "c"}) == f"{text}  - name: c\n"
    for at in (0, 1):
        with pytest.raises(DexError, match="cannot be edited safely"):
            append_item(text, "f", ["models", at, "columns"], {"name": "y"})


def test_singulars():
    plurals = "orders companies addresses statuses boxes batches warehouses people order_items status caches"
    assert (
        " ".join(map(singular, plurals.split()))
        == "order company address status box batch warehouse person order_item status cache"
    )
