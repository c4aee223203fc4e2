"""Reads DDL (`create`, `alter`, `drop`): the object that it names, and the others that change with it."""

from dataclasses import replace

from dbt_dex.sql.effects import clickhouse, files, privileges, rows
from dbt_dex.sql.effects.kinds import Kind, read_kind
from dbt_dex.sql.effects.model import Effects, Level, Name, Write
from dbt_dex.sql.effects.statement import Statement, words
from dbt_dex.sql.effects.views import written_through

_CONDITIONS = ("concurrently", "if not exists", "if exists", "if empty")
# These live in no schema, but tables may depend on them.
_DEPENDED_ON = ("extension", "server", "foreign data wrapper", "language", "access method")
_COLLECTIONS = words("share datashare publication extension branch")
_SECOND_TABLES = ("attach partition", "detach partition", "inherit", "no inherit", "append from")


def definition(s: Statement) -> None:
    kind = read_kind(s, 1)
    at = s.past(kind.end, *_CONDITIONS)
    if s.dialect == "bigquery" and s.verb == "create" and kind.temporary and kind.name.endswith("function"):
        return  # It is an expression, and ends with the job.
    if kind.home == "account":
        _of_the_account(s, kind, at)
    elif kind.home in ("schema", "database"):
        _namespace(s, kind, at)
    elif kind.home == "on table" and (table := s.after("to" if _is_new_rule(s, kind) else "on", at)):
        _on_table(s, kind, table)
    elif s.verb == "drop":
        removed = "" if kind.name in ("table", "tables", "view") else kind.name.removesuffix(" table")
        s.write_each(Write("drop", temporary=kind.temporary, kind=removed, cascade=s.cascades(at + 1)), at)
    elif s.verb == "alter":
        _alter(s, kind, s.past(at, "only"))
    elif s.verb in ("rename", "exchange"):
        for start, _ in s.items(at, len(s)):
            old, end = s.write(s.verb, start)
            _rename(s, kind, old, end + 1, both_ways=s.verb == "exchange")
    elif s.says(at, "with id") or (kind.home == "on table" and s.verb == "create"):
        s.opaque()
    elif kind.name == "statistics":
        s.write("alter", s.after("from", at) or len(s))
        if s.key(at) != "on":
            s.write(s.verb, at)
    else:
        name, end = s.write_like(Write(s.verb, temporary=kind.temporary), at)
        if s.verb in ("create", "replace", "attach"):
            _create(s, kind, name, end)


def _create(s: Statement, kind: Kind, name: Name, start: int) -> None:
    if kind.home != "relation":
        _owner(s, kind, start)
        if kind.name == "pipe" and (body := s.after("as", start)):  # It starts to load by itself.
            files.copy(s.part(body + (s.key(body) == "(")))
        return
    query = _query_start(s, start)
    if s.dialect == "clickhouse":
        clickhouse.storage(s, name, start)
    elif kind.name == "table" or "materialized" in kind.modifiers:
        files.table_folders(s, start, query)
    if s.says(query, "execute"):
        s.opaque("execute")
    if s.says(start, "partition of"):
        s.write("alter", start + 2)
    if (parents := s.after("inherits", start, query)) and s.key(parents) == "(":
        s.write_each(Write("alter"), parents + 1)
    if kind.name == "view" and "materialized" not in kind.modifiers and name and (table := written_through(s, query)):
        s.effects.views.append((name, table))


def _query_start(s: Statement, start: int) -> int:
    for at in s.outer(start):
        if s.keys[at] == "select":
            return at
        if s.keys[at] == "as" and s.key(at - 1) not in ("stored", "defined"):
            return at + 1
    return len(s)


def _owner(s: Statement, kind: Kind, start: int) -> None:
    """A sequence that a column owns becomes a part of that column's table."""
    if kind.name == "sequence" and (at := s.after("owned by", start)) and not s.says(at, "none"):
        s.record(Write("alter", s.name(at)[0][:-1]))


def _alter(s: Statement, kind: Kind, at: int) -> None:
    if s.says(at, "all in tablespace"):
        s.opaque()
        return
    name, start = s.write_like(Write("alter", cascade=s.cascades(at + 1)), at)
    start = s.closing(start) + 1 if s.key(start) == "(" and s.dialect != "clickhouse" else s.past(start, "*")
    _owner(s, kind, start)
    if kind.home == "relation" and s.dialect != "clickhouse":
        files.table_folders(s, start, len(s))
    elif kind.name in ("task", "alert", "pipe") and s.key(start) in ("resume", "refresh"):
        s.opaque(f"alter {kind.name}")  # It sets going what was defined earlier.
    for action, end in s.items(start, len(s)):
        action += s.key(action) == "("
        if s.says(action, "rename to") or s.says(action, "swap with"):
            _rename(s, kind, name, action + 2, both_ways=s.keys[action] == "swap")
        elif s.says(action, "set schema"):
            schema = s.name(action + 2)[0]
            _moved(s, kind, name, (*name[:-2], *schema, *name[-1:])[-3:] if schema and name else ())
        elif s.key(action) in ("move", "exchange"):
            if partner := s.after("to table", action, end) or s.after("with table", action, end):
                s.write("alter", partner)
        elif s.dialect != "clickhouse" and (other := s.past(action, *_SECOND_TABLES)) > action:
            s.write("alter", other)


