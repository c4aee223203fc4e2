"""Statements about the session: settings, transactions and attached databases."""

import re

from dbt_dex.sql.effects.names import UNKNOWN, name_in
from dbt_dex.sql.effects.statement import Statement, words

_PLACES = words("search_path schema database catalog namespace")
_BIGQUERY_PLACES = words("dataset_id dataset_project_id")
_FILE_SETTINGS = words("log_query_path profile_output profiling_output http_logging_output")
_QUIET_PRAGMAS = re.compile(
    r"\w*(info|list|size|versions?|platform)|show\w*|functions|collations|user_agent|add_parquet_key"
    r"|(enable|disable)_(?!logging)\w+|verify_\w+"
)


def transaction(s: Statement) -> None:
    if s.after("read write"):
        s.opaque(f"{s.verb} read write")
    elif s.key(1) == "prepared" or (s.verb == "start" and s.key(1) not in ("", "transaction", "work", "read")):
        s.opaque(f"{s.verb} {s.key(1)}")


def use(s: Statement) -> None:
    if s.dialect == "snowflake" and s.key(1) in ("role", "warehouse", "secondary") and s.is_name(2):
        return
    _search(s, 1 + (s.key(1) in _PLACES and len(s) > 2 and s.key(2) != "."))


def setting(s: Statement) -> None:
    """`set`, `reset`, `alter session` and a pragma that assigns."""
    at = s.past(1, "session", "local", "global", "set", "@", "@", "@@")
    name = s.token(at).text.lower() if s.key(at + 1) != "." else ""
    value = s.past(at + 1, "to", "=")
    lifts = "read_only" in name or (s.dialect == "clickhouse" and "readonly" in s.keys) or s.after("read write")
    if lifts or s.key(1) in ("global", "persist") or s.says(1, "default role"):
        s.opaque(s.verb)
    if s.verb == "reset":
        return
    if s.dialect == "bigquery":  # Any other name is a variable's.
        if name in _BIGQUERY_PLACES and at > 1:
            search_path_in(s, s.literal(value) or UNKNOWN)
    elif name in _PLACES and (s.dialect != "snowflake" or s.verb == "alter"):
        _search(s, value)
    elif name in _FILE_SETTINGS and s.literal(value) != "":
        s.file(s.verb, s.literal(value))


def _search(s: Statement, at: int) -> None:
    for start, end in s.items(at, len(s)):
        if s.token(start).kind == "string" and start + 1 == end:
            search_path_in(s, s.token(start).text)
        elif (found := s.name(start))[0] and found[1] == end:
            s.effects.search_path.append(found[0])
        elif not s.says(start, "from current"):
            s.opaque()


def search_path_in(s: Statement, text: str) -> None:
    for part in filter(None, map(str.strip, text.lower().split(","))):
        if UNKNOWN in part:
            s.opaque()
        else:
            s.effects.search_path.append(name_in(part, s.dialect) or (part,))


def pragma(s: Statement) -> None:
    if s.key(2) == "=":
        setting(s)
    elif s.key(1) == "force_checkpoint":
        s.harmless("checkpoint")
    elif not _QUIET_PRAGMAS.fullmatch(s.key(1)):
        s.opaque()


def attach(s: Statement) -> None:
    path = s.literal(s.past(1, "or replace", "if not exists", "database"))
    flags = [at for at, key in enumerate(s.keys) if key == "read_only" and s.key(at - 1) in ("(", ",")]
    if not flags or any(s.key(at + 1) not in (",", ")", "true", "1") for at in flags):
        s.harmless()  # Attaching a file that does not exist creates it.
    if path is None:
        s.opaque()
    else:
        s.effects.attached[s.token(s.after("as") or -1).text.lower()] = path
