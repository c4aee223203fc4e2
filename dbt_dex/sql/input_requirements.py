"""What input rows need to get through a select: the columns that it joins, and the values that it filters on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, traverse_scope

from dbt_dex.sql.parsing import parse_one

Cell = tuple[str, str]
"""An input's name and one of its columns, in lower case."""
_ORDERED = {exp.GT: ">", exp.GTE: ">=", exp.LT: "<", exp.LTE: "<=", exp.EQ: "=", exp.NEQ: "<>"}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "=", "<>": "<>"}
_NEGATED = {">": "<=", ">=": "<", "<": ">=", "<=": ">", "=": "<>", "<>": "="}
_VOLATILE = (exp.CurrentDate, exp.CurrentTimestamp, exp.CurrentTime, exp.CurrentDatetime, exp.Rand, exp.Uuid)
_VOLATILE_NAMES = ("now", "today", "sysdate", "getdate", "get_current_timestamp", "clock_timestamp", "age")


@dataclass(frozen=True)
class Condition:
    cell: Cell
    operator: str
    """`=`, `<>`, `<`, `<=`, `>` or `>=`. `is null` is `=` with `None`."""
    values: tuple[Any, ...]
    filters: bool
    """Whether rows that fail it are dropped, and not only treated differently."""


@dataclass
class Demands:
    read: set[Cell] = field(default_factory=set)
    equal: list[tuple[Cell, Cell]] = field(default_factory=list)
    ordered: list[tuple[Cell, Cell]] = field(default_factory=list)
    """Pairs whose first must be less than their second."""
    conditions: list[Condition] = field(default_factory=list)
    grouped: set[Cell] = field(default_factory=set)
    summarized: set[Cell] = field(default_factory=set)
    """What aggregates and windows read."""
    unique: set[Cell] = field(default_factory=set)
    """What may not repeat. The SQL does not say; the caller may know."""
    joined: list[frozenset[str]] = field(default_factory=list)
    """The inputs behind each joined table or subquery, whose rows may be missing."""
    cast_to: dict[Cell, str] = field(default_factory=dict)
    volatile: set[str] = field(default_factory=set)
    """The output columns that read the clock or chance."""


def demands(
    sql: str, dialect: str | None, inputs: Mapping[str, Sequence[str]], volatile_texts: Sequence[str] = ()
) -> Demands | None:
    """`sql` reads each input by its bare name. `None` when the SQL cannot be analysed."""
    try:
        tree = parse_one(sql, dialect)
        for name in tree.find_all(exp.Identifier):
            name.set("this", name.name.lower())
            name.set("quoted", True)
        schema: dict[str, object] = {
            f'"{name}"': {'"{}"'.format(column.lower().replace('"', "")): "text" for column in columns}
            for name, columns in inputs.items()
        }
        tree = qualify(tree, schema=schema, dialect="postgres", validate_qualify_columns=False)
        return _Reader(traverse_scope(tree), set(inputs), volatile_texts).found
    except (SqlglotError, RecursionError):
        return None


