"""Statements that name their object after `on`: grants, comments, labels, tags and attached policies."""

from dbt_dex.sql.effects.kinds import read_kind
from dbt_dex.sql.effects.model import Level, Write
from dbt_dex.sql.effects.statement import Statement, words

_AFTER_THE_OBJECT = words("to from is , (")
_ACCOUNTS = {"snowflake": "account", "databricks": "metastore"}
_LETS_USE = words("grant usage monitor operate , on")
_ONLY_USED = words("warehouse integration language")


def grant(s: Statement) -> None:
    """Also `revoke` and `deny`."""
    starts = [at + 1 for at in s.outer() if s.says(at, "on")]
    if scope := not starts and s.after("for") and s.after("in"):  # Redshift's `for tables in schema s`.
        starts = [scope]
    if not starts:  # A role is given or taken.
        s.opaque()
    # Only ClickHouse has several, each with its own privileges.
    for at in starts if s.dialect == "clickhouse" else starts[:1]:
        if s.dialect == "clickhouse":
            whole = s.keys[at + 1 : at + 3] == [".", "*"] and s.is_name(at)
            if whole:
                s.record(Write(s.verb, (s.token(at).text.lower(),), "schema"))
            else:
                s.write(s.verb, at)
        elif s.key(at) in ("all", "future") and (inside := s.after("in", at)):
            _object(s, s.verb, inside)
        elif set(s.keys[:at]) <= _LETS_USE and s.key(at) in _ONLY_USED and _has_kind(s, at):
            s.harmless()
        else:
            _object(s, s.verb, at)


def annotate(s: Statement, verb: str) -> None:
    if at := s.after("on"):
        _object(s, verb, at)
    else:
        s.opaque(verb)


def default_privileges(s: Statement) -> None:
    if at := s.after("in schema"):
        s.write_each(Write("revoke" if s.after("revoke") else "grant", level="schema"), at)
    else:
        s.opaque("alter default privileges")


def _has_kind(s: Statement, at: int) -> bool:
    """Most warehouses let `table` be left out."""
    end = s.name(at)[1]
    return end == at + 1 and s.token(at).kind == "word" and end < len(s) and s.key(end) not in _AFTER_THE_OBJECT


def _object(s: Statement, verb: str, at: int) -> None:
    if not _has_kind(s, at):
        if s.says(at, _ACCOUNTS.get(s.dialect or "", "?")):
            s.opaque(verb)
        else:
            s.write_each(Write(verb), at)
        return
    kind = read_kind(s, at)
    if kind.name == "column":
        s.record(Write(verb, s.name(kind.end)[0][:-1]))
    elif kind.home == "account":
        s.opaque(f"{verb} on {kind.name}")
    elif kind.home == "on table" and (table := s.after("on", kind.end)):
        s.write(verb, s.past(table, "domain") if _has_kind(s, table) else table)
    else:
        level: Level = "schema" if kind.home == "schema" else "database" if kind.home == "database" else "relation"
        s.write_each(Write(verb, level=level), kind.end)
