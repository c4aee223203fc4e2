"""What the statements that define things need. Only the exact forms that are read here count as known."""

from dbt_dex.sql.calls import list_items, text_of
from dbt_dex.sql.effects import QUERIES
from dbt_dex.sql.effects.kinds import Kind, read_kind
from dbt_dex.sql.effects.statement import Statement, words
from dbt_dex.sql.needs import Needs, UnknownForm, clause_at, distinct_names, read_table, require

_CONSTRAINTS = words("constraint primary unique foreign check not null default references collate generated as")
_ORDERING = words("asc desc nulls first last")
_SERIALS = {"serial": "integer", "bigserial": "bigint", "smallserial": "smallint"}
_SCHEMA_PRIVILEGES = words("usage create all privileges ,")
_EVERYWHERE = ("table", "table if not exists", "temporary table", "view", "or replace view")
_TEMPORARY = ("temp table", "temp table if not exists", "temporary table if not exists")
_CREATING: dict[str | None, tuple[str, ...]] = {
    "postgres": (*_TEMPORARY, "unlogged table", "unlogged table if not exists"),
    "redshift": _TEMPORARY,
    "duckdb": (*_TEMPORARY, "or replace table", "or replace temp table", "view if not exists"),
}


def read_create(s: Statement, needs: Needs) -> None:
    kind = read_kind(s, 1)
    at = s.past(kind.end, "concurrently", "if not exists")
    needs.keeps, needs.temporary = s.says(at - 3, "if not exists"), kind.temporary
    if not (needs.keeps or kind.temporary or "replace" in kind.modifiers or s.key(at) == "on"):
        needs.claims = s.name(at)[0]
    if kind.name == "index":
        return _index(s, at, needs, kind)
    end = read_table(s, at, needs)[1]
    if kind.name == "schema":
        return require(end == len(s) and not kind.modifiers and (len(needs.table) == 1 or s.dialect != "postgres"))
    require(kind.name in ("table", "view"))
    needs.kind = kind.name
    needs.schemas += [needs.table[:-1]] if needs.table[:-1] else []
    if s.key(end) == "as" and s.key(end + 1) in QUERIES and s.key(len(s) - 1) != "data":
        needs.creates = text_of(s, end + 1)
        needs.selects.append(needs.creates)
    else:
        require(s.key(end) == "(" and s.closing(end) == len(s) - 1 and s.key(end + 1) != "like")
        _columns(s, list_items(s, end + 1, len(s) - 1), needs)
        require(kind.name == "table")
    known = (*_EVERYWHERE, *_CREATING.get(s.dialect, ("or replace table",)))
    return require(" ".join(s.keys[1:at]) in known and not (kind.temporary and needs.schemas))


def _columns(s: Statement, items: list[tuple[int, int]], needs: Needs) -> None:
    """Known are a name, a type and `not null`."""
    nulls, plain = [], True
    for first, last in items:
        if s.key(first) in _CONSTRAINTS:
            plain = False
            continue
        end = next((at for at in s.outer(first + 1, last) if s.keys[at] in _CONSTRAINTS), last)
        kind = text_of(s, first + 1, end)
        require(kind)
        nulls.append(f"cast(null as {_SERIALS.get(kind.lower(), kind)}) as {text_of(s, first, first + 1)}")
        plain &= kind.lower() not in _SERIALS and s.keys[end:last] in ([], ["null"], ["not", "null"])
        needs.not_null += [s.token(first).text.lower()] if s.keys[end:last] == ["not", "null"] else []
    require(nulls)
    needs.creates = f"select {', '.join(nulls)}"
    # After `as` a select takes a reserved word too. A list of names, like a definition, does not.
    names = distinct_names(s, [item for item in items if s.key(item[0]) not in _CONSTRAINTS])
    listed = f"select * from ({needs.creates}) as dex_table ({names})"
    needs.selects.append(listed if s.dialect == "postgres" else needs.creates)
    if not plain:
        needs.unknown = "only running it shows whether its defaults, keys and other constraints work"