class _Reader:
    def __init__(self, scopes: list[Scope], inputs: set[str], volatile_texts: Sequence[str]) -> None:
        self._inputs, self._volatile_texts, self.found = inputs, volatile_texts, Demands()
        self._scopes = {id(scope.expression): scope for scope in scopes}
        self._reached: dict[tuple[int, str], list[exp.Expr]] = {}
        for scope in scopes:
            if isinstance(scope.expression, exp.Select):
                self._read_select(scope, scope.expression)
        for name in (
            scopes[-1].expression.named_selects if scopes and isinstance(scopes[-1].expression, exp.Query) else ()
        ):
            parts = self._output(scopes[-1], name)
            self.found.read |= self._cells_in(parts)
            self.found.volatile |= {name} if any(map(self._is_volatile, parts)) else set()

    def _read_select(self, scope: Scope, select: exp.Select) -> None:
        found, joins = self.found, select.args.get("joins") or []
        filters = [select.args[key] for key in ("where", "having", "qualify") if select.args.get(key)]
        filters += [join.args["on"] for join in joins if join.args.get("on")]
        for clause in (*filters, *joins, *filter(None, (select.args.get("group"), select.args.get("order")))):
            found.read |= self._cells(clause)
        for node in scope.walk():
            if isinstance(node, exp.Window):
                found.grouped |= {cell for part in node.args.get("partition_by") or () for cell in self._cells(part)}
            if isinstance(node, exp.Group):
                found.grouped |= self._cells(node)
            if isinstance(node, exp.AggFunc | exp.Window | exp.Group):
                found.summarized |= self._cells(node)
            if (
                isinstance(node, exp.Cast)
                and len(cells := self._cells(node.this)) == 1
                and not node.to.is_type(*exp.DataType.TEXT_TYPES)
            ):
                found.cast_to.setdefault(cells.pop(), node.to.sql())
            self._read_condition(node, filters)
        if select.args.get("distinct"):
            listed = {cell for item in select.selects for cell in self._cells(item)}
            found.grouped, found.summarized = found.grouped | listed, found.summarized | listed
        for join in joins:
            source = scope.sources.get(join.this.alias_or_name)
            if behind := self._inputs_behind(source):
                found.joined.append(behind)
        if scope.is_subquery and (behind := self._inputs_behind(scope)):
            found.joined.append(behind)

    def _read_condition(self, node: exp.Expr, filters: list[exp.Expr]) -> None:
        negated, outer = False, node
        while isinstance(outer.parent, exp.Not | exp.Paren):
            negated, outer = negated ^ isinstance(outer.parent, exp.Not), outer.parent
        top = outer
        while isinstance(top.parent, exp.And | exp.Paren) or (isinstance(top.parent, exp.Or) and top.arg_key == "this"):
            top = top.parent
        must_hold = any(top is clause or top.parent is clause for clause in filters)
        negated ^= bool(node.args.get("negate"))
        for left, operator, right in _comparisons(node, outer):
            operator = _NEGATED[operator] if negated else operator
            values = [_value(side) for side in right]
            if _value(left) is not _NO_VALUE and len(right) == 1:
                left, operator, values = right[0], _MIRRORED[operator], [_value(left)]
            own = sorted(self._cells(left, values_only=True))
            if _NO_VALUE not in values and (len(own) == 1 or (own and must_hold)):
                self.found.conditions.append(Condition(own[0], operator, tuple(values), must_hold))
            elif own and len(right) == 1 and (others := sorted(self._cells(right[0], values_only=True))):
                pairs = [(one, other) for one in own for other in others if one != other]
                if operator == "=" or isinstance(node, exp.In):
                    self.found.equal += pairs if len(pairs) < 5 else [p for p in pairs if p[0][1] == p[1][1]]
                elif operator != "<>":
                    self.found.ordered += pairs if "<" in operator else [pair[::-1] for pair in pairs]

    def _cells(self, node: exp.Expr, *, values_only: bool = False) -> set[Cell]:
        """With `values_only`, nothing where the value is a count or a rank, which no single cell decides."""
        parts = self._parts(node)
        if values_only and any(
            isinstance(part, exp.Count | exp.RowNumber | exp.Rank | exp.DenseRank) for part in parts
        ):
            return set()
        return self._cells_in(parts)

    def _cells_in(self, parts: list[exp.Expr]) -> set[Cell]:
        sources = [(self._source_of(part), part.name) for part in parts if isinstance(part, exp.Column)]
        return {(s.name, name) for s, name in sources if isinstance(s, exp.Table) and s.name in self._inputs}

    def _parts(self, node: exp.Expr) -> list[exp.Expr]:
        """The nodes of an expression, and of all that its columns are made from."""
        parts = {id(part): part for part in node.walk(prune=lambda part: isinstance(part, exp.Query))}
        for part in list(parts.values()):
            inner = part.unnest() if isinstance(part, exp.Query) else None
            if isinstance(part, exp.Column) and isinstance(source := self._source_of(part), Scope):
                parts |= {id(found): found for found in self._output(source, part.name)}
            elif isinstance(inner, exp.Query) and id(inner) in self._scopes and inner.named_selects:
                parts |= {id(found): found for found in self._output(self._scopes[id(inner)], inner.named_selects[0])}
        return list(parts.values())

    def _output(self, scope: Scope, name: str) -> list[exp.Expr]:
        key, query = (id(scope), name), scope.expression
        if key not in self._reached:
            self._reached[key] = []
            names = query.named_selects if isinstance(query, exp.Query) else []
            if isinstance(query, exp.Query) and name in names:
                at = names.index(name)
                branches = [select for select in _branches(query) if at < len(select.selects)]
                self._reached[key] = [part for select in branches for part in self._parts(select.selects[at])]
            elif not isinstance(query, exp.Query):
                self._reached[key] = self._parts(query)
        return self._reached[key]

    def _source_of(self, column: exp.Column) -> exp.Table | Scope | None:
        outer = column.parent
        while outer:
            if (scope := self._scopes.get(id(outer))) and column.table in scope.sources:
                return scope.sources[column.table]
            outer = outer.parent
        return None

    def _inputs_behind(self, source: exp.Table | Scope | None, depth: int = 0) -> frozenset[str]:
        if not isinstance(source, Scope) or depth > 40:
            return frozenset({source.name} & self._inputs if isinstance(source, exp.Table) else ())
        scopes = [self._scopes[id(select)] for select in _branches(source.expression) if id(select) in self._scopes]
        inner = [each for scope in scopes for _, each in list(scope.selected_sources.values())[:1]]
        return frozenset().union(*(self._inputs_behind(each, depth + 1) for each in inner))

    def _is_volatile(self, part: exp.Expr) -> bool:
        named = isinstance(part, exp.Anonymous) and part.name.lower() in _VOLATILE_NAMES
        written = part.is_string and any(text in part.name for text in self._volatile_texts)
        return isinstance(part, _VOLATILE) or named or written


