"""Says with selects what a statement needs, so that it can be checked without running it."""

from collections.abc import Callable, Iterator

from dbt_dex.sql.calls import list_items, text_of
from dbt_dex.sql.definition_needs import read_alter, read_comment, read_create, read_drop, read_grant
from dbt_dex.sql.effects import QUERIES, Effects, blocks, read_effects
from dbt_dex.sql.effects.statement import Statement, words
from dbt_dex.sql.needs import Assignment, Needs, UnknownForm, clause_at, distinct_names, read_table, require
from dbt_dex.sql.tokens import tokenize

_MAINTENANCE = words("analyze analyse verbose full freeze table only")
_OPTIONS: dict[tuple[str | None, str], tuple[str, ...]] = {
    ("postgres", "analyze"): ("verbose",),
    ("postgres", "vacuum"): ("analyze", "full", "freeze", "verbose", "full analyze", "verbose analyze"),
    ("postgres", "truncate"): ("only", "table only"),
    ("duckdb", "vacuum"): ("analyze",),
}
_ONLY_OF_A_SELECT = words("limit offset fetch order group having window qualify for union intersect except sample")


def needs_of(script: str, dialect: str | None) -> Iterator[Needs]:
    """For each statement. Raises `Unreadable`."""
    for s in blocks.statements(Statement(script, tokenize(script, dialect, jinja=False), dialect, Effects())):
        needs = Needs(s.verb, text_of(s, 0))
        try:
            _READERS.get(s.verb, _query)(s, needs)
        except UnknownForm:
            needs.unknown = f"only running its `{s.verb or 'first'}` statement shows whether it works"
        yield needs


def _query(s: Statement, needs: Needs) -> None:
    require(s.verb in QUERIES and read_effects(needs.sql, s.dialect).read_only)
    needs.selects.append(needs.sql)


def _rows(s: Statement, table: str, others: str, where: int) -> str:
    """The `from` and `where` of the rows that a statement changes."""
    return f"from {table}{', ' if others else ''}{others} {text_of(s, where, clause_at(s, where, 'returning'))}"


def _delete(s: Statement, needs: Needs) -> None:
    require(s.key(1) == "from")
    start = s.past(2, "only")
    end = read_table(s, start, needs)[1]
    using, where = clause_at(s, end, "using", "where", "returning"), clause_at(s, end, "where", "returning")
    needs.selects.append(f"select 1 as one {_rows(s, text_of(s, start, using), text_of(s, using + 1, where), where)}")
    _require_plain(s, end, using)


def _require_plain(s: Statement, name_end: int, next_clause: int) -> None:
    """A select takes more than a `delete` or an `update` does: joins after the table, and clauses after `where`."""
    alias = name_end + (s.key(name_end) == "as")
    require(next_clause == name_end or (next_clause == alias + 1 and s.is_name(alias)))
    require(clause_at(s, name_end, "returning", *_ONLY_OF_A_SELECT) == len(s))


def _update(s: Statement, needs: Needs) -> None:
    start = s.past(1, "only")
    name, end = read_table(s, start, needs)
    setting = clause_at(s, end, "set")
    others, where = clause_at(s, setting, "from", "where", "returning"), clause_at(s, setting, "where", "returning")
    items = list_items(s, setting + 1, others)
    require(items and all(s.is_name(first) and s.key(first + 1) == "=" for first, _ in items))
    columns = distinct_names(s, items)
    values, literals = _values(s, [(first + 2, last) for first, last in items])
    rows = _rows(s, text_of(s, start, setting), text_of(s, others + 1, where), where)
    if "(" in s.keys[setting:others]:  # A select list would allow an aggregate, and a `where` does not.
        tests = " and ".join(f"({text_of(s, at + 2, last)}) is null" for at, last in items if "(" in s.keys[at:last])
        tables = _rows(s, text_of(s, start, setting), text_of(s, others + 1, where), len(s))
        needs.selects.append(f"select 1 as one {tables} where {tests}")
    needs.assignments.append(Assignment(f"select {columns} from {name}", f"{values} {rows}", literals))
    _require_plain(s, end, setting)


