"""The kinds of object that a statement may name, and where each kind lives."""

from typing import Literal, NamedTuple

from dbt_dex.sql.effects.statement import SPARK, Statement, words

Home = Literal["relation", "in schema", "on table", "schema", "database", "account"]


class Kind(NamedTuple):
    name: str
    home: Home
    modifiers: frozenset[str]
    end: int
    """The position after its last word."""

    @property
    def temporary(self) -> bool:
        return bool(self.modifiers & {"temp", "temporary", "volatile"})


_MODIFIERS = words(
    "or replace alter refresh temp temporary global local volatile transient unlogged external materialized secure"
    " dynamic recursive unique iceberg hybrid streaming foreign live snapshot persistent private interactive semantic"
    " event search vector window default procedural trusted managed scoped read only"
)
_KINDS: dict[Home, str] = {
    "relation": "table, tables, view, dictionary, dictionaries",
    "in schema": (
        "function, aggregate function, data metric function, macro, macro table, procedure, routine, aggregate, type,"
        " domain, sequence, collation, conversion, statistics, text search configuration, text search dictionary,"
        " text search parser, text search template, stage, stream, task, pipe, alert, model, tag, volume, secret,"
        " file format, masking policy, aggregation policy, projection policy, join policy, privacy policy,"
        " storage lifecycle policy, network rule, streamlit, notebook, cortex search service, agent, dataset,"
        " git repository, image repository, dbt project, mcp server, property graph"
    ),
    "on table": (
        "index, trigger, constraint trigger, constraint, rule, policy, row policy, row access policy,"
        " all row access policies"
    ),
    "schema": "schema, namespace",
    "database": "database, catalog",
    # Any kind that is not listed is the account's too. These would be taken for another, or have more than one word.
    "account": (
        "database role, catalog integration, external volume, event trigger, foreign data wrapper, access method,"
        " extension repository, default privileges"
    ),
}
_HOMES = {name: home for home, names in _KINDS.items() for name in names.split(", ")}
_DIALECT_HOMES: dict[str | None, dict[str, Home]] = {
    "bigquery": {"table function": "in schema"},
    "clickhouse": {"database": "schema", "function": "account", "type": "account", "masking policy": "on table"},
    "duckdb": {"secret": "account"},
    "redshift": {"masking policy": "account"},
    "snowflake": {"row access policy": "in schema"},
    **{dialect: {"database": "schema", "external volume": "in schema"} for dialect in SPARK},
}


def read_kind(s: Statement, at: int) -> Kind:
    own, start = _DIALECT_HOMES.get(s.dialect, {}), at
    while True:
        for size in (4, 3, 2, 1):
            name = " ".join(s.keys[at : at + size])
            home = own.get(name) or _HOMES.get(name)
            # In `drop database role cascade`, the second word is the name.
            named = s.token(at + size).kind != "other" and s.key(at + size) not in ("cascade", "restrict", "to")
            if home and s.says(at, name) and (size == 1 or named) and at + size <= len(s):
                return Kind(name, home, frozenset(s.keys[start:at]), at + size)
        if s.key(at) not in _MODIFIERS:
            return Kind(s.key(at), "account", frozenset(s.keys[start:at]), at + 1)
        at += 1
