"""fakesnow's server, with rules from Snowflake's SQL reference that it lets pass."""

import re
from contextlib import suppress

from fakesnow.cursor import FakeSnowflakeCursor
from fakesnow.server import app
from snowflake.connector.errors import ProgrammingError

from tests.support.services import dml

__all__ = ["app"]
_REFUSED = {
    # "Summary of data types": the driver's names for types are none of SQL's.
    r"\bas\s+fixed\b|::\s*fixed\b": "Unsupported data type 'FIXED'.",
    # "ALTER TABLE ... ALTER COLUMN" converts no values.
    r"\balter column \S+ (set data )?type .*\busing\b": "syntax error: unexpected 'using'.",
    r"\bfilter\s*\(\s*where\b|\bdistinct on\b|\bas (not )?materialized\b|\bsemi join\b": "syntax error.",
}
_execute = FakeSnowflakeCursor.execute


def _as_fakesnow_takes(cursor, command):
    if re.match(r"(?i)\s*alter session set statement_timeout", command):
        return "select 'Statement executed successfully.' as status"
    if explained := re.match(r"(?is)\s*explain using json (.*)", command):
        _execute(cursor, f"select * from ({explained[1]}\n) limit 0")
        return """select '{"GlobalStats": {"bytesAssigned": 1024}}' as content"""
    # Its own `merge` cannot tell the source's columns from the table's.
    if merged := re.match(r"(?is)\s*merge\s+into\s+(\S+)", command):
        columns = [(name, kind) for name, kind, *_ in _execute(cursor, f"describe table {merged[1]}").fetchall()]
        after, twice = dml.rows_after(command, "snowflake", columns)
        if _execute(cursor, twice).fetchone()[0]:
            raise ProgrammingError("Duplicate row detected during DML action", errno=100090, sqlstate="42P18")
        return f"create or replace table {merged[1]} as {after}"
    # It cannot put a temporary table in a schema.
    return re.sub(r"(?i)\b(create\s+(or replace\s+)?)temporary ", r"\1", command)


def execute(self, command, *args, **kwargs):
    for pattern, message in _REFUSED.items():
        if kwargs.get("server") and re.search(pattern, command, re.I):
            raise ProgrammingError(f"SQL compilation error:\n{message}", errno=1003, sqlstate="42000")
    if kwargs.get("server"):
        command = _as_fakesnow_takes(self, command)
    try:
        return _execute(self, command, *args, **kwargs)
    except Exception as error:
        # A failed statement does not end a transaction there. The driver would retry any other error for ever.
        with suppress(Exception):
            self._duck_conn.rollback()
        raise error if isinstance(error, ProgrammingError) else ProgrammingError(str(error), errno=1) from None


FakeSnowflakeCursor.execute = execute
