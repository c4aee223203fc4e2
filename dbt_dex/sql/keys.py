"""What the text of a select says about its key: deduplication, `distinct` and `group by`."""

from collections.abc import Iterator, Sequence

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, build_scope

from dbt_dex.sql.parsing import parse_one

SMALL_DISTINCT = 4
Key = tuple[str, ...]


def stated_keys(sql: str, dialect: str | None, columns: Sequence[str]) -> dict[str, Key]:
    """Keys among the output `columns`, by the rule that gives them: `row_number`, `distinct` or `group_by`."""
    try:
        scope = build_scope(parse_one(sql, dialect))
    except (SqlglotError, RecursionError):
        return {}
    found: dict[str, Key] = {}
    names, outermost = {name.lower(): name for name in columns}, True
    # `select * from final` says nothing, so the walk goes down while rows pass through one for one.
    while scope and isinstance(select := scope.expression, exp.Select):
        inner = _first_source(scope)
        for rule, parts in _rules(select, inner, outermost):
            key = [_output_name(select, part, names) for part in parts]
            if key and all(key):
                found.setdefault(rule, tuple(dict.fromkeys(map(str, key))))
        if select.args.get("group") or select.args.get("distinct"):
            break
        outermost = outermost and not select.args.get("joins")
        names, scope = _names_below(select, names), inner
    return {rule: found[rule] for rule in ("row_number", "distinct", "group_by") if rule in found}


def _rules(select: exp.Select, inner: Scope | None, outermost: bool) -> Iterator[tuple[str, list[exp.Expr]]]:
    below = inner.expression if inner and isinstance(inner.expression, exp.Select) else None
    for clause in filter(None, (select.args.get("qualify"), select.args.get("where"))):
        for test in clause.this.flatten() if isinstance(clause.this, exp.And) else [clause.this.unnest()]:
            sides = [side for side in (test.this, test.expression) if side is not None and side.sql() != "1"]
            if not isinstance(test, exp.EQ | exp.LTE) or len(sides) != 1:
                continue
            if (partition := _partition(select, sides[0])) is not None:
                yield "row_number", partition
            elif below and (partition := _partition(below, sides[0])):
                own = [_output_name(below, part, None) for part in partition]
                yield "row_number", [exp.column(name) for name in own if name] if all(own) else []
    distinct, group = select.args.get("distinct"), select.args.get("group")
    if distinct and (on := distinct.args.get("on")):
        yield "row_number", list(on.expressions or [on.this])
    elif distinct and outermost and not select.is_star and len(select.selects) <= SMALL_DISTINCT:
        yield "distinct", [item.unalias() for item in select.selects]
    if group and outermost and group.args.get("all"):
        yield "group_by", [item.unalias() for item in select.selects if not item.find(exp.AggFunc)]
    elif group and outermost:
        yield "group_by", list(group.expressions)


def _partition(select: exp.Select, value: exp.Expr) -> list[exp.Expr] | None:
    if isinstance(value, exp.Column):
        value = next((item.unalias() for item in select.selects if item.alias.lower() == value.name.lower()), value)
    if isinstance(value, exp.Window) and isinstance(value.this, exp.RowNumber):
        return list(value.args.get("partition_by") or ())
    return None


def _output_name(select: exp.Select, value: exp.Expr, names: dict[str, str] | None) -> str | None:
    """The name under which an expression leaves a select; given `names`, under which it leaves the whole query."""
    items = select.selects
    if value.is_int and 0 < int(value.name) <= len(items):
        value = items[int(value.name) - 1].unalias()
    own = [item.alias_or_name for item in items if item.unalias() == value]
    if isinstance(value, exp.Column):
        wanted = value.name.lower()
        own += [item.alias_or_name for item in items if wanted in (_column_in(item), item.alias.lower())]
        own += [value.name] if select.is_star else []
    return next(
        (name if names is None else names[name.lower()] for name in own if names is None or name.lower() in names), None
    )


def _column_in(item: exp.Expr) -> str | None:
    value = item.unalias()
    value = value.this if isinstance(value, exp.Cast) else value
    return value.name.lower() if isinstance(value, exp.Column) and not value.is_star else None


def _names_below(select: exp.Select, names: dict[str, str]) -> dict[str, str]:
    listed = {item.alias_or_name.lower(): _column_in(item) for item in select.selects}
    below = {name: outer for name, outer in names.items() if name not in listed} if select.is_star else {}
    return below | {column: names[name] for name, column in listed.items() if column and name in names}


def _first_source(scope: Scope) -> Scope | None:
    clause = scope.expression.args.get("from_")
    source = scope.sources.get(clause.this.alias_or_name) if clause else None
    return source if isinstance(source, Scope) else None
