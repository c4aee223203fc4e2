"""What the SQL in a layer's files names: an expression's columns, a condition's pairs and a dataset's table."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import sqlglot
from sqlglot import exp

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.sql.parsing import parse_one
from dbt_dex.sql.queries import not_one_select

Means = Literal["column", "member", "either", "dataset"]
MEMBER = "dex_member"
"""In front of a name, says that it is a field, a metric or a dataset, and not a column."""

_PART = r'"[^"]+"|`[^`]+`|[\w$-]+'
# BigQuery lets one pair of ticks hold a whole dotted name.
_DOT_IN_TICKS = re.compile(r"\.(?=[^`]*`(?:[^`]*`[^`]*`)*[^`]*$)")
_TABLE = re.compile(rf"(?is)(?:select\s+\*\s+from\s+)?((?:{_PART})(?:\.(?:{_PART})){{0,2}})")


@dataclass(frozen=True)
class Name:
    path: tuple[str, ...]
    means: Means


@dataclass(frozen=True)
class Expression:
    names: tuple[Name, ...] = ()
    is_plain: bool = False
    """Whether it is one name and nothing else."""
    pairs: tuple[tuple[Name, Name], ...] | None = None
    """Its names two by two, if it only says that they are equal."""
    is_read: bool = True

    @classmethod
    def of(cls, *path: str, means: Means = "either") -> "Expression":
        return cls((Name(path, means),), is_plain=True)


def read_expression(sql: str, dialect: str | None, means: Means) -> Expression:
    def name(column: exp.Expr) -> Name:
        path = tuple(part.name for part in _parts(column))
        return Name(path[1:], "member") if path[0] == MEMBER else Name(path, means)

    try:
        # sqlglot takes a column called `date` or `end` for a keyword.
        if re.fullmatch(r"(?i)(?!(true|false|null|current_\w*(date|time|timestamp|user))$)[^\W\d]\w*", sql.strip()):
            return Expression.of(sql.strip(), means=means)
        tree = parse_one(f"({sql}\n)", dialect).unnest()
    except (sqlglot.errors.SqlglotError, RecursionError):
        return Expression(is_read=False)
    # A subquery's columns may be of any table, and `{x}` is a placeholder that only the vendor can fill.
    if tree.find(exp.Query, exp.Placeholder, exp.Command, exp.Alias) or re.search(r"\{\w+\}", re.sub("'.*?'", "", sql)):
        return Expression(is_read=False)
    names = tuple(name(column) for column in tree.find_all(exp.Column) if _is_name(column) and not _is_unit(column))
    terms = [term.unnest() for term in (tree.flatten() if isinstance(tree, exp.And) else [tree])]
    sides = [(term.left.unnest(), term.right.unnest()) for term in terms if isinstance(term, exp.EQ)]
    equal = len(sides) == len(terms) and all(_is_name(side) for pair in sides for side in pair)
    return Expression(names, _is_name(tree), tuple((name(a), name(b)) for a, b in sides) if equal else None)


def _is_name(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and not node.is_star


def _is_unit(column: exp.Column) -> bool:
    """The `day` in `datediff(day, a, b)`, which sqlglot takes for a column unless the dialect has that function."""
    call = column.parent
    function = call.name if isinstance(call, exp.Anonymous) else call.key if isinstance(call, exp.Func) else ""
    is_word = not column.table and re.fullmatch(
        r"(?i)(\w*second|minute|hour|day|week|month|quarter|year)s?", column.name
    )
    return bool(is_word and re.search("(?i)date|time|trunc", function))


def _parts(column: exp.Expr) -> list[exp.Expr]:
    """sqlglot keeps four parts in a column, and hangs any more on it with dots."""
    parts: list[exp.Expr] = list(column.parts) if isinstance(column, exp.Column) else []
    while isinstance(column.parent, exp.Dot) and column.parent.this is column:
        column = column.parent
        parts.append(column.expression)
    return parts


class Sources:
    """Turns a dataset's table or select into SQL that is safe to put after `from`."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def read(self, source: str) -> tuple[str | None, str | None]:
        """The rows, and the id of the dbt node that they are. No rows when it is not a table or a single select."""
        database, source = self._project.database, source.strip().rstrip(";").rstrip()
        if table := _TABLE.fullmatch(source):
            written = re.findall(_PART, _DOT_IN_TICKS.sub("`.`", table[1]))
            parts = [part.strip('"`') for part in written]
            rows = ".".join(part if part.isidentifier() else database.quote(part.strip('"`')) for part in written)
            return rows, self._node([part.lower() for part in parts])
        if re.search(r"\{[\w.]+[}(]", source) or not_one_select(source, database.warehouse.dialect):
            return None, None
        return f"({source}\n) as dex_source", None

    def _node(self, parts: list[str]) -> str | None:
        nodes = [
            node
            for node in self._by_table.get(parts[-1], ())
            if node.relation
            and [node.relation.database, node.relation.schema, node.relation.name][-len(parts) :] == parts
        ]
        # A source may name the table that a model or a seed builds.
        nodes.sort(key=lambda node: (node.kind == "source", node.id))
        return nodes[0].id if len({node.relation for node in nodes}) == 1 else None

    @cached_property
    def _by_table(self) -> dict[str | None, list[Node]]:
        found: dict[str | None, list[Node]] = {}
        for node in self._project.nodes.values():
            if node.has_columns and node.relation:
                found.setdefault(node.relation.name, []).append(node)
        return found
