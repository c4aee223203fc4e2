"""Compares a test with itself after a rename, where its SQL holds the column's name as a string."""

from collections.abc import Callable, Collection, Sequence

from sqlglot import exp

from dbt_dex.base.errors import QueryError
from dbt_dex.lineage.tracing import Traced, Tracer
from dbt_dex.sql.parsing import parse_one
from dbt_dex.sql.scopes import span_of
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.templates import whole_word

Side = tuple[Tracer, Traced, str]
"""A test in one state of the project, with what the column is called there."""


def checks_the_same(before: Side, after: Side, tables: Collection[str]) -> bool:
    """Whether they differ only in strings that are the name, and that never meet the values of a table.

    `tables` are the names of the relations in which the column is renamed.
    """
    sides = (before, after)
    trees = [parse_one(run.sql, tracer.dialect) for tracer, run, _ in sides]

    def agree(strings: Callable[[exp.Expr], Sequence[exp.Expr]], *, in_case: bool) -> bool:
        rows = [_rows_without_name(side, strings(tree), in_case) for side, tree in zip(sides, trees, strict=True)]
        return rows[0] == rows[1]

    if not any(map(_tables, trees)):  # A macro has written the columns out, so running it reads nothing.
        failures = [_failures(tracer, run) for tracer, run, _ in sides] if agree(_strings, in_case=False) else [None]
        return failures[0] is not None and failures[0] == failures[1]
    if all(_asks_the_catalog(tree, tables) for tree in trees):
        return agree(_column_names, in_case=True)
    return agree(_labels, in_case=False)


def _tables(tree: exp.Expr) -> list[exp.Table]:
    ctes = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    return [table for table in tree.find_all(exp.Table) if table.db or table.name.lower() not in ctes]


def _strings(tree: exp.Expr) -> list[exp.Expr]:
    return [part for part in tree.find_all(exp.Literal) if part.is_string]


def _asks_the_catalog(tree: exp.Expr, tables: Collection[str]) -> bool:
    names = (".".join(part.name for part in table.parts).lower() for table in _tables(tree))
    about_ours = any(part.name.lower() in tables for part in _strings(tree))
    return about_ours and all(name.endswith("information_schema.columns") for name in names)


def _column_names(tree: exp.Expr) -> list[exp.Expr]:
    """The strings that the catalog's `column_name` must equal, and the labels."""
    tests = (each for each in tree.find_all(exp.EQ, exp.NEQ, exp.In) if not each.find(exp.Query))
    about_names = (each for each in tests if [c.name.lower() for c in each.find_all(exp.Column)] == ["column_name"])
    return [*(part for each in about_names for part in _strings(each)), *_labels(tree)]


def _labels(tree: exp.Expr) -> list[exp.Expr]:
    """The strings that the outermost select gives out, and that no condition reads."""
    if not isinstance(tree, exp.Select):
        return []
    read = {column.name.lower() for column in tree.find_all(exp.Column) if not isinstance(column.parent, exp.Group)}
    items = (item.unalias() for item in tree.expressions if item.alias.lower() not in read)
    return [value for item in items if (value := item.this if isinstance(item, exp.Cast) else item).is_string]


def _rows_without_name(side: Side, strings: Sequence[exp.Expr], in_case: bool) -> int:
    tracer, run, name = side
    found = (hit for part in strings if (span := span_of(part)) for hit in whole_word(name).finditer(run.sql, *span))
    marks = [Splice(*hit.span(), f"\ufdd0{(hit[0].isupper(), hit[0].islower()) if in_case else ''}") for hit in found]
    return tracer.trace(splice(run.sql, marks), run.node).result.rows


def _failures(tracer: Tracer, run: Traced) -> int | None:
    tracer.project.activate()
    try:
        return int(tracer.project.database.rows(f"select count(*) from (\n{run.sql}\n) as dex_test")[0][0])
    except QueryError:
        return None
