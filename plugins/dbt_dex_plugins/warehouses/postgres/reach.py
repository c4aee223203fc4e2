"""Queries Postgres's catalog for the other relations that a write affects, such as by cascades and triggers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dbt_dex import Relation, Target, Warehouse

if TYPE_CHECKING:
    from dbt_dex import Database

# For each kind of object: its catalog, and there the columns of its name and schema and the test for a bare name.
_CATALOGS = {
    "function procedure routine aggregate": ("pg_proc", "proname", "pronamespace", "pg_function_is_visible"),
    "type domain": ("pg_type", "typname", "typnamespace", "pg_type_is_visible"),
    "collation": ("pg_collation", "collname", "collnamespace", "pg_collation_is_visible"),
    "extension": ("pg_extension", "extname", "", ""),
    "server": ("pg_foreign_server", "srvname", "", ""),
}
_RELATIONS = ("pg_class", "relname", "relnamespace", "pg_table_is_visible")
_REWRITES = "pg_depend d join pg_rewrite r on d.classid = 'pg_rewrite'::regclass and r.oid = d.objid"
_OF_A_RELATION = "d.refclassid = 'pg_class'::regclass"

# Each part gives how a relation is reached, and its oid.
_ITSELF = """
select 'itself', coalesce((select indrelid from pg_index where indexrelid = objid), objid) from named
where classid = 'pg_class'::regclass"""
_OWNER_OF_A_SEQUENCE = """
select 'alter', refobjid from named, pg_depend d, pg_class s
where s.oid = named.objid and relkind = 'S' and d.objid = s.oid and deptype in ('a', 'i')"""
_PARENTS = """
(with recursive up(oid) as (
    select inhparent from pg_inherits, named where inhrelid = objid
    union select inhparent from pg_inherits, up where inhrelid = up.oid
) select 'alter', oid from up)"""
_CHILDREN = """
(with recursive down(oid) as (
    select inhrelid from pg_inherits, named where inhparent = objid
    union select inhrelid from pg_inherits, down where inhparent = down.oid
) select 'itself', oid from down)"""
_VIEWS_ABOVE = f"""
(with recursive up(oid) as (
    select objid from named
    union select ev_class from up, {_REWRITES} join pg_class v on v.oid = ev_class and relkind = 'v'
    where {_OF_A_RELATION} and d.refobjid = up.oid
) select 'shown', oid from up)"""
_THROUGH_VIEWS_AND_RULES = f"""
select case ev_type when '1' then 'itself' else 'merge' end, d.refobjid from named, {_REWRITES}
where ev_class = named.objid and {_OF_A_RELATION} and d.refobjid <> ev_class
and (ev_type <> '1' or pg_relation_is_updatable(ev_class, false) <> 0)"""
_KEYS = "select '{verb}', conrelid from named, pg_constraint where contype = 'f' and confrelid = objid and {acts}"
_ACTING = {"delete": ["confdeltype"], "update": ["confupdtype"], "merge": ["confdeltype", "confupdtype"]}
# A part of an object, such as the rule of a view, takes the whole with it.
_DROPPED = """
(with recursive going(classid, objid, subid) as (
    select classid, objid, 0 from named
    union select step.* from going g, lateral (
        select classid, objid, objsubid from pg_depend
        where refclassid = g.classid and refobjid = g.objid and g.subid in (0, refobjsubid)
        union all select refclassid, refobjid, 0 from pg_depend
        where classid = g.classid and objid = g.objid and deptype = 'i'
    ) step
) select 'alter', case classid
    when 'pg_class'::regclass then coalesce((select indrelid from pg_index where indexrelid = objid), objid)
    when 'pg_constraint'::regclass then (select conrelid from pg_constraint where oid = objid)
    when 'pg_attrdef'::regclass then (select adrelid from pg_attrdef where oid = objid)
    when 'pg_trigger'::regclass then (select tgrelid from pg_trigger where oid = objid and not tgisinternal)
    when 'pg_policy'::regclass then (select polrelid from pg_policy where oid = objid)
    when 'pg_rewrite'::regclass then (select ev_class from pg_rewrite where oid = objid)
    when 'pg_proc'::regclass then objid
end from going)"""
_NAMES = """
select how, nspname::text, name::text, null::text[] from reached,
lateral (select relnamespace, relname from pg_class where oid = id
    union all select pronamespace, proname from pg_proc where oid = id) o(space, name), pg_namespace n
where n.oid = space and nspname !~ '^pg_toast'"""
_TRIGGERS = """
select 'code', lanname::text, prosrc, null from named, pg_trigger t, pg_proc p, pg_language l
where tgrelid = objid and not tgisinternal and tgenabled <> 'D' and p.oid = tgfoid and l.oid = prolang"""
_REMOTE = """
select 'remote', nspname::text, relname::text, ftoptions || srvoptions
from named, pg_foreign_table, pg_foreign_server s, pg_class c, pg_namespace n
where ftrelid = objid and s.oid = ftserver and c.oid = ftrelid and n.oid = relnamespace"""
# A partition, and what an extension installed, is part of something else.
RELATIONS = """
select nspname::text, relname::text, case relkind when 'r' then 'table' when 'v' then 'view'
    when 'm' then 'materialized view' when 'p' then 'partitioned table' else 'foreign table' end
