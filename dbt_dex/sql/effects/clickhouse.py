"""ClickHouse's table engines and table functions, many of which pass their rows on to somewhere else."""

import re

from dbt_dex.sql.effects.model import Level, Name, Write
from dbt_dex.sql.effects.statement import Statement

# These keep their rows to themselves, or cannot be written to.
_CONTAINED = re.compile(
    r"\w*mergetree|(tiny|stripe)?log|memory|set|join|null|merge|view|dictionary|generaterandom|embeddedrocksdb"
    r"|numbers|zeros|values|atomic|ordinary|lazy|replicated|shared"
)
_FILES = re.compile(r"(s3|gcs|oss|cosn|url|hdfs|file|(iceberg|deltalake)(s3|hdfs|local)?)(?P<cluster>cluster)?")
# The argument at which the other table's name starts.
_TABLES = {"buffer": 0, "alias": 0, "distributed": 1, "cluster": 1, "clusterallreplicas": 1}
_REMOTE = ("remote", "remotesecure")


def storage(s: Statement, name: Name, start: int) -> None:
    """Read where a new table, view or database sends its rows."""
    query = s.after("select", start) or len(s)
    engine, body = s.after("engine", start, query), s.after("as", start, query)
    reached = []
    if "view" in s.keys[:start] and (to := s.after("to", start, min(engine or query, body or query))):
        reached.append(s.write("insert", to)[0])
    if engine:
        reached.append(reach(s, s.past(engine, "="), engine=True))
    elif body and s.key(body + 1) == "(" and s.is_name(body) and s.key(body) not in ("select", "with"):
        reached.append(reach(s, body, engine=True))
    s.effects.views += [(name, other) for other in reached if name and other]


def reach(s: Statement, at: int, *, engine: bool = False) -> Name:
    """Record what is written through the engine or function here. Return its name if it is a table."""
    kind, arguments = s.token(at).text.lower(), s.arguments(at + 1)
    if _CONTAINED.fullmatch(kind):
        if not engine:
            s.opaque(f"{kind}()")
    elif stored := _FILES.fullmatch(kind):
        # The engine `File` takes its format first, and without a path keeps the file in the table's own folder.
        formatted = kind == "file" and s.key(at - 1) in ("engine", "=")
        paths = [s.literal(start) for start, _ in arguments[formatted or bool(stored["cluster"]) :]]
        if paths or not formatted:
            s.file("insert", paths[0] if paths else None)
    elif kind in _TABLES or kind in _REMOTE:
        name = _table(s, arguments[_TABLES.get(kind, 1) :])
        s.record(Write("insert", name))
        if kind in _REMOTE:
            s.opaque(f"{kind}()")
        return name
    else:
        s.opaque(f"{kind}()")
    return ()


def _table(s: Statement, arguments: list[tuple[int, int]]) -> Name:
    """From `db.t`, or from a database and a table as two arguments."""
    name: Name = ()
    for start, end in arguments[:2]:
        if s.key(start) == "currentdatabase" or s.literal(start) == "":
            continue
        parts, stop = s.name(start)
        if not parts or stop != end:
            return ()
        name += parts
        if len(name) > 1:
            break
    return name


def system(s: Statement) -> None:
    if s.key(1) in ("sync", "flush", "reload", "wait"):
        s.harmless()
    elif s.says(1, "refresh view"):
        s.write("refresh", 3)
    else:
        s.opaque()


def restore(s: Statement) -> None:
    """A backup may hold more than the statement names."""
    s.opaque()
    for start, end in s.items(1, s.after("from") or len(s)):
        if s.key(start) in ("table", "view", "dictionary", "database"):
            level: Level = "schema" if s.key(start) == "database" else "relation"
            s.write("restore", s.after("as", start, end) or start + 1, level)
