"""Name resolution for column lineage: the columns visible in one select, and those an expression reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sqlglot import Dialect, exp

from dbt_dex.sql.column_patterns import picked
from dbt_dex.sql.splices import Span
from dbt_dex.sql.traces import HOWS, Field, How, Origin, Result, TableUse, Use, through

_COUNTS = (exp.Count, exp.CountIf, exp.ApproxDistinct)
_OPERANDS = ("this", "expression", "expressions")


def span_of(node: exp.Expr) -> Span | None:
    meta = node.meta
    return (meta["start"], meta["end"] + 1) if "start" in meta else None


@dataclass(eq=False)
class Source:
    """One entry of a `from` clause."""

    key: str
    qualifier: str
    fields: list[Field]
    other: Callable[[str], Field] | None = None
    table: str | None = None
    written: TableUse | None = None
    """Set when it goes by its table's own name."""

    def find(self, key: str) -> Field | None:
        return next((found for found in self.fields if found.key == key), None)


@dataclass(eq=False)
class Scope:
    ctes: dict[str, Result]
    outer: Scope | None = None
    sources: list[Source] = field(default_factory=list)
    visible: list[Field] = field(default_factory=list)
    """What `*` stands for: the fields of the sources, with the keys of `using` joins merged."""
    aliases: dict[str, Field] = field(default_factory=dict)
    windows: dict[str, exp.Expr] = field(default_factory=dict)
    totals: dict[str, Field] = field(default_factory=dict)
    """While `having` is read, the aggregates of the select list, whose aliases hide columns there."""
    joins: bool = False
    repeated_for: Field | None = None
    """While an expression around `columns(...)` is read, the column that it is read for."""

    @property
    def all_sources(self) -> list[Source]:
        return self.sources + (self.outer.all_sources if self.outer else [])

    def source(self, key: str) -> Source | None:
        found = next((source for source in self.sources if source.key == key), None)
        return found or (self.outer.source(key) if self.outer else None)

    def find(self, key: str) -> Field | None:
        found = next((found for found in self.visible if found.key == key), None) or self.aliases.get(key)
        return found or (self.outer.find(key) if self.outer and not self.open_sources else None)

    @property
    def open_sources(self) -> list[Source]:
        return [source for source in self.sources if source.other]


@dataclass
class Reading:
    """What one or more expressions read."""

    origins: set[Origin] = field(default_factory=set)
    fields: list[Field] = field(default_factory=list)
    unknown: bool = False
    aggregates: bool = False

    def add(self, found: Field, how: How) -> int:
        self.origins |= found.origins if how == "copied" else through(found.origins, how)
        self.fields.append(found)
        self.unknown |= found.unknown
        return found.shape


