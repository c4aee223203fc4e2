"""DuckDB keeps no time of a table's last write, so its rows are hashed; those of another file need not be."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbt_dex import Database, Warehouse

_RELATIONS = """
select lower(concat_ws('.', database_name, schema_name, name)), md5(sql), is_view, path from (
    select database_name, schema_name, table_name as name, sql, false as is_view from duckdb_tables()
    union all select database_name, schema_name, view_name, sql, true from duckdb_views() where not internal
) join duckdb_databases() using (database_name) where type = 'duckdb'"""


def stamps(warehouse: Warehouse, database: Database, names: Sequence[str]) -> dict[str, str]:
    listed = {name: rest for name, *rest in database.cursor(_RELATIONS).fetchall()}
    own_file = next(iter(warehouse.files(database.profile)), None)
    found, scans = {}, []
    for name in names:
        if not (known := listed.get(name.replace('"', "").lower())):
            continue
        definition, is_view, path = known
        if is_view:
            found[name] = f"view {definition}"
        elif path and own_file and Path(path).is_file() and Path(path).resolve() != own_file.resolve():
            files = (file.stat() for file in (Path(path), Path(f"{path}.wal")) if file.exists())
            found[name] = repr([(each.st_mtime_ns, each.st_size) for each in files])
        elif columns := database.columns_of(name):
            values = ", ".join(warehouse.hashable(database.quote(each.name), each.type) for each in columns)
            stamp = (
                f"concat_ws(' ', {database.literal(definition)}, count(*), {str(warehouse.summed_hash).format(values)})"
            )
            scans.append(f"select {database.literal(name)}, {stamp} from {name}")
    return found | (dict(database.scan(" union all ".join(scans))) if scans else {})
