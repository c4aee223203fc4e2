"""Changes to rows, wherever in a statement they stand: first, in a CTE, or after `from`."""

import re

from dbt_dex.sql.effects import clickhouse, files
from dbt_dex.sql.effects.model import Name, Write
from dbt_dex.sql.effects.session import search_path_in
from dbt_dex.sql.effects.statement import SPARK, Statement, words

DML = words("insert update delete merge")
_WATCHED = DML | words("into (")
_BEFORE_ANOTHER_INTO = DML | words("overwrite evolution replace ignore . :")
ACTING_FUNCTIONS = re.compile(
    r"nextval|setval|set_config|dblink\w*|lo_(import|export|unlink|creat|put|from_bytea|truncate)\w*|lowrite"
    r"|pg_(terminate|cancel|reload|drop|create|copy|file|rotate|switch|backup|import|wal_replay|stat_reset)\w*"
    r"|pg_(promote|notify|stat_statements_reset|logical_emit_message|logical_slot_get\w+|replication_\w+)"
    r"|system\$(?!typeof|get_|show_|clustering_|stream_has_data|last_change|estimate_|current_|explain_|\w+_status)\w+"
    r"|(postgres|mysql|sqlite|odbc|mssql|bigquery)_exec(ute)?|(force_)?checkpoint|enable_logging|d(b|sd)gen"
    r"|(create|destroy|register|deregister)_external_resource\w*|(add|remove)_grammar_extension"
    r"|ducklake_(add|cleanup|delete|expire|flush|merge|rewrite|set)_\w+"
)


def scan(s: Statement) -> None:
    inserted: Name = ()
    selects = s.verb in ("select", "with", "(", "from") and not s.procedural and s.dialect != "snowflake"
    unpivots = "unpivot" in s.keys or "pivot_longer" in s.keys
    for at in [at for at, key in enumerate(s.keys) if key in _WATCHED]:
        key, before = s.keys[at], s.key(at - 1)
        if key == "(":
            if len(before) > 4:
                _call(s, at)
        elif key == "into":
            if s.dialect == "clickhouse" and s.key(at + 1) == "outfile" and before != "insert":
                s.file("select into", s.literal(at + 2))
            elif selects and before not in _BEFORE_ANOTHER_INTO and not (unpivots and s.key(at + 1) == "name"):
                start = s.past(at + 1, "local", "global", "temp", "temporary", "unlogged", "table")
                temporary = bool({"temp", "temporary"} & set(s.keys[at + 1 : start]))
                s.write_like(Write("select into", temporary=temporary), start)
        elif key == "update" and before == "do" and inserted:
            s.record(Write("update", inserted))
        elif _starts_a_change(s, at):
            inserted = _change(s, at)


def _starts_a_change(s: Statement, at: int) -> bool:
    """These words are also names of columns and functions, and clauses of a merge."""
    key, before, after = s.keys[at], s.key(at - 1), s.key(at + 1)
    if not at:
        return (key, after) != ("update", "extensions") or "set" in s.keys
    if before in (".", ":"):
        return False
    if s.says(at + 1, "with schema evolution"):
        return True
    if key == "insert":
        replaces = s.says(at + 1, "or replace into") or s.says(at + 1, "or ignore into")
        return replaces or after in ("into", "overwrite") or (after in ("all", "first") and before in ("(", ")"))
    if key == "merge":
        return after == "into"
    if key == "delete":
        if s.dialect == "redshift" and (s.verb, before) == ("with", ")"):
            return s.is_name(at + 1)
        # A recursive CTE may end in `set a` or `using a`.
        placed = before in ("(", ")") or s.key(at - 2) in ("set", "using")
        return after == "from" and (placed or (s.procedural and before in ("in", "query", "for")))
    if after == "set" or before in ("on", "for"):
        return False
    start = s.past(at + 1, "only")
    end = s.closing(start) + 1 if s.key(start) == "(" and start > at + 1 else s.name(start)[1]
    end = s.past(end, "*", "as")
    return end > start and "set" in (s.key(end), s.key(end + 1) if s.is_name(end) else "")


def _change(s: Statement, at: int) -> Name:
    verb = s.keys[at]
    start = s.past(at + 1, "with schema evolution", "or replace", "or ignore", "overwrite")
    if verb == "insert" and s.key(start) in ("all", "first") and s.key(start + 1) in ("into", "when"):
        for into in s.outer(start):
            if s.keys[into] == "into":
                s.write(verb, into + 1)
            elif s.keys[into] in ("select", "insert"):
                break
        return ()
    if s.dialect in SPARK and s.says(s.past(start, "local"), "directory") and s.key(start - 1) == "overwrite":
        files.directory(s, s.past(start, "local", "directory"))
        return ()
    start = s.past(start, "into", "from", "only")
    start = start if s.key(start + 1) == "(" else s.past(start, "table")
    if s.dialect == "clickhouse" and s.key(start) == "function" and s.key(start + 2) == "(":
        clickhouse.reach(s, start + 1)
        return ()
    name = s.write(verb, start)[0]
    if name and s.says(at + 1, "or replace"):
        s.record(Write("update", name))
    return name


def _call(s: Statement, at: int) -> None:
    function = s.keys[at - 1]
    if not ACTING_FUNCTIONS.fullmatch(function):
        return
    if function == "nextval" and s.verb in ("create", "alter") and "default" in (s.key(at - 2), s.key(at - 3)):
        return
    s.opaque(f"{function}()")
    if function == "setval" and s.token(at + 1).kind == "string":
        s.write("setval", at + 1)
    elif function == "set_config" and (s.literal(at + 1) or "").lower() == "search_path":
        search_path_in(s, s.literal(at + 3) or "")
    elif function == "lo_export":
        s.file("export", s.literal(at + 3))


def truncate(s: Statement) -> None:
    if s.dialect == "clickhouse" and (start := s.past(1, "all tables from", "tables from", "database")) > 1:
        s.write("truncate", s.past(start, "if exists"), "schema")
    else:
        start = s.past(1, "temporary table", "materialized view", "table", "if exists")
        s.write_each(Write("truncate", cascade=s.cascades(start + 1)), start)
