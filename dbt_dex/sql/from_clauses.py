"""The half of tracing that reads a `from` clause: tables, joins, functions that make rows, and pivots."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from sqlglot import exp

from dbt_dex.sql.effects import Name
from dbt_dex.sql.pivots import pivoted
from dbt_dex.sql.scopes import Expressions, Reading, Scope, Source, combined, span_of
from dbt_dex.sql.traces import Field, InputTable, Origin, Result, TableUse, Using

Tables = Callable[[Name], InputTable | None]
"""Finds a table by the lower-case parts of its name."""

_SELF_CONTAINED = (
    exp.GenerateSeries,
    exp.GenerateDateArray,
    exp.Array,
    exp.Column,
    exp.Explode,
    exp.Split,
    exp.Generator,
)
_KEYS_STAY_IN_PLACE = ("duckdb", "clickhouse")


def _holds_tables(node: exp.Expr) -> bool:
    """Whether parentheses hold entries of a `from` clause, and not a query."""
    if not isinstance(node, exp.Subquery):
        return False
    inner = node.this
    if isinstance(inner, exp.Subquery):
        return bool(inner.args.get("joins") or inner.args.get("alias")) or _holds_tables(inner)
    return isinstance(inner, exp.Table | exp.Unnest | exp.Lateral) or (
        isinstance(inner, exp.Values) and bool(inner.args.get("joins"))
    )


class FromClauses(ABC):
    def __init__(self, sql: str, dialect: str | None, tables: Tables) -> None:
        self._dialect, self._tables = dialect, tables
        self.names = Expressions(sql, dialect, self.query)
        self.fields: list[Field] = []
        self.usings: list[Using] = []
        self.table_uses: list[TableUse] = []

    @abstractmethod
    def query(self, node: exp.Expr, outer: Scope) -> Result: ...

    def _keep(self, made: Field) -> Field:
        self.fields.append(made)
        return made

    def _passing(self, inner: Field, shape: int | None = None) -> Field:
        shape = inner.shape if shape is None else shape
        return self._keep(Field(inner.name, inner.key, shape, inner.origins, inner.unknown, inner, (inner,)))

    def _name(self, made: Field, alias: exp.Expr) -> Field:
        alias = alias.this if isinstance(alias, exp.ColumnDef) else alias
        made.name, made.key, made.span, made.named_by = alias.name, self.names.key_of(alias), span_of(alias), None
        return made

    def _computed(self, name: str, nodes: Sequence[exp.Expr], scope: Scope, reading: Reading | None = None) -> Field:
        reading = reading or Reading()
        shapes = [self.names.read(node, scope, "select", reading) for node in nodes]
        shape = shapes[0] if len(shapes) == 1 else hash(tuple(shapes))
        origins = frozenset(reading.origins)
        return self._keep(Field(name, self.names.key(name), shape, origins, reading.unknown, reads=reading.fields))

    def _unlisted(self, result: Result, makers: Sequence[Field | Callable[[str], Field]]) -> None:
        makers = [*makers, *filter(None, [result.other])]

        def other(name: str) -> Field:
            found = [maker if isinstance(maker, Field) else maker(name) for maker in makers]
            if len(found) == 1 and not isinstance(makers[0], Field):
                return self._passing(found[0])
            return self._keep(combined(name, self.names.key(name), found, unknown=len(found) > 1))

        result.other = other

    def _join(self, join: exp.Join, scope: Scope, result: Result, rows: Reading) -> int:
        left, earlier = list(scope.visible), list(scope.sources)
        shape = self._enter(join.this, scope, result, rows)
        right, conditions = Scope({}, None, scope.sources[len(earlier) :], scope.visible[len(left) :]), []
        keys = [key.this if isinstance(key, exp.Column) else key for key in join.args.get("using") or ()]
        if join.method == "NATURAL":
            shared = [found.name for found in left if right.find(found.key)]
            keys = [exp.to_identifier(name, quoted=True) for name in shared]
        using, merged = Using([], join.side.lower()), []
        for key in keys:
            sides = (Scope({}, None, earlier, left), right)
            first, second = (self.names.column(exp.Column(this=key), side, "join")[0] for side in sides)
            conditions.append(hash(("eq", rows.add(first, "derived"), rows.add(second, "derived"))))
            if join.side == "FULL":
                made = self._keep(combined(first.name, first.key, [first, second]))
                made.named_by = first
            else:
                made = self._passing(kept := second if join.side == "RIGHT" else first)
                made.qualifier = kept.qualifier
            scope.visible = [made if found is first else found for found in scope.visible if found is not second]
            merged.append(made)
            if span := span_of(key):
                using.keys.append((span, first, second, made))
        if using.keys:
            self.usings.append(using)
        if merged and self._dialect not in _KEYS_STAY_IN_PLACE:
            scope.visible = merged + [found for found in scope.visible if found not in merged]
        for condition in filter(None, (join.args.get("on"), join.args.get("match_condition"))):
            parts = condition.flatten() if isinstance(condition, exp.And) else [condition]
            conditions += [self.names.read(part, scope, "join", rows) for part in parts]
        if join.kind in ("SEMI", "ANTI"):
            scope.visible = [found for found in scope.visible if found not in right.visible]
        return hash((shape, join.side, join.kind.replace("OUTER", "").replace("INNER", ""), join.method, *conditions))

    def _enter(self, node: exp.Expr, scope: Scope, result: Result, rows: Reading) -> int:
        """Add an entry of the `from` clause to the scope, and return the shape of its rows."""
        if not (joins := node.args.get("joins")):
            return self._enter_one(node, scope, result, rows)
        # Nested joins have a scope of their own, so that their `using` does not see the tables to their left.
        nested = Scope(scope.ctes, scope, joins=True)
        shapes = [self._enter_one(node, nested, result, rows), *(self._join(j, nested, result, rows) for j in joins)]
        scope.sources += nested.sources
        scope.visible = scope.visible + nested.visible
        return hash(tuple(shapes))

    def _enter_one(self, node: exp.Expr, scope: Scope, result: Result, rows: Reading) -> int:
        alias, written = node.args.get("alias"), None
        inner = node.this
        if _holds_tables(node) and not alias and not node.args.get("pivots"):
            return self._enter(inner, scope, result, rows)
        if _holds_tables(node):
            read = self._as_one_table(inner, scope)
        elif isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            read, written = self._table(node, scope)
        elif isinstance(node, exp.Subquery | exp.Values):
            read = self.query(node, scope)
        elif isinstance(node, exp.Lateral) and isinstance(inner, exp.Query):
            read = self.query(inner, scope)
        else:
            read = self._function(node, scope)
        label = alias.this if alias and alias.this else inner if isinstance(inner, exp.Identifier) else None
        source = self._source(read, scope, label, alias.columns if alias else [])
        source.written = None if alias else written
        for pivot in node.args.get("pivots") or ():
            read = self._pivot(pivot, Scope(scope.ctes, scope, [source], source.fields), read.rows)
            alias = pivot.args.get("alias")
            source = self._source(read, scope, alias.this if alias else label, alias.columns if alias else [])
        scope.sources.append(source)
        scope.visible = scope.visible + source.fields
        result.sources.append((source.qualifier, read))
        rows.origins |= read.row_origins
        return read.rows

    def _as_one_table(self, joined: exp.Expr, outer: Scope) -> Result:
        """`(a join b on ...) as t`, which hides the names of its tables."""
        scope, result, rows = Scope(outer.ctes, outer), Result([]), Reading()
        result.rows = self._enter(joined, scope, result, rows)
        result.fields, result.row_origins = scope.visible, frozenset(rows.origins)
        if others := [source.other for source in scope.sources if source.other]:
            self._unlisted(result, others)
        return result

    def _source(self, read: Result, scope: Scope, label: exp.Expr | None, columns: Sequence[exp.Expr]) -> Source:
        key, qualifier = (self.names.key_of(label), self.names.written(label)) if label else ("", "")

        # What tells its columns from those of other sources. A table's own name is left out, since it may be renamed.
        tag = sum(source.table == read.table for source in scope.all_sources) if read.table else key
        alone = not scope.joins and not scope.all_sources

        def enter(inner: Field) -> Field:
            made = self._passing(inner, None if alone else hash((inner.shape, tag)))
            made.qualifier = qualifier
            return made

        fields = [enter(inner) for inner in read.fields]
        other = read.other
        for at, column in enumerate(columns):
            if at == len(fields) and other:
                fields.append(enter(other(column.name)))
            if at < len(fields):
                self._name(fields[at], column)
        return Source(key, qualifier, fields, (lambda name: enter(other(name))) if other else None, read.table)

    def _table(self, node: exp.Table, scope: Scope) -> tuple[Result, TableUse | None]:
        parts = node.parts
        if len(parts) == 1 and (cte := scope.ctes.get(self.names.key_of(parts[0]))):
            return cte, None
        if len(parts) > 1 and scope.source(self.names.key_of(parts[0])) and self._dialect in ("bigquery", "redshift"):
            array = exp.Column(this=parts[1].copy(), table=parts[0].copy())  # from orders, orders.items
            return self._elements([array], scope, None), None
        name = tuple(part.name.lower() for part in parts)
        found = self._tables(name)
        table = found or InputTable(".".join(name), None)

        def column(name: str, known_as: str | None = None) -> Field:
            shape = hash((table.key, (known_as or name).lower()))
            origins = frozenset([Origin(table.key, name, "copied")])
            return self._keep(Field(name, self.names.key(name), shape, origins, not found, column=(table.key, name)))

        names = table.columns or ()
        fields = [column(*pair) for pair in zip(names, table.known_as or names, strict=True)]
        first, last = span_of(parts[0]), span_of(parts[-1])
        written = TableUse((first[0], last[1]), table.key) if first and last else None
        self.table_uses += filter(None, [written])
        return Result(
            fields, hash(table.key), other=column if table.columns is None else None, table=table.key
        ), written

    def _function(self, node: exp.Expr, scope: Scope) -> Result:
        """`unnest`, `flatten`, `explode` and other functions that make rows."""
        call = node if isinstance(node, exp.Unnest) else node.this
        arguments = call.expressions if isinstance(call, exp.Unnest) else [call]
        result = self._elements(arguments, scope, node.args.get("alias"))
        if isinstance(offset := node.args.get("offset"), exp.Expr):
            result.fields.append(self._name(self._computed("", arguments, scope), offset))
        return result

    def _elements(self, arguments: Sequence[exp.Expr], scope: Scope, alias: exp.Expr | None) -> Result:
        values = [self._computed("", [argument], scope) for argument in arguments]
        whole = combined("", "", values)
        # A function of no column that is not a series or an array reads something unseen, such as a file.
        reads_outside = not whole.origins and not all(isinstance(argument, _SELF_CONTAINED) for argument in arguments)
        whole.unknown |= reads_outside
        result = Result([], whole.shape, whole.origins)
        columns = alias.args.get("columns") or [] if alias else []
        if columns and not reads_outside:
            result.fields = values if len(values) == len(columns) else [self._passing(whole) for _ in columns]
        if not result.fields or self._dialect == "bigquery":
            self._unlisted(result, [whole])
        return result

    def _pivot(self, node: exp.Pivot, scope: Scope, rows: int) -> Result:
        kept, made, unlisted = pivoted(node, scope, self.names)
        fields = [*map(self._passing, kept), *map(self._keep, made)]
        shape = hash((rows, node.args.get("include_nulls"), *(found.shape for found in [*fields, *unlisted])))
        # `unpivot` leaves out the rows whose value is null.
        result = Result(fields, shape, frozenset().union(*(found.origins for found in fields)), merges_rows=True)
        makers: list[Field | Callable[[str], Field]] = [source.other for source in scope.sources if source.other]
        if makers := [*unlisted, *makers]:
            self._unlisted(result, makers)
        return result
