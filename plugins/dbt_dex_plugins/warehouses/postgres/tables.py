"""Queries Postgres's catalog for what may keep a statement from changing a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbt_dex import Database

_NOT_NULL = "select lower(attname) from pg_attribute where attrelid = c.oid and attnum > 0 and attnotnull"
_FIELDS = {
    "kind": """case relkind when 'r' then 'table' when 'p' then 'table' when 'v' then 'view'
        when 'm' then 'materialized view' else 'relation of another kind' end""",
    "not_null": f"array({_NOT_NULL})",
    "required": f"array({_NOT_NULL} and not atthasdef and attidentity = '')",
    # The last two: a privilege on some columns only, and a default that may need one on a sequence.
    "has_rules": """relkind = 'p' or relispartition or relhastriggers or relhasrules or relrowsecurity or relchecks > 0
        or exists (select from pg_index where indrelid = c.oid and (indisunique or indisexclusion))
        or exists (select from pg_attribute join pg_type t on t.oid = atttypid where attrelid = c.oid
            and (attidentity = 'a' or attgenerated <> '' or typtype = 'd' or attacl is not null
                or (atthasdef and not pg_has_role(relowner, 'usage'))))""",
    "has_dependents": """exists (select from pg_depend where refobjid = c.oid and deptype = 'n'
        and objid not in (select oid from pg_rewrite where ev_class = c.oid))""",
    "denied": """array(select verb from unnest(array['insert', 'update', 'delete', 'truncate']) as verb where not
        case when verb in ('insert', 'update') then has_any_column_privilege(c.oid, verb)
        else has_table_privilege(c.oid, verb) end)""",
    "owned": "pg_has_role(relowner, 'usage')",
}


def stored_table(database: Database, written: str) -> dict[str, Any] | None:
    query = f"select {', '.join(_FIELDS.values())} from pg_class c where oid = to_regclass({database.literal(written)})"
    row = database.cursor(query).fetchone()
    return dict(zip(_FIELDS, row, strict=True)) if row else None
