"""Finds what DuckDB would refuse of a seed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_dex import QueryError

if TYPE_CHECKING:
    from dbt_dex import Database
    from dbt_dex.warehouses.seed_files import SeedFault, SeedFile


def seed_fault(database: Database, seed: SeedFile) -> SeedFault | None:
    """Loads it as the adapter does, into a database in memory."""
    import duckdb

    create = f"create table seed ({', '.join(f'{database.quote(c.name)} {c.type}' for c in seed.columns)})"
    with scratch_database(seed.path) as scratch:
        try:
            (statement,) = scratch.extract_statements(create)
            scratch.execute(statement)
        except (duckdb.Error, ValueError):
            raise QueryError("its `column_types` need more than a new database has") from None
        if not seed.rows:
            return None
        if not (seed.config.get("fast", True) and "COPY" in seed.loader):
            return _insert(scratch, database, seed)
        nulls = re.search(r", NULLSTR \[[^\]]*\]", seed.loader)
        options = f"FORMAT CSV, HEADER TRUE, DELIMITER {database.literal(seed.config['delimiter'])}"
        try:
            scratch.execute(f"COPY seed FROM {database.literal(str(seed.path))} ({options}{nulls[0] if nulls else ''})")
        except duckdb.Error as error:
            return _copy_fault(str(error), seed)
    return None


def scratch_database(readable: Path | None = None) -> Any:
    """An empty database in memory, which reaches no other file."""
    import duckdb

    scratch = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""})
    if readable:
        scratch.execute("set allowed_paths = ['{}']".format(str(readable).replace("'", "''")))
    scratch.execute("set enable_external_access = false")
    return scratch


def _insert(scratch: Any, database: Database, seed: SeedFile) -> SeedFault | None:
    import duckdb

    table = {column.name.lower(): column for column in seed.columns}
    if lacking := next((name for name in seed.header if name.lower() not in table), None):
        return seed.fault(f"its table has no column `{lacking}`", column=lacking)
    row = f"({', '.join('?' * len(seed.header))})"
    insert = (
        f"insert into seed ({', '.join(map(database.quote, seed.header))}) values {', '.join([row] * len(seed.rows))}"
    )
    try:
        scratch.execute(insert, [value for values in seed.rows for value in values])
    except duckdb.Error:
        for at, column in enumerate(table[name.lower()] for name in seed.header):
            texts = [None if values[at] is None else str(values[at]) for values in seed.rows]
            refused = f"v is not null and try_cast(v as {seed.type_of(column)}) is null"
            first = f"select min(n) from unnest(cast(? as varchar[])) with ordinality as cells (v, n) where {refused}"
            if number := scratch.execute(first, [texts]).fetchone()[0]:
                return seed.misfit(column, number - 1)
        return seed.fault("DuckDB refuses one of its rows", "Check the constraints in its `column_types`.", line=None)
    return None


def _copy_fault(error: str, seed: SeedFile) -> SeedFault:
    """DuckDB's own message quotes the row."""
    at = re.search(r"CSV Error on Line: (\d+)", error)
    line = int(at[1]) if at else None
    if named := next((each for each in seed.columns if f'converting column "{each.name}"' in error), None):
        return seed.misfit(named, line=line)
    unquoted = re.sub(rb'"[^"]*"', lambda text: b" ", seed.path.read_bytes())
    ends = re.findall(rb"\r\n|\r|\n", unquoted)
    if odd := next((number for number, end in enumerate(ends, 1) if end != ends[0]), None):
        return seed.fault("its lines end in more than one way", "Save it with only LF or only CRLF.", line=odd)
    if len(seed.header) != len(seed.columns):
        return seed.fault(f"it has {len(seed.header)} columns, and its table has {len(seed.columns)}")
    if error.startswith("Constraint"):
        return seed.fault("a row breaks a constraint in its `column_types`", line=None)
    fix = "Check its quotes and delimiters, or set `fast: false` to have dbt read it."
    return seed.fault("DuckDB's own CSV reader, which dbt loads it with, cannot read it", fix, line=line)
