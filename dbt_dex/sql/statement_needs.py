"""What a statement needs in order to run, said with selects, so that it can be checked without running it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from dbt_dex.sql.calls import list_items, text_of
from dbt_dex.sql.effects import QUERIES, Effects, Name, blocks, read_effects
from dbt_dex.sql.effects.kinds import read_kind
from dbt_dex.sql.effects.statement import Statement, words
from dbt_dex.sql.tokens import tokenize

_CONSTRAINTS = words("constraint primary unique foreign check not null default references collate generated")
_ORDERING = words("asc desc nulls first last")
_MAINTENANCE = words("analyze analyse verbose full freeze table only")
_OPTIONS: dict[str | None, frozenset[str]] = {"postgres": _MAINTENANCE - {"table", "only"}, "duckdb": words("analyze")}
_SERIALS = {"serial": "integer", "bigserial": "bigint", "smallserial": "smallint"}
_SCHEMA_PRIVILEGES = words("usage create all privileges ,")


@dataclass
class Assignment:
    """The columns of `source` are stored in those of `target`."""

    target: str
    source: str
    literals: list[str | None] | None
    """For each value, its SQL if it is a string or a null, which takes the column's type. `None` if not known."""
    may_be_short: bool = False
    by_name: bool = False


@dataclass
class Needs:
    verb: str
    sql: str
    table: Name = ()
    """What it works on."""
    kind: str = ""
    """`table` or `view`, where the other will not do."""
    selects: list[str] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    privileges: str = ""
    roles: str = ""
    schemas: list[Name] = field(default_factory=list)
    creates: str | None = None
    """A select with the columns of the `table` that it makes."""
    claims: Name = ()
    """The name that it creates, if it fails where that is taken."""
    unknown: str | None = None
    """What only running it can show."""


class _Unread(Exception):
    """The statement has a form that is not known here. What was found so far still holds."""


def needs_of(script: str, dialect: str | None) -> Iterator[Needs]:
    """For each statement. Raises `Unreadable`."""
    for s in blocks.statements(Statement(script, tokenize(script, dialect, jinja=False), dialect, Effects())):
        needs = Needs(s.verb, text_of(s, 0))
        try:
            _READERS.get(s.verb, _query)(s, needs)
        except _Unread:
            needs.unknown = f"only running its `{s.verb or 'first'}` statement shows whether it works"
        yield needs


def _require(condition: object) -> None:
    if not condition:
        raise _Unread


def _clause(s: Statement, start: int, *keywords: str) -> int:
    """Where the first of these clauses starts, or the statement ends."""
    found = (at for at in s.outer(start) if any(s.says(at, word) for word in keywords))
    return next((at for at in found if s.key(at - 1) not in ("distinct", "as")), len(s))


def _table(s: Statement, at: int, needs: Needs) -> tuple[str, int]:
    needs.table, end = s.name(at)
    _require(needs.table)
    return text_of(s, at, end), end


def _query(s: Statement, needs: Needs) -> None:
    _require(s.verb in QUERIES and read_effects(needs.sql, s.dialect).read_only)
    needs.selects.append(needs.sql)


def _rows(s: Statement, table: str, others: str, where: int) -> str:
    """The `from` and `where` of the rows that a statement changes."""
    return f"from {table}{', ' if others else ''}{others} {text_of(s, where, _clause(s, where, 'returning'))}"


def _delete(s: Statement, needs: Needs) -> None:
    _require(s.key(1) == "from")
    start = s.past(2, "only")
    end = _table(s, start, needs)[1]
    using, where = _clause(s, end, "using", "where", "returning"), _clause(s, end, "where", "returning")
    needs.selects.append(f"select 1 as one {_rows(s, text_of(s, start, using), text_of(s, using + 1, where), where)}")
    _require(not s.after("returning"))


def _update(s: Statement, needs: Needs) -> None:
    start = s.past(1, "only")
    name, end = _table(s, start, needs)
    setting = _clause(s, end, "set")
    others, where = _clause(s, setting, "from", "where", "returning"), _clause(s, setting, "where", "returning")
    items = list_items(s, setting + 1, others)
    _require(items and all(s.is_name(first) and s.key(first + 1) == "=" for first, _ in items))
    columns = _distinct(s, items)
    values, literals = _values(s, [(first + 2, last) for first, last in items])
    rows = _rows(s, text_of(s, start, setting), text_of(s, others + 1, where), where)
    if "(" in s.keys[setting:others]:  # A select list would allow an aggregate, and a `where` does not.
        tests = " and ".join(f"({text_of(s, at + 2, last)}) is null" for at, last in items if "(" in s.keys[at:last])
        tables = _rows(s, text_of(s, start, setting), text_of(s, others + 1, where), len(s))
        needs.selects.append(f"select 1 as one {tables} where {tests}")
    needs.assignments.append(Assignment(f"select {columns} from {name}", f"{values} {rows}", literals))
    _require(not s.after("returning"))