def _values(s: Statement, items: list[tuple[int, int]]) -> tuple[str, list[str | None]]:
    items = [(at + 1, last - 1) if last - at == 3 and s.key(at) == "(" else (at, last) for at, last in items]
    texts = ["null" if s.keys[first:last] == ["default"] else text_of(s, first, last) for first, last in items]
    strings = [last == first + 1 and s.token(first).kind == "string" for first, last in items]
    literals = [text if string or text.lower() == "null" else None for text, string in zip(texts, strings, strict=True)]
    return "select " + ", ".join(f"({text}) as v{at}" for at, text in enumerate(texts)), literals


def _insert(s: Statement, needs: Needs) -> None:
    require(s.key(1) == "into")
    name, at = read_table(s, 2, needs)
    listed = s.key(at) == "(" and s.key(at + 1) not in QUERIES
    target = f"select {text_of(s, at + 1, s.closing(at)) if listed else '*'} from {name}"
    needs.selects.append(target)
    require(not listed or distinct_names(s, list_items(s, at + 1, s.closing(at))))
    at = s.closing(at) + 1 if listed else at
    by_name, at = s.says(at, "by name"), s.past(at, "by name", "by position")
    end = clause_at(s, at, "on conflict", "returning")
    require(s.key(at) in QUERIES)
    if s.key(at) == "values":
        rows = list_items(s, at + 1, end)
        require(rows and all(s.key(first) == "(" and s.closing(first) == last - 1 for first, last in rows))
        for first, last in rows[:20]:
            items = list_items(s, first + 1, last - 1)
            needs.assignments.append(Assignment(target, *_values(s, items), not listed, has_rows=True))
            if calls := [f"({text_of(s, *item)}) is null" for item in items if "(" in s.keys[slice(*item)]]:
                needs.selects.append(f"select 1 as one where {' and '.join(calls)}")  # It allows no aggregate either.
        require(len(rows) <= 20)
    else:
        needs.assignments.append(Assignment(target, text_of(s, at, end), _literals(s, at, end), not listed, by_name))
    require(end == len(s))


def _literals(s: Statement, start: int, end: int) -> list[str | None] | None:
    """Those among the columns of a select."""
    select = s.after("select", start, end)
    items = list_items(s, select, min(clause_at(s, select, "from", "where"), end)) if select else []
    if not items or any(s.key(last - 1) == "*" for _, last in items):
        return None
    plain = [
        (at, at + 1 if s.keys[at + 1 : last - 1] in ([], ["as"]) and s.is_name(last - 1) else last)
        for at, last in items
    ]
    return _values(s, plain)[1]


def _merge(s: Statement, needs: Needs) -> None:
    start = s.past(1, "into")
    using = clause_at(s, read_table(s, start, needs)[1], "using")
    when = clause_at(s, using, "when matched", "when not matched")
    require(when < len(s))
    needs.selects.append(f"select 1 as one from {text_of(s, start, using)} join {text_of(s, using + 1, when)}")
    raise UnknownForm


def _maintain(s: Statement, needs: Needs) -> None:
    """`analyze`, `vacuum` and `truncate`: options, and then tables, each perhaps with columns."""
    at = 1
    while s.key(at) in _MAINTENANCE:
        at += 1
    needs.kind = "table" if s.verb == "truncate" or s.dialect == "duckdb" else ""
    tables = list_items(s, at, len(s))
    for first, last in tables:
        name, end = read_table(s, first, needs)
        require(end == last or (s.key(end) == "(" and s.closing(end) == last - 1))
        needs.selects.append(f"select {text_of(s, end + 1, last - 1) or '*'} from {name}")
    options = _OPTIONS.get((s.dialect, s.verb.replace("analyse", "analyze")), ())
    require(" ".join(s.keys[1:at]) in ("", *options, *(["table"] if s.verb == "truncate" else [])))
    require(s.verb != "truncate" or (tables and "(" not in s.keys))
    require(not (needs.kind and tables[1:]))


_READERS: dict[str, Callable[[Statement, Needs], None]] = {
    **dict.fromkeys(("analyze", "analyse", "vacuum", "truncate"), _maintain),
    **dict.fromkeys(("grant", "revoke"), read_grant),
    "delete": _delete,
    "update": _update,
    "insert": _insert,
    "merge": _merge,
    "create": read_create,
    "drop": read_drop,
    "alter": read_alter,
    "comment": read_comment,
}
