"""Whether one select gives at least the rows of another, where only their conditions differ. In doubt, it does not."""

from decimal import Decimal

from sqlglot import exp
from sqlglot.errors import SqlglotError

from dbt_dex.sql.parsing import parse_one

_BOUNDS: dict[type[exp.Expr], tuple[int, bool]] = {
    exp.GT: (1, True),
    exp.GTE: (1, False),
    exp.LT: (-1, True),
    exp.LTE: (-1, False),
}
"""The direction of each comparison, and whether it is strict."""


def finds_as_much(old: str, new: str, dialect: str | None) -> bool:
    try:
        trees = [parse_one(sql, dialect) for sql in (old, new)]
        for was, now in zip(*map(_passed_on, trees), strict=False):
            before, after = (select.args.get(_last_condition(select)) for select in (was, now))
            if after and not (before and _implies(before.this, after.this)):
                return False
            for select in (was, now):
                select.set(_last_condition(select), None)
        return trees[0] == trees[1]
    except (SqlglotError, RecursionError):
        return False


def _passed_on(tree: exp.Expr) -> list[exp.Expr]:
    """The outermost select, and each below it whose rows come out as they are."""
    ctes = {cte.alias: cte.this for cte in tree.find_all(exp.CTE)}
    names = [table.name for table in tree.find_all(exp.Table)]
    selects, select = list[exp.Expr](), tree
    while isinstance(select, exp.Select) and not any(select.args.get(each) for each in ("limit", "qualify")):
        if not select.args.get("having") and any(item.find(exp.AggFunc, exp.Window) for item in select.selects):
            break
        selects.append(select)
        source = clause.this if (clause := select.args.get("from_")) else None
        if not source or any(select.args.get(each) for each in ("joins", "group", "having")):
            break
        read_once = isinstance(source, exp.Table) and names.count(source.name) == 1
        select = ctes.get(source.name, source) if read_once else source.unnest()
    return selects


def _last_condition(select: exp.Expr) -> str:
    return "having" if select.args.get("group") or select.args.get("having") else "where"


def _implies(a: exp.Expr, b: exp.Expr) -> bool:
    a, b = a.unnest(), b.unnest()
    if a == b:
        return True
    if isinstance(b, exp.And) or isinstance(a, exp.Or):
        pairs = ((a, part) for part in b.flatten()) if isinstance(b, exp.And) else ((part, b) for part in a.flatten())
        return all(_implies(*pair) for pair in pairs)
    if isinstance(a, exp.And) and any(_implies(part, b) for part in a.flatten()):
        return True
    if isinstance(b, exp.Or):
        return any(_implies(a, part) for part in b.flatten())
    if isinstance(a, exp.Not) and isinstance(b, exp.Not):
        # With three truth values, this holds only where both are null together.
        a, b = a.this.unnest(), b.this.unnest()
        return not isinstance(a, exp.Connector) and not isinstance(b, exp.Connector) and _implies(b, a)
    return a.this == b.this and _narrower(a, b)


def _narrower(a: exp.Expr, b: exp.Expr) -> bool:
    if isinstance(a, exp.In) and isinstance(b, exp.In):
        listed = all(isinstance(each, exp.Literal) for each in (*a.expressions, *b.expressions))
        return listed and bool(a.expressions) and set(a.expressions) <= set(b.expressions)
    if type(a) not in _BOUNDS or type(b) not in _BOUNDS or not (a.expression.is_number and b.expression.is_number):
        return False
    (sign, strict), (other_sign, other_strict) = _BOUNDS[type(a)], _BOUNDS[type(b)]
    ours, theirs = (sign * Decimal(str(each.expression.to_py())) for each in (a, b))
    return sign == other_sign and (ours, strict) >= (theirs, other_strict)
