"""What each warehouse's statements change, by the lists in `statements/`, and by what real engines do."""

import random
import time
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import pytest

from dbt_dex.sql.effects import read_effects
from dbt_dex.sql.tokens import Unreadable, tokenize

# Each line is `statement => effects`, where `-` is nothing, `*` is no place, and `?` is that it is opaque.
CASES = {
    file.stem: [line.rsplit(" => ", 1) for line in file.read_text("utf-8").splitlines() if line]
    for file in sorted(Path(__file__).with_name("statements").glob("*.txt"))
}
BLOCKS = {
    "postgres": [
        "do $dex$ declare a int; begin {}; end $dex$",
        "do $dex$ begin if a then null; else {}; end if; end $dex$",
        "do $dex$ begin for a in 1..2 loop execute $x${}$x$; end loop; end $dex$",
    ],
    "snowflake": ["begin {}; end", "begin select 1; exception when other then {}; end"],
    "bigquery": ["if a then {}; end if", "while a do begin {}; end; end while"],
    "databricks": ["a: begin {}; end", "begin case when a then {}; end case; end"],
    "duckdb": ["begin; {}; commit"],
}


def described(effects):
    def dotted(pairs, word):
        return [f"{'.'.join(first)} {word} {'.'.join(second)}" for first, second in pairs]

    def write_described(write):
        level = "" if write.level == "relation" else write.level
        flags = [f"({write.kind})" * bool(write.kind), "cascade" * write.cascade, "temporary" * write.temporary]
        return " ".join(filter(None, [write.verb, level, write.path or ".".join(write.name) or "*", *flags]))

    parts = [*map(write_described, effects.writes), *["?"] * bool(effects.opaque)]
    parts += dotted(effects.views, "through") + dotted(effects.renames, "becomes")
    parts += [f"searches {'.'.join(name)}" for name in effects.search_path]
    return ", ".join(parts + [f"{alias} is {path}" for alias, path in effects.attached.items()]) or "-"


def places(sql, dialect):
    return {(write.verb, write.name, write.path.lower()) for write in read_effects(sql, dialect).writes}


@pytest.mark.parametrize("dialect", CASES)
def test_each_statement_has_its_effects(dialect):
    found = {sql: described(read_effects(sql, dialect)) for sql, _ in CASES[dialect]}
    assert [(sql, found[sql]) for sql, expected in CASES[dialect] if found[sql] != expected] == []


def respelled(sql, dialect, names, chance):
    """The same statement with other letter case, white space and comments, and some of `names` in quotes."""
    quote = "`" if dialect in ("bigquery", "databricks", "clickhouse") else '"'
    text, done = "", 0
    for token in tokenize(sql, dialect, jinja=False):
        if token.start < done:
            continue
        written = sql[token.start : token.end]
        if token.start > done:
            text += chance.choice([" ", "\n\t", "\r\n", " /* ; it's */ ", " -- drop table x; '\n"])
        if token.kind == "word" and written in names and sql[token.end :][:1] == "." and chance.random() < 0.5:
            written = f"{quote}{written}{quote}"
        elif token.kind == "word":
            written = chance.choice([str.upper, str.lower, str.title])(written)
        text, done = text + written, token.end
    return text


@pytest.mark.parametrize("dialect", CASES)
def test_no_spelling_and_no_block_loses_a_write(dialect):
    chance = random.Random(1)
    for sql, _ in CASES[dialect]:
        expected = places(sql, dialect)
        with suppress(Unreadable):
            for _ in range(4):
                other = respelled(sql, dialect, {"raw", "s"}, chance)
                assert places(other, dialect) == expected, other
            kept = {place for place in expected if place[0] != "select into"}  # In a block it sets a variable.
            for block in BLOCKS.get(dialect, ()):
                assert places(block.format(other), dialect) >= kept, block.format(other)


@pytest.mark.parametrize("dialect", CASES)
def test_any_tokens_can_be_read_and_a_write_has_a_place_or_is_known_to_need_none(dialect):
    chance = random.Random(2)
    texts = [sql.replace("(", " ( ").replace(")", " ) ").split() for cases in CASES.values() for sql, _ in cases]
    placeless = {"vacuum", "analyze", "reindex", "install", "checkpoint", "force", "notify", "discard", "attach"}
    placeless |= {"system", "lock", "copy", "grant", "create secret", "drop secret", "create extension"}
    for _ in range(800):
        first, second = chance.choice(texts), chance.choice(texts)
        soup = first[: chance.randint(1, len(first))] + second[chance.randint(0, len(second)) :]
        if chance.random() < 0.3:
            soup = chance.sample(soup, len(soup))
        writes = read_effects(" ".join(soup), dialect).writes
        assert all(write.name or write.path or write.verb in placeless for write in writes), soup


@pytest.mark.parametrize(
    "piece",
    ["begin ", "if a then ", "explain analyze ", "(update a ", "as (copy a ", "create procedure p() begin a; ", "a."],
)
def test_repetition_takes_linear_time(piece):
    started = time.process_time()
    for dialect in ("duckdb", "snowflake"):
        read_effects(piece * 3000, dialect)
    assert time.process_time() - started < 2


def test_a_block_is_not_taken_for_a_transaction():
    assert read_effects("begin create table s.t as select 1; end", "bigquery").verbs == ["create", "end"]


def test_stored_code_that_can_be_read_has_nothing_else_opaque():
    body = "declare n int := 0; r record; begin new.a := 1; select 1 into n; if n > 0 then perform 1; end if; return new; end"
    assert read_effects(f"do $dex${body}$dex$", "postgres").opaque == ["do"]


def test_duckdb_agrees_on_what_is_no_read():
    changing = {
        "INSERT",
        "UPDATE",
        "DELETE",
        "MERGE_INTO",
        "CREATE",
        "ALTER",
        "DROP",
        "COPY",
        "COPY_DATABASE",
        "EXPORT",
    }
    compared = 0
    with closing(duckdb.connect(config={"enable_external_access": False})) as connection:
        for sql, _ in CASES["duckdb"]:
            with suppress(duckdb.Error, ValueError):  # Syntax or a type that this version does not have.
                types = {each.type.name for each in connection.extract_statements(sql)}
                # It makes a type for a pivot's columns, and counts `deallocate` as a drop.
                if changing & types and "pivot" not in sql and "deallocate" not in sql:
                    compared += 1
                    assert not read_effects(sql, "duckdb").read_only, sql
    assert compared > 40


def test_postgres_agrees_on_what_is_no_read(servers):
    import psycopg2

    profile, refused = servers("postgres")[0], 0
    login = {key: profile[key] for key in ("host", "port", "user", "dbname")}
    with closing(psycopg2.connect(**login)) as connection, connection.cursor() as cursor:
        for sql, _ in CASES["postgres"]:
            if not sql.startswith(
                ("copy", "begin", "start", "set", "reset", "prepare", "commit", "load", "select pg_", "select lo_")
            ):
                try:
                    cursor.execute("create schema if not exists raw; create schema s; create sequence s.q")
                    cursor.execute("; ".join(f"create table {name} (a int)" for name in ("t", "s.t", "s.u", "raw.t")))
                    cursor.execute(f"set transaction read only; {sql}")
                except psycopg2.errors.ReadOnlySqlTransaction:
                    refused += 1
                    assert not read_effects(sql, "postgres").read_only or " for " in sql, sql
                except psycopg2.errors.SyntaxError:
                    assert sql.startswith("do"), sql
                except psycopg2.Error:
                    pass
                connection.rollback()
    assert refused > 80