def _rename(s: Statement, kind: Kind, old: Name, at: int, *, both_ways: bool) -> None:
    given = s.name(at)[0]
    new = (*old[:-1], *given) if len(given) == 1 else given
    _moved(s, kind, old, new)
    if both_ways and old and new:
        s.effects.renames.append((new, old))
    if new != given and s.dialect in ("snowflake", "clickhouse"):  # There a bare name is in the session's schema.
        s.record(Write(s.verb, given))


def _moved(s: Statement, kind: Kind, old: Name, new: Name) -> None:
    s.record(Write(s.verb, new))
    if kind.home == "relation" and old and new:
        s.effects.renames.append((old, new))


def _is_new_rule(s: Statement, kind: Kind) -> bool:
    return (s.verb, kind.name) == ("create", "rule")


def _on_table(s: Statement, kind: Kind, at: int) -> None:
    """An index, a trigger, a rule or a policy is a part of its table."""
    if s.dialect == "databricks" and s.key(at) in ("schema", "catalog") and s.is_name(at + 1):
        s.write("alter", at + 1, "schema" if s.key(at) == "schema" else "database")
        return
    at = s.past(at, "table", "only")
    if s.verb != "create" or kind.name not in ("rule", "trigger"):
        s.write_each(Write("alter", cascade=s.verb == "drop" and s.cascades(at + 1)), at)
        return
    table, end = s.write("alter", at)
    starts = (place for place in range(end, len(s)) if s.keys[place] in rows.DML and s.key(place - 1) != ".")
    action = replace(s.part(next(starts, len(s))), effects=Effects())
    for start, stop in action.items(0, len(action), ";"):
        rows.scan(action.part(start, stop))
    s.effects.opaque += action.effects.opaque
    reached = dict.fromkeys(write.name for write in action.effects.writes)
    s.effects.views += [(table, name) for name in reached if table and name]
    if kind.name == "trigger":  # DuckDB's has a statement for its body, which nothing will show when it fires.
        s.effects.writes += action.effects.writes


def _namespace(s: Statement, kind: Kind, at: int) -> None:
    level: Level = "schema" if kind.home == "schema" else "database"
    if s.verb == "drop":
        s.write_each(Write("drop", level=level, cascade=s.cascades(at + 1)), at)
        return
    verb = "replace" if "replace" in kind.modifiers else s.verb
    name, end = s.write(verb, s.past(at, "authorization"), level)
    if (other := s.past(end, "rename to", "swap with", "to")) > end:
        new = s.name(other)[0]
        s.record(Write(verb, (*name[:-1], *new) if len(new) == 1 else new, level))
    elif s.says(end, "set alias"):  # Later statements would reach it under a name that means nothing to us.
        s.opaque("alter database")
    elif s.dialect == "clickhouse" and s.verb != "alter":
        clickhouse.storage(s, (), end)
    elif s.verb == "create" and s.dialect in ("postgres", "redshift") and "external" not in kind.modifiers:
        _schema_elements(s, name, end)


def _schema_elements(s: Statement, schema: Name, start: int) -> None:
    """`create schema` may go on to create things in it, and to grant on anything."""
    if any(s.keys[at] in ("create", "grant") for at in s.outer(start)):
        s.effects.search_path.append(schema)
        s.opaque("create schema")


def _of_the_account(s: Statement, kind: Kind, at: int) -> None:
    what = f"{s.verb} {kind.name}".strip()
    if kind.name == "default privileges":
        privileges.default_privileges(s)
    elif what == "create extension":
        if schema := s.after("schema", at + 1):
            s.write("create", schema, "schema")
        else:
            s.harmless(what)
    elif kind.name == "secret" and (kind.temporary or (s.verb == "create" and not _is_stored(s, kind))):
        s.harmless(what)
    else:
        s.opaque(what)
        if s.verb == "drop" and kind.name in _DEPENDED_ON:
            s.write_each(Write("drop", kind=kind.name, cascade=s.cascades(at + 1)), at)
        elif kind.name in _COLLECTIONS:
            _members(s, at + 1)


def _is_stored(s: Statement, secret: Kind) -> bool:
    return "persistent" in secret.modifiers or s.after("in") is not None


def _members(s: Statement, start: int) -> None:
    """The tables and schemas that are put in a share or a publication, or taken out."""
    for item, end in s.items(start, len(s)):
        named = next((at for at in s.outer(item, end) if s.keys[at] in ("table", "view", "schema")), None)
        if named is not None and s.key(named - 1) != ".":
            level: Level = "schema" if s.keys[named] == "schema" else "relation"
            s.write("alter", s.past(named + 1, "only"), level)
        elif item > start and s.effects.writes and s.name(item)[1] == end:
            s.write_like(s.effects.writes[-1], item)
