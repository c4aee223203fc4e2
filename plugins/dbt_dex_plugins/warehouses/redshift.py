"""Redshift: billed for the time that compute is active."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Estimate, PostgresFamily, Relation, Target, Warehouse, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Database

_BYTES_PER_SECOND = 500e6
# The leader node, which holds the catalog, runs no recursive query. So this goes one level at a time.
_DEPENDENTS = """
select c.oid::bigint, n.nspname, c.relname, c.relkind = 'v'
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.oid in (select r.ev_class from pg_depend d join pg_rewrite r on r.oid = d.objid where d.refobjid in ({0}))
or c.oid in (select conrelid from pg_constraint where contype = 'f' and confrelid in ({0}))"""
# Where the driver's name for a type is not the catalog's.
_TYPE_NAMES = {
    **dict.fromkeys((25, 705, 1043), "character varying"),
    701: "double precision",
    1042: "character",
    1083: "time without time zone",
    1114: "timestamp without time zone",
    1184: "timestamp with time zone",
    1266: "time with time zone",
    1700: "numeric",
}


def _type_of(database: Database, code: int, modifier: int) -> str:
    name = _TYPE_NAMES.get(code) or str(database.adapter.connections.data_type_code_to_name(code)).lower()
    size = modifier - 4
    if size > 0 and name == "numeric":
        return f"numeric({size >> 16},{size & 0xFFFF})"
    return f"{name}({size})" if size > 0 and name.startswith("character") else name


class Redshift(PostgresFamily):
    dialect = "redshift"
    copying = ("create table {target} (like {source})", "insert into {target} select * from {source}")
    converts_columns = False
    recursion_on_top = True
    default_port = 5439
    # `extract` gives an integer, which has no fraction and overflows when it is scaled.
    epoch_seconds = "(cast(datediff(microsecond, timestamp '1970-01-01', cast({0} as timestamp)) as float8) / 1000000)"
    text_type = "varchar(65535)"
    uncollated = "collate({0}, 'case_sensitive')"
    estimated_distinct = "approximate count(distinct {0})"
    json_elements = (", parents.items as element", "cast(element as varchar)", "cast(element.{field} as varchar)")
    as_json = ("json_parse({})", "{}")

    def describe(self, database: Database, sql: str) -> list[Column]:
        # The cursor's description has no sizes.
        cursor = database.cursor(f"select * from ({sql}\n) as dex_empty where 1 = 0 limit 0")
        columns = zip(cursor.description, cursor.ps["row_desc"], strict=True)
        return [Column(name, _type_of(database, code, more["type_modifier"])) for (name, code, *_), more in columns]

    def adapter_column(self, database: Database, column: Column) -> Any:
        # Where Redshift tells no size, a macro's cast to the bare name would cut values short.
        widest = {"character varying": "character varying(65535)", "numeric": "numeric(38,10)"}
        return super().adapter_column(database, Column(column.name, widest.get(column.type, column.type)))

    def as_text(self, expression: str, type_name: str) -> str:
        # None of these can be cast to text.
        name = type_name.lower()
        if name.startswith("bool"):
            return f"case when {expression} then 'true' when not {expression} then 'false' end"
        function = {"super": "json_serialize", "geometry": "st_astext", "geography": "st_astext", "varbyte": "to_hex"}
        return f"{function[name]}({expression})" if name in function else super().as_text(expression, type_name)

    def column_rows(self, database: Database, name: str, schemas: list[str]) -> list[tuple[Any, ...]] | None:
        if name != str(database.profile["database"]).lower():
            return None  # The view shows only the database that is connected to.
        # Unlike the information schema, it has late-binding views and external tables.
        rows = database.cursor(
            "select table_schema, table_name, column_name, data_type, character_maximum_length, numeric_precision,"
            " numeric_scale from svv_columns"
            f" where lower(table_schema) in ({', '.join(map(database.literal, schemas))}) order by ordinal_position"
        ).fetchall()
        return [(*row[:3], database.adapter.Column(*row[2:]).data_type) for row in rows]

    def consequences(self, database: Database, write: Target) -> list[Target | str]:
        place, home = write.relation, str(database.profile["database"]).lower()
        if not write.cascade or write.level == "database" or place.database not in (home, None):
            return []  # No view can be written through, and no key acts.
        wanted = {"n.nspname": place.schema, "c.relname": place.name}
        level = "select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace where " + " and ".join(
            f"lower({column}) = {database.literal(name)}" for column, name in wanted.items() if name
        )
        found: dict[int, Target] = {}
        while level:
            new = [row for row in database.cursor(_DEPENDENTS.format(level)).fetchall() if row[0] not in found]
            found |= {oid: Target("alter", "relation", Relation.of(home, schema, name)) for oid, schema, name, _ in new}
            level = ", ".join(str(oid) for oid, _, _, is_view in new if is_view)
        return list(found.values())

    def cancel(self, database: Database, connection: Any) -> None:
        # The adapter would end the session, and with it all that the command has yet to ask.
        with database.adapter.connection_named("dbt-dex-cancel"):
            database.adapter.add_query(f"select pg_cancel_backend({int(connection.backend_pid)})", auto_begin=False)

    def estimate(self, database: Database, sql: str) -> Estimate | None:
        # Redshift's plan costs hold huge penalties for moving data, so the scans say more about time.
        plan = "\n".join(row[0] for row in database.rows(f"explain {sql}"))
        scans = re.findall(r"Seq Scan .*rows=(\d+) width=(\d+)", plan)
        return Estimate(sum(int(rows) * int(width) for rows, width in scans) / _BYTES_PER_SECOND, "explain")


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return Redshift() if adapter_type == "redshift" else None
