"""Copies a table with its keys and indexes, under the names by which hooks drop and make them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbt_dex import Database

_RULES = """
select 'alter table ' || {target} || ' add constraint ' || quote_ident(conname) || ' ' || pg_get_constraintdef(oid)
from pg_constraint where conrelid = {source}::regclass and contype in ('p', 'u', 'x')
union all
select 'create ' || case when indisunique then 'unique ' else '' end || 'index ' || quote_ident(relname) || ' on '
    || {target} || substring(pg_get_indexdef(indexrelid) from ' USING .*')
from pg_index join pg_class on oid = indexrelid
where indrelid = {source}::regclass
    and not exists (select from pg_constraint where conindid = indexrelid and conrelid = indrelid)"""


def with_rules(database: Database, source: str, target: str) -> list[str]:
    """Not its defaults, which may draw from a sequence of production's."""
    rules = database.cursor(_RULES.format(source=database.literal(source), target=database.literal(target))).fetchall()
    made = [
        f"create table {target} (like {source} including constraints)",
        f"insert into {target} select * from {source}",
    ]
    return [*made, *(rule for (rule,) in rules)]