_NO_VALUE = object()


def _branches(query: exp.Expr) -> list[exp.Select]:
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        return _branches(query.this) + _branches(query.expression)
    return [query] if isinstance(query, exp.Select) else []


def _comparisons(node: exp.Expr, outer: exp.Expr) -> Iterator[tuple[exp.Expr, str, list[exp.Expr]]]:
    if type(node) in _ORDERED or isinstance(node, exp.Is | exp.NullSafeEQ | exp.NullSafeNEQ):
        default = "<>" if isinstance(node, exp.NullSafeNEQ) else "="
        yield (
            node.this,
            next((sign for kind, sign in _ORDERED.items() if type(node) is kind), default),
            [node.expression],
        )
    elif isinstance(node, exp.In) and (listed := node.expressions or [*filter(None, [node.args.get("query")])]):
        yield node.this, "=", listed
    elif isinstance(node, exp.Between):
        yield node.this, ">=", [node.args["low"]]
        yield node.this, "<=", [node.args["high"]]
    elif isinstance(node, exp.Like | exp.ILike) and node.expression.is_string:
        yield node.this, "=", [exp.Literal.string(node.expression.name.replace("%", "").replace("\\", ""))]
    elif isinstance(node, exp.Case) and node.this:
        yield from ((node.this, "=", [branch.this]) for branch in node.args["ifs"])
    elif isinstance(node, exp.Coalesce) and isinstance(node.this, exp.Column):
        yield node.this, "=", [exp.null()]
    elif isinstance(node, exp.Column) and outer.arg_key in ("this", "expression"):
        tested = (
            isinstance(outer.parent, exp.If)
            and outer.arg_key == "this"
            and not (outer.parent.parent or outer).args.get("this")
        )
        if tested or isinstance(outer.parent, exp.Where | exp.And | exp.Or):
            yield node, "=", [exp.true()]


def _value(node: exp.Expr) -> Any:
    node = node.unnest()
    while isinstance(node, exp.Cast | exp.Date | exp.Lower | exp.Upper | exp.DateStrToDate) and node.this:
        node = node.this
    if isinstance(node, exp.Null | exp.Boolean):
        return node.this if isinstance(node, exp.Boolean) else None
    if node.is_number:
        return int(node.to_py()) if node.is_int else float(node.to_py())
    return node.name if node.is_string else _NO_VALUE
