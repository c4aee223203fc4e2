"""fakesnow's server, with rules from Snowflake's SQL reference that it lets pass."""

import re

from fakesnow.cursor import FakeSnowflakeCursor
from fakesnow.server import app
from snowflake.connector.errors import ProgrammingError

__all__ = ["app"]
_REFUSED = {
    # "Summary of data types": the driver's names for types are none of SQL's.
    r"\bas\s+fixed\b|::\s*fixed\b": "Unsupported data type 'FIXED'.",
    # "ALTER TABLE ... ALTER COLUMN" converts no values.
    r"\balter column \S+ (set data )?type .*\busing\b": "syntax error: unexpected 'using'.",
    r"\bfilter\s*\(\s*where\b|\bdistinct on\b|\bas (not )?materialized\b|\bsemi join\b": "syntax error.",
}
_execute = FakeSnowflakeCursor.execute


def execute(self, command, *args, **kwargs):
    for pattern, message in _REFUSED.items():
        if kwargs.get("server") and re.search(pattern, command, re.I):
            raise ProgrammingError(f"SQL compilation error:\n{message}", errno=1003, sqlstate="42000")
    return _execute(self, command, *args, **kwargs)


FakeSnowflakeCursor.execute = execute
