"""Dispatches a statement to a reader by its first keywords. A statement with no reader is opaque."""

from collections.abc import Callable

from dbt_dex.sql.effects import clickhouse, files, privileges, rows, session
from dbt_dex.sql.effects.definitions import definition
from dbt_dex.sql.effects.model import Write
from dbt_dex.sql.effects.names import UNKNOWN
from dbt_dex.sql.effects.statement import SPARK, Statement, words

QUERIES = words("select with from values table pivot unpivot (")
# What these change, if anything, is found by `rows.scan`, which every statement gets.
_SCANNED = (
    QUERIES
    | rows.DML
    | words("describe desc show summarize exists check list ls assert pivot_wider pivot_longer declare")
    | words("savepoint release unset deallocate close listen unlisten detach")
)
_READERS: dict[str, Callable[[Statement], None]] = {
    verb: reader
    for verbs, reader in (
        ("create alter drop undrop rename exchange refresh", definition),
        ("begin start commit end rollback abort", session.transaction),
        ("vacuum analyze analyse reindex install checkpoint force notify discard", Statement.harmless),
        ("grant revoke deny", privileges.grant),
        ("set reset", session.setting),
        ("use", session.use),
        ("pragma", session.pragma),
        ("attach", session.attach),
        ("truncate", rows.truncate),
        ("copy", files.copy),
        ("load", files.load),
        ("export unload", files.export),
        ("put get remove rm", files.transfer),
    )
    for verb in verbs.split()
}
# Each is followed by the one table that it changes.
_BEFORE_A_TABLE = (
    "optimize table, optimize, restore table, restore, reorg table, msck repair table, fsck repair table, repair table,"
    " convert to delta, generate symlink_format_manifest for table, sync as external table, sync table,"
    " apply changes into, replace into"
).split(", ")


def read_statement(s: Statement) -> None:
    if _read_by_dialect(s) or _read_by_phrase(s):
        return
    if reader := _READERS.get(s.verb):
        reader(s)
    elif phrase := next((phrase for phrase in _BEFORE_A_TABLE if s.says(0, phrase)), None):
        s.write(s.verb, len(phrase.split()))
    elif s.verb not in _SCANNED:
        s.opaque("dynamic SQL" if UNKNOWN in s.verb else "")


def _read_by_phrase(s: Statement) -> bool:
    match s.keys[:3]:
        case ["alter", "session", *_]:
            session.setting(s)
        case ["replace", "table" | "dictionary" | "temporary", *_]:
            definition(s)
        case ["comment", *_]:
            privileges.annotate(s, "comment")
        case ["security", "label", *_] | ["set" | "unset", "tag", "on"] | ["attach" | "detach", _, "policy"]:
            privileges.annotate(s, "alter")
        case ["import", "foreign", "schema"]:
            s.write("create", s.after("into") or len(s), "schema")
        case ["sync", "schema", *_]:
            s.write("sync", 2, "schema")
        case ["cluster", _, *_]:
            start = s.closing(1) + 1 if s.key(1) == "(" else s.past(1, "verbose")
            s.write("cluster", s.after("on") or start)
        case ["lock", *_] if s.after("access share mode") or s.after("row share mode"):
            s.harmless()
        case ["lock", *_]:  # A stronger lock holds up whoever writes to the table.
            s.write_each(Write("lock"), s.past(1, "table"))
        case _:
            return False
    return True


def _read_by_dialect(s: Statement) -> bool:
    """Read a statement that only one warehouse has, or whose first word means something else there."""
    match ("spark" if s.dialect in SPARK else s.dialect, *s.keys[:5]):
        case ("bigquery", "call", "bq", ".", "refresh_materialized_view", "(") if s.literal(5) and s.key(6) == ")":
            s.write("refresh", 5)
        case ("clickhouse", "attach" | "detach", *_):
            definition(s)
        case ("clickhouse", "system", *_):
            clickhouse.system(s)
        case ("clickhouse", "restore", *_):
            clickhouse.restore(s)
        case ("duckdb", "update", "extensions", *rest) if rest[:1] in ([], ["("]):
            s.harmless("install")
        case ("spark", "vacuum", *_):  # It deletes the table's history.
            s.write("vacuum", 1)
        case ("spark", "refresh", "table", *_) if s.keys[-1] in ("full", "sync", "async"):
            s.write("refresh", 2)
        case ("spark", "cache", *_) if (table := s.after("table")) and (s.after("as") or s.after("select")):
            s.write_like(Write("create", temporary=True), table)
        case ("spark", "refresh", "table" | "function" | "", *_) | ("spark", "cache" | "uncache" | "clear", *_):
            pass  # They only fill or clear a cache.
        case _:
            return False
    return True
