"""Rounds the floats inside a list, a struct or a map, so that their noise is no difference."""

from collections.abc import Callable

from sqlglot import exp
from sqlglot.errors import SqlglotError

Rounding = Callable[[str, str], str]
"""Given an expression and its float type, the rounded expression."""


def with_floats_rounded(type_name: str, dialect: str | None, rounding: Rounding) -> Callable[[str], str] | None:
    """Makes a text to compare. `None` if the type holds no float, or the warehouse has no way to reach it."""
    try:
        kind = exp.DataType.build(type_name, dialect) if dialect in ("duckdb", "postgres") else None
    except SqlglotError:
        return None
    if not kind or not any(part.is_type("double", "float") for part in kind.find_all(exp.DataType)):
        return None

    def rounded(value: str, kind: exp.DataType, depth: int = 0) -> str:
        item, members = f"dex_item{depth}", kind.expressions
        if kind.is_type("double", "float"):
            return f"{rounding(value, kind.sql(dialect))} + 0"  # Adding zero turns -0 into 0.
        if kind.is_type("array") and dialect == "postgres":
            items = f"array(select {rounded(item, members[0], depth + 1)} from unnest({value}) as {item})"
            return f"case when {value} is not null then concat(array_dims({value}), {items}) end"
        if kind.is_type("array", "list"):
            return f"[{rounded(item, members[0], depth + 1)} for {item} in {value}]"
        if kind.is_type("map"):
            entry = f"row({item}.key, {rounded(f'{item}.value', members[1], depth + 1)})"
            return f"[{entry} for {item} in map_entries({value})]"
        if kind.is_type("struct") and all(isinstance(member, exp.ColumnDef) for member in members):
            parts = (
                rounded(f"struct_extract({value}, {exp.Literal.string(each.name).sql(dialect)})", each.kind, depth)
                for each in members
            )
            return f"case when {value} is not null then row({', '.join(parts)}) end"
        return value

    return lambda value: f"cast({rounded(value, kind)} as varchar)"