from pg_class c join pg_namespace n on n.oid = relnamespace
where relkind in ('r', 'v', 'm', 'p', 'f') and lower(nspname) in ({schemas}) and not relispartition
and not exists (select from pg_depend where classid = c.tableoid and objid = c.oid and deptype = 'e')"""
# A parent shows its children's rows, so each needs the other.
READERS = f"""
select an.nspname::text, a.relname::text, bn.nspname::text, b.relname::text from (
    select ev_class, d.refobjid from {_REWRITES} where {_OF_A_RELATION} and ev_class >= 16384
    union select conrelid, confrelid from pg_constraint where contype = 'f'
    union select inhrelid, inhparent from pg_inherits union select inhparent, inhrelid from pg_inherits
) needs(reader, needed), pg_class a, pg_namespace an, pg_class b, pg_namespace bn
where a.oid = reader and an.oid = a.relnamespace and b.oid = needed and bn.oid = b.relnamespace"""
_READABLE = ("sql", "plpgsql")


def consequences(warehouse: Warehouse, database: Database, write: Target) -> list[Target | str]:
    home = Relation.of(database.profile.get("database"), None).database
    if write.level == "database" or write.relation.database not in (home, None):
        return []
    parts = [_ITSELF, _OWNER_OF_A_SEQUENCE, _PARENTS, _CHILDREN, *([_DROPPED] if write.removes else [])]
    if write.changes_rows:
        parts += [_VIEWS_ABOVE, _THROUGH_VIEWS_AND_RULES]
        parts += [_KEYS.format(verb="merge", acts=f"{key} in ('c', 'n', 'd')") for key in _ACTING.get(write.verb, ())]
        parts += [_KEYS.format(verb="itself", acts="true")] if write.cascade else []
    query = (
        f"with named(classid, objid) as ({_named(database, write)}), reached(how, id) as ({' union '.join(parts)})"
        + " union all ".join([_NAMES, _TRIGGERS, _REMOTE] if write.changes_rows else [_NAMES])
    )
    return [_step(warehouse, write, home, *row) for row in database.cursor(query).fetchall()]


def _named(database: Database, write: Target) -> str:
    schema = database.literal(write.relation.schema or "")
    schemas = f"pg_namespace where lower(nspname) = {schema}::name"
    if write.level == "schema":
        return f"select tableoid, oid from {schemas}"
    catalog, name, space, visible = next(
        (found for kinds, found in _CATALOGS.items() if write.kind in kinds.split()), _RELATIONS
    )
    places = {None: f"{visible}(oid)", "pg_temp": f"{space} = pg_my_temp_schema()"}
    within = places.get(write.relation.schema, f"{space} in (select oid from {schemas})") if space else "true"
    wanted = database.literal(write.relation.name or "")
    return f"select tableoid, oid from {catalog} where lower({name}) = {wanted}::name and {within}"


def _step(
    warehouse: Warehouse, write: Target, home: str | None, how: str, schema: str, name: str, options: Any
) -> Target | str:
    if how == "code":
        return f"do $dex${name}$dex$" if schema in _READABLE else "call a_trigger()"
    if how == "remote":
        given = dict(option.split("=", 1) for option in options or ())
        there = warehouse.destination(given)
        place = Relation.of(given.get("dbname", home), given.get("schema_name", schema), given.get("table_name", name))
        return Target(write.verb, "relation", place, server=there.server if there else None)
    place = Relation.of(home, "pg_temp" if schema.startswith("pg_temp_") else schema, name)
    if how == "itself":
        return Target(write.verb, "relation", place, cascade=write.cascade)
    return Target("alter" if how == "shown" else how, "relation", place, shown=how == "shown")


def routines(database: Database) -> list[tuple[tuple[str, ...], str]]:
    """Only a volatile one may write. Those of an extension are not the project's."""
    found = database.cursor(
        "select lower(nspname), lower(proname), case when prosrc <> '' then prosrc"
        " else substring(pg_get_functiondef(p.oid) from '\\n(?:BEGIN ATOMIC|RETURN )(.*)') end"
        " from pg_proc p join pg_language l on l.oid = prolang join pg_namespace n on n.oid = pronamespace"
        f" where p.oid >= 16384 and provolatile = 'v' and lanname in {_READABLE} and not exists"
        " (select from pg_depend where classid = p.tableoid and objid = p.oid and deptype = 'e')"
    ).fetchall()
    return [((schema, name), body or "") for schema, name, body in found]
