"""Statements that move data between tables and files, and the folders in which tables keep their data."""

from dbt_dex.sql.effects.model import Write
from dbt_dex.sql.effects.names import name_in
from dbt_dex.sql.effects.statement import SPARK, Statement, words

_OPTION_LISTS = words("with options tblproperties properties")
_FOLDER_OPTIONS = words("path location external_location data_location storage_uri write.data.path")


def copy(s: Statement) -> None:
    if s.says(1, "from database"):
        s.write("copy", s.name(3)[1] + 1, "database")
    elif (into := s.past(1, "files into", "into")) > 1:
        _copy_into(s, into)
    elif (direction := next((at for at in s.outer(2 - (s.key(1) == "(")) if _is_direction(s, at)), None)) is None:
        s.opaque()
    else:
        if s.key(direction + 1) == "program" and s.token(direction + 2).kind == "string":
            s.opaque("copy program")
        elif s.keys[direction] == "to":
            _copy_to(s, direction + 1)
        if s.keys[direction] == "from":
            s.write("copy", s.past(1, "binary") if direction > 2 else 1)


def _is_direction(s: Statement, at: int) -> bool:
    return s.keys[at] in ("from", "to") and s.key(at - 1) != "."


def _copy_to(s: Statement, at: int) -> None:
    if s.key(at) == "stdout" and s.key(at + 1) != ".":
        s.harmless()
    elif s.key(at) == "(":
        s.file("copy", s.literal(at + 1) if s.key(at + 2) == ")" else None)
    elif s.dialect == "duckdb" and s.is_name(at):
        s.file("copy", "".join(token.text for token in s.tokens[at : s.name(at)[1]]))
    else:
        s.file("copy", s.literal(at))


def _copy_into(s: Statement, at: int) -> None:
    if s.token(at).kind == "string" or s.key(at).startswith("@"):
        _location(s, "copy", at)
        return
    s.write("copy", at)
    if s.after("purge = true", at):  # The files are deleted once they are loaded.
        staged = (place for place in range(at, len(s)) if s.keys[place].startswith("@"))
        source = s.after("from", at) or len(s)
        _location(s, "remove", source if s.token(source).kind == "string" else next(staged, len(s)))


def _location(s: Statement, verb: str, at: int) -> None:
    """A URL, or a path in one of Snowflake's stages."""
    bare = s.key(at).startswith(("@", "file:"))
    path = s.unspaced(at) if bare else s.literal(at)
    s.file(verb, path)
    if path and path.startswith("@") and not path.startswith("@~"):
        s.record(Write(verb, name_in(path[1:].partition("/")[0].replace("%", ""), s.dialect)))


def transfer(s: Statement) -> None:
    """`put`, `get` and `remove`."""
    if s.verb in ("remove", "rm"):
        _location(s, "remove", 1)
        return
    second = next((at for at in range(2, len(s)) if s.tokens[at].start > s.tokens[at - 1].end), len(s))
    _location(s, s.verb, s.past(second, "into", "to"))


def load(s: Statement) -> None:
    if not s.says(1, "data") or len(s) == 2:
        if "/" in s.token(1).text or "." in s.token(1).text:  # Not an extension by its name, but any library.
            s.opaque()
        return
    at = s.past(2, "local", "inpath")
    if s.key(at - 1) == "inpath":
        if s.key(2) != "local":  # The files are moved, not copied.
            s.file("load", s.literal(at))
        at += 1
    at = s.past(at, "overwrite", "into")
    start = s.past(at, "temp table", "temporary table")
    s.write_like(Write("load", temporary=start > at), s.past(start, "table"))


def export(s: Statement) -> None:
    if s.verb == "unload" or s.says(1, "database"):
        s.file(s.verb, s.literal(s.after("to") or 2))
    elif not _options(s, "export", 1, s.after("as") or len(s), words("uri")):
        s.opaque()


def directory(s: Statement, at: int) -> None:
    if s.token(at).kind == "string":
        s.file("insert", s.literal(at))
    elif not _options(s, "insert", at, s.after("select", at) or len(s), _FOLDER_OPTIONS):
        s.opaque("insert")


def table_folders(s: Statement, start: int, end: int) -> None:
    """Record where a table that is created or altered will write its rows."""
    _options(s, s.verb, start, end, _FOLDER_OPTIONS)
    if s.dialect not in (*SPARK, "redshift", None):
        return
    # Redshift's external tables are nearly always declared over files that something else writes.
    writes = s.dialect != "redshift" or end < len(s)
    for at in s.outer(start, end):
        before = s.key(at - 1)
        if not s.says(at, "location") or before in ("by", ",", "like", "clone"):
            continue
        if before == "set" or (writes and (s.verb != "alter" or before == ")")):
            s.file(s.verb, s.literal(at + 1))


def _options(s: Statement, verb: str, start: int, end: int, names: frozenset[str]) -> bool:
    """Record the paths that options with these names give, and say whether there are any."""
    options: list[tuple[int, int]] = []
    for at in s.outer(start, end):
        if s.keys[at] in _OPTION_LISTS:
            listed = s.keys[at] == "properties" and s.key(at + 1) != "(" and not options
            options += s.items(at + 1, end) if listed else s.arguments(at + 1)
    values = [(s.past(at + 1, "="), stop) for at, stop in options if s.token(at).text.lower() in names]
    for at, stop in values:
        s.file(verb, s.literal(at) if at + 1 == stop else None)
    return bool(values)