def _distinct(s: Statement, items: list[tuple[int, int]]) -> str:
    """The columns with which the items of a list start."""
    names = [text_of(s, first, first + 1) for first, _ in items]
    _require(len({name.lower() for name in names}) == len(names))
    return ", ".join(names)


def _values(s: Statement, items: list[tuple[int, int]]) -> tuple[str, list[str | None]]:
    items = [(at + 1, last - 1) if last - at == 3 and s.key(at) == "(" else (at, last) for at, last in items]
    texts = ["null" if s.keys[first:last] == ["default"] else text_of(s, first, last) for first, last in items]
    strings = [last == first + 1 and s.token(first).kind == "string" for first, last in items]
    literals = [text if string or text.lower() == "null" else None for text, string in zip(texts, strings, strict=True)]
    return "select " + ", ".join(f"({text}) as v{at}" for at, text in enumerate(texts)), literals


def _insert(s: Statement, needs: Needs) -> None:
    _require(s.key(1) == "into")
    name, at = _table(s, 2, needs)
    listed = s.key(at) == "(" and s.key(at + 1) not in QUERIES
    target = f"select {text_of(s, at + 1, s.closing(at)) if listed else '*'} from {name}"
    needs.selects.append(target)
    _require(not listed or _distinct(s, list_items(s, at + 1, s.closing(at))))
    at = s.closing(at) + 1 if listed else at
    by_name, at = s.says(at, "by name"), s.past(at, "by name", "by position")
    end = _clause(s, at, "on conflict", "returning")
    _require(s.key(at) in QUERIES)
    if s.key(at) == "values":
        rows = list_items(s, at + 1, end)
        _require(rows and all(s.key(first) == "(" and s.closing(first) == last - 1 for first, last in rows))
        for first, last in rows[:20]:
            needs.assignments.append(Assignment(target, *_values(s, list_items(s, first + 1, last - 1)), not listed))
        _require(len(rows) <= 20)
    else:
        needs.assignments.append(Assignment(target, text_of(s, at, end), _literals(s, at, end), not listed, by_name))
    _require(end == len(s))


def _literals(s: Statement, start: int, end: int) -> list[str | None] | None:
    """Those among the columns of a select."""
    select = s.after("select", start, end)
    items = list_items(s, select, min(_clause(s, select, "from", "where"), end)) if select else []
    if not items or any(s.key(last - 1) == "*" for _, last in items):
        return None
    plain = [
        (at, at + 1 if s.keys[at + 1 : last - 1] in ([], ["as"]) and s.is_name(last - 1) else last)
        for at, last in items
    ]
    return _values(s, plain)[1]


def _merge(s: Statement, needs: Needs) -> None:
    start = s.past(1, "into")
    using = _clause(s, _table(s, start, needs)[1], "using")
    when = _clause(s, using, "when matched", "when not matched")
    _require(when < len(s))
    needs.selects.append(f"select 1 as one from {text_of(s, start, using)} join {text_of(s, using + 1, when)}")
    raise _Unread


def _maintain(s: Statement, needs: Needs) -> None:
    """`analyze`, `vacuum` and `truncate`: options, and then tables, each perhaps with columns."""
    at = 1
    while s.key(at) in _MAINTENANCE:
        at += 1
    needs.kind = "table" if s.verb == "truncate" or s.dialect == "duckdb" else ""
    for first, last in list_items(s, at, len(s)):
        name, end = _table(s, first, needs)
        _require(end == last or (s.key(end) == "(" and s.closing(end) == last - 1))
        needs.selects.append(f"select {text_of(s, end + 1, last - 1) or '*'} from {name}")
    _require(s.verb == "truncate" or set(s.keys[1:at]) <= _OPTIONS.get(s.dialect, frozenset()))


def _create(s: Statement, needs: Needs) -> None:
    kind = read_kind(s, 1)
    at = s.past(kind.end, "concurrently", "if not exists")
    if not (s.says(at - 3, "if not exists") or kind.temporary or "replace" in kind.modifiers or s.key(at) == "on"):
        needs.claims = s.name(at)[0]
    if kind.name == "index":
        return _index(s, at, needs, unique="unique" in kind.modifiers)
    end = _table(s, at, needs)[1]
    if kind.name == "schema":
        return _require(end == len(s))
    _require(kind.name in ("table", "view"))
    needs.schemas += [needs.table[:-1]] if needs.table[:-1] else []
    if s.key(end) == "as" and s.key(end + 1) in QUERIES and s.key(len(s) - 1) != "data":
        needs.creates = text_of(s, end + 1)
    else:
        _require(s.key(end) == "(" and s.closing(end) == len(s) - 1 and s.key(end + 1) != "like")
        items = (item for item in list_items(s, end + 1, len(s) - 1) if s.key(item[0]) not in _CONSTRAINTS)
        needs.creates = "select " + ", ".join(_null_column(s, *item) for item in items)
    needs.selects.append(needs.creates)
    return _require(
        not (kind.name == "table" and "replace" in kind.modifiers and s.dialect in ("postgres", "redshift"))
    )