def _index(s: Statement, at: int, needs: Needs, kind: Kind) -> None:
    named = s.key(at) != "on"
    at += 1 if named else 0
    require(s.key(at) == "on")
    name, at = read_table(s, s.past(at + 1, "only"), needs)
    usual = s.key(at) != "using" or (s.key(at + 1) == "btree" and s.dialect == "postgres")
    usual &= kind.modifiers <= {"unique"} and (named or not needs.keeps)
    at += 2 if s.key(at) == "using" else 0
    require(s.key(at) == "(")
    needs.kind, keys = "table", []
    for first, last in list_items(s, at + 1, s.closing(at)):
        opening = first if s.key(first) == "(" else s.name(first)[1]
        end = s.closing(opening) + 1 if s.key(opening) == "(" else opening
        keys.append(text_of(s, first, end))
        usual &= end == first + 1 and set(s.keys[end:last]) <= _ORDERING
    at, sorted_by = s.closing(at) + 1, ", ".join(keys)
    if s.key(at) == "include":
        keys.append(text_of(s, at + 2, s.closing(at + 1)))
        at = s.closing(at + 1) + 1
    where = clause_at(s, at, "where")
    needs.selects.append(f"select {', '.join(keys)} from {name} {text_of(s, where)}")
    require(usual and at == where)
    if s.dialect == "postgres":
        needs.selects.append(f"select 1 as one from {name} order by {sorted_by}")  # It sorts as a b-tree does.
        # A predicate must be immutable.
        require(not any(key in ("(", "::") or key.startswith(("current_", "localtime")) for key in s.keys[where:]))
    else:
        needs.keys = f"select {sorted_by} from {name}"
        require(named and s.key(len(s) - 1) == ")" and where == len(s) and "include" not in s.keys)
    needs.unknown = "only the rows show whether its index is unique" if kind.modifiers else None


def read_drop(s: Statement, needs: Needs) -> None:
    kind = read_kind(s, 1)
    end = read_table(s, s.past(kind.end, "if exists"), needs)[1]
    require(kind.name in ("table", "view", "index") and s.says(kind.end, "if exists"))
    require(s.keys[end:] in ([], ["cascade"]) and not kind.modifiers)
    needs.kind = "" if kind.name == "index" else kind.name


def read_alter(s: Statement, needs: Needs) -> None:
    require(s.key(1) in ("table", "view") and not s.says(2, "if exists"))
    name, at = read_table(s, s.past(2, "only"), needs)
    columns = "*"
    if s.says(at, "owner to"):
        needs.roles = text_of(s, at + 2)
    elif s.key(at) == "add" and (key := s.after("primary key") or s.after("unique") or s.after("foreign key")):
        columns = text_of(s, key + 1, s.closing(key)) if s.key(key) == "(" else "*"
    elif s.key(at) in ("alter", "drop", "rename") and s.key(at + 1) == "column" and not s.says(at + 2, "if exists"):
        columns = text_of(s, at + 2, at + 3)
    needs.selects.append(f"select {columns} from {name}")
    raise UnknownForm


def read_comment(s: Statement, needs: Needs) -> None:
    require(s.key(1) == "on" and s.key(2) in ("table", "view", "column"))
    end = s.name(3)[1]
    require(
        s.key(end) == "is" and end + 2 == len(s) and (s.token(end + 1).kind == "string" or s.key(end + 1) == "null")
    )
    last = end - 2 if s.key(2) == "column" else end
    require(last > 3)
    needs.table, needs.written = s.part(0, last).name(3)[0], text_of(s, 3, last)
    needs.kind = s.key(2) if s.key(2) != "column" and s.dialect == "postgres" else ""
    needs.selects.append(f"select {text_of(s, last + 1, end) or '*'} from {text_of(s, 3, last)}")


def read_grant(s: Statement, needs: Needs) -> None:
    on = clause_at(s, 1, "on")
    to = clause_at(s, on, "to" if s.verb == "grant" else "from")
    require(to + 1 < len(s) and not s.says(1, "grant option"))
    needs.roles = text_of(s, to + 1, clause_at(s, to, "with", "granted by", "cascade", "restrict"))
    at = s.past(on + 1, "all tables in schema", "schema")
    if s.key(on + 1) == "schema":
        require(set(s.keys[1:on]) <= _SCHEMA_PRIVILEGES)
    elif at > on + 1 or s.key(s.name(s.past(at, "table"))[1]) in (",", "to", "from"):
        needs.privileges = text_of(s, 1, on)
    else:
        raise UnknownForm
    for first, last in list_items(s, s.past(at, "table"), to):
        if at > on + 1:
            needs.schemas.append(s.name(first)[0])
        else:
            needs.selects.append(f"select * from {read_table(s, first, needs)[0]}")
            require(s.name(first)[1] == last)
    require("(" not in s.keys)