class Expressions:
    def __init__(self, sql: str, dialect: str | None, query: Callable[[exp.Expr, Scope], Result]) -> None:
        self._sql, self._query = sql, query
        self._strategy = Dialect.get_or_raise(dialect).normalization_strategy.name if dialect else "CASE_INSENSITIVE"
        self.uses: list[Use] = []
        self.unresolved: list[tuple[str, Span]] = []
        self.windows_read = 0
        self.headings: list[Field] = []

    def key(self, name: str, quoted: bool = True) -> str:
        if self._strategy.startswith("CASE_INSENSITIVE"):
            return name.lower()
        if quoted or self._strategy == "CASE_SENSITIVE":
            return name
        return name.upper() if self._strategy == "UPPERCASE" else name.lower()

    def key_of(self, identifier: exp.Expr) -> str:
        return self.key(identifier.name, bool(identifier.args.get("quoted")))

    def written(self, identifier: exp.Expr) -> str:
        span = span_of(identifier)
        return self._sql[span[0] : span[1]] if span else identifier.name

    def use(self, identifier: exp.Expr, found: Field, clause: str, qualified: bool = False) -> None:
        if span := span_of(identifier):
            self.uses.append(Use(span, found, clause, qualified))

    def column(self, node: exp.Column, scope: Scope, clause: str) -> tuple[Field, Sequence[exp.Expr]]:
        """The field that a name means, and the parts after it, which pick a struct's member."""
        parts = node.parts
        for at in range(len(parts) - 1):
            if source := scope.source(self.key_of(parts[at])):
                name = parts[at + 1]
                found = source.find(self.key_of(name)) or (source.other(name.name) if source.other else None)
                if found:
                    if source.written:
                        source.written.needs_name = True
                    self.use(name, found, clause, qualified=True)
                    return found, parts[at + 2 :]
        name = parts[0]
        found = (clause == "filter" and scope.totals.get(self.key_of(name))) or scope.find(self.key_of(name))
        if not found and len(parts) == 1 and (source := scope.source(self.key_of(name))):
            return self._whole_row(name.name, source), ()
        if not found and (candidates := [source.other(name.name) for source in scope.open_sources if source.other]):
            found = candidates[0] if len(candidates) == 1 else combined(name.name, "", candidates, unknown=True)
        if found:
            self.use(name, found, clause)
            return found, parts[1:]
        if span := span_of(parts[-1]):
            self.unresolved.append((parts[-1].name, span))
        return Field(parts[-1].name, self.key_of(parts[-1]), hash(node.sql().lower()), unknown=True), ()

    def read(self, node: exp.Expr, scope: Scope, clause: str, into: Reading, how: How = "derived") -> int:
        """Note what an expression reads, and return its shape."""
        if isinstance(node, exp.Column) and not isinstance(node.this, exp.Star):
            found, members = self.column(node, scope, clause)
            shape = into.add(found, how)
            return hash((shape, *(member.name.lower() for member in members))) if members else shape
        if isinstance(node, exp.Identifier):
            return hash(self.key_of(node))
        if isinstance(node, exp.Paren):
            return self.read(node.this, scope, clause, into, how)
        if isinstance(node, exp.Query):
            return self._subquery(node, scope, into, how)
        if isinstance(node, exp.Column | exp.Star | exp.Columns):
            if isinstance(node, exp.Star) and isinstance(node.parent, exp.Count):
                return 0
            if isinstance(node, exp.Columns) and scope.repeated_for and not node.args.get("unpack"):
                return into.add(scope.repeated_for, how)
            into.unknown |= bool(scope.open_sources)
            # Such values may hold the names of their columns, as keys.
            shapes = [(found.key, into.add(found, how)) for found in self.matching(node, scope)]
            return hash((*shapes, _unread_choice(node, scope)))
        if isinstance(node, exp.PositionalColumn) and 0 < int(node.name) <= len(scope.visible):
            return into.add(scope.visible[int(node.name) - 1], how)
        if isinstance(node, exp.Dot) and (receiver := _receiver(node, scope, self.key_of)):
            return hash(
                (self.read(receiver, scope, clause, into, how), self.read(node.expression, scope, clause, into, how))
            )
        if isinstance(node, exp.Comprehension | exp.Lambda):
            variables = node.expressions or [node.args["expression"]]
            scope = Scope(scope.ctes, scope, visible=[Field(v.name, self.key(v.name, False), 0) for v in variables])
        elif isinstance(node, exp.Window):
            return self._window(node, scope, clause, into, how)
        elif isinstance(node, exp.Filter) and isinstance(node.this, _COUNTS):
            how = "counted"
        elif isinstance(node, exp.AggFunc):
            own: How = "counted" if isinstance(node, _COUNTS) else "derived" if clause == "window" else "aggregated"
            how = max(how, own, key=HOWS.index)
            if clause != "window":
                clause, into.aggregates = "aggregate", True
        return self._parts(node, scope, clause, into, how)

    def matching(self, node: exp.Expr, scope: Scope) -> list[Field]:
        """The fields that `*`, `t.*` or `columns(...)` may stand for, before any `exclude`."""
        if isinstance(node, exp.Column) and (source := scope.source(self.key_of(node.parts[-2]))):
            return source.fields
        if isinstance(node, exp.Columns) and (fields := picked(node, scope.visible)) is not None:
            return fields
        return scope.visible

    def _parts(self, node: exp.Expr, scope: Scope, clause: str, into: Reading, how: How) -> int:
        shape: list[object] = [node.key]
        for name, value in node.args.items():
            if value is None or value is False or value == []:
                continue
            if name not in _OPERANDS:
                shape.append(name)
            for part in value if isinstance(value, list) else [value]:
                shape.append(self.read(part, scope, clause, into, how) if isinstance(part, exp.Expr) else str(part))
        return hash(tuple(shape))

    def _window(self, node: exp.Window, scope: Scope, clause: str, into: Reading, how: How) -> int:
        self.windows_read += 1
        named = scope.windows.get(node.alias.lower())
        inherited = self.read(named, scope, "window", into, how) if named is not None and named is not node else 0
        return hash((inherited, self._parts(node, scope, "window", into, how)))

    def _subquery(self, node: exp.Expr, scope: Scope, into: Reading, how: How) -> int:
        result = self._query(node, scope)
        into.origins |= through(result.row_origins, how)
        if isinstance(node.parent, exp.Exists):
            return result.rows
        into.unknown |= result.other is not None
        return hash((result.rows, *(into.add(found, how) for found in result.fields)))

    def _whole_row(self, name: str, source: Source) -> Field:
        row = combined(name, self.key(name), source.fields, unknown=source.other is not None)
        row.shape = hash((row.shape, *(found.key for found in source.fields)))
        if source.written:
            source.written.needs_name = True
        return row


def _unread_choice(node: exp.Expr, scope: Scope) -> str:
    """The text that chooses among the fields that `matching` gives, such as a lambda or an `exclude`."""
    if isinstance(node, exp.Columns):
        return node.this.sql() if picked(node, scope.visible) is None else ""
    return (node.this if isinstance(node, exp.Column) else node).sql()


def _receiver(call: exp.Dot, scope: Scope, key_of: Callable[[exp.Expr], str]) -> exp.Column | None:
    """The column in `name.upper()`, which sqlglot takes for the schema of a function."""
    parts = list(call.this.flatten()) if isinstance(call.this, exp.Dot) else [call.this]
    if not isinstance(call.expression, exp.Func) or not all(isinstance(part, exp.Identifier) for part in parts):
        return None
    if len(parts) > 4 or not (scope.find(key_of(parts[0])) or scope.source(key_of(parts[0])) or scope.open_sources):
        return None
    return exp.Column(
        **{name: part.copy() for name, part in zip(("this", "table", "db", "catalog"), parts[::-1], strict=False)}
    )


def combined(name: str, key: str, fields: Sequence[Field], how: How = "derived", *, unknown: bool = False) -> Field:
    """A field whose values come from several."""
    reading = Reading()
    shape = hash(("coalesce", *(reading.add(found, how) for found in fields)))
    return Field(name, key, shape, frozenset(reading.origins), unknown or reading.unknown, reads=fields)