def _null_column(s: Statement, first: int, last: int) -> str:
    kind = text_of(s, first + 1, next((at for at in s.outer(first + 1, last) if s.keys[at] in _CONSTRAINTS), last))
    _require(kind)
    return f"cast(null as {_SERIALS.get(kind.lower(), kind)}) as {text_of(s, first, first + 1)}"


def _index(s: Statement, at: int, needs: Needs, *, unique: bool) -> None:
    named = s.key(at) != "on"
    at += 1 if named else 0
    _require(s.key(at) == "on")
    name, at = _table(s, s.past(at + 1, "only"), needs)
    usual = s.key(at) != "using" or s.key(at + 1) == "btree"
    at += 2 if s.key(at) == "using" else 0
    _require(s.key(at) == "(")
    needs.kind, keys = "table", []
    for first, last in list_items(s, at + 1, s.closing(at)):
        opening = first if s.key(first) == "(" else s.name(first)[1]
        end = s.closing(opening) + 1 if s.key(opening) == "(" else opening
        keys.append(text_of(s, first, end))
        usual &= end == first + 1 and set(s.keys[end:last]) <= _ORDERING
    at = s.closing(at) + 1
    if s.key(at) == "include":
        keys.append(text_of(s, at + 2, s.closing(at + 1)))
        at = s.closing(at + 1) + 1
    where = _clause(s, at, "where")
    needs.selects.append(f"select {', '.join(keys)} from {name} {text_of(s, where)}")
    _require(
        usual and at == where and (s.dialect == "postgres" or (named and s.key(len(s) - 1) == ")" and where == len(s)))
    )
    needs.unknown = "only the rows show whether its index is unique" if unique else None


def _drop(s: Statement, needs: Needs) -> None:
    kind = read_kind(s, 1)
    end = _table(s, s.past(kind.end, "if exists"), needs)[1]
    _require(kind.name in ("table", "view", "index") and s.says(kind.end, "if exists"))
    _require(s.keys[end:] in ([], ["cascade"]))


def _alter(s: Statement, needs: Needs) -> None:
    _require(s.key(1) in ("table", "view") and not s.says(2, "if exists"))
    name, at = _table(s, s.past(2, "only"), needs)
    columns = "*"
    if s.says(at, "owner to"):
        needs.roles = text_of(s, at + 2)
    elif s.key(at) == "add" and (key := s.after("primary key") or s.after("unique") or s.after("foreign key")):
        columns = text_of(s, key + 1, s.closing(key)) if s.key(key) == "(" else "*"
    elif s.key(at) in ("alter", "drop", "rename") and s.key(at + 1) == "column" and not s.says(at + 2, "if exists"):
        columns = text_of(s, at + 2, at + 3)
    needs.selects.append(f"select {columns} from {name}")
    raise _Unread


def _comment(s: Statement, needs: Needs) -> None:
    _require(s.key(1) == "on" and s.key(2) in ("table", "view", "column"))
    end = s.name(3)[1]
    _require(
        s.key(end) == "is" and end + 2 == len(s) and (s.token(end + 1).kind == "string" or s.key(end + 1) == "null")
    )
    if s.key(2) != "column" and s.dialect == "postgres":
        needs.table, needs.kind = s.name(3)[0], s.key(2)
    last = end - 2 if s.key(2) == "column" else end
    _require(last > 3)
    needs.selects.append(f"select {text_of(s, last + 1, end) or '*'} from {text_of(s, 3, last)}")


def _grant(s: Statement, needs: Needs) -> None:
    on = _clause(s, 1, "on")
    to = _clause(s, on, "to" if s.verb == "grant" else "from")
    _require(to + 1 < len(s) and not s.says(1, "grant option"))
    needs.roles = text_of(s, to + 1, _clause(s, to, "with", "granted by", "cascade", "restrict"))
    at = s.past(on + 1, "all tables in schema", "schema")
    if s.key(on + 1) == "schema":
        _require(set(s.keys[1:on]) <= _SCHEMA_PRIVILEGES)
    elif at > on + 1 or s.key(s.name(s.past(at, "table"))[1]) in (",", "to", "from"):
        needs.privileges = text_of(s, 1, on)
    else:
        raise _Unread
    for first, last in list_items(s, s.past(at, "table"), to):
        if at > on + 1:
            needs.schemas.append(s.name(first)[0])
        else:
            needs.selects.append(f"select * from {text_of(s, first, last)}")
    _require("(" not in s.keys)


_READERS: dict[str, Callable[[Statement, Needs], None]] = {
    **dict.fromkeys(("analyze", "analyse", "vacuum", "truncate"), _maintain),
    **dict.fromkeys(("grant", "revoke"), _grant),
    "delete": _delete,
    "update": _update,
    "insert": _insert,
    "merge": _merge,
    "create": _create,
    "drop": _drop,
    "alter": _alter,
    "comment": _comment,
}
