"""What tracing a query finds: where each output comes from, and where each column is named."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dbt_dex.sql.splices import Span

How = Literal["copied", "derived", "aggregated", "counted"]
HOWS: tuple[How, ...] = ("copied", "derived", "aggregated", "counted")
"""A path through several steps is called by the last of these that it meets. Only a count hides the values."""


class Untraceable(ValueError):
    """sqlglot cannot read the query. That says nothing about whether the warehouse can."""


@dataclass(frozen=True)
class InputTable:
    """Something that a query may read."""

    key: str
    """What origins call it."""
    columns: Sequence[str] | None
    """As the warehouse spells them; `None` when unknown."""
    known_as: Sequence[str] | None = None
    """The names to use in shapes, so that a query can be compared with itself from before a rename."""


class Origin(NamedTuple):
    table: str
    column: str
    how: How


@dataclass(eq=False, slots=True)
class Field:
    """A column of a table, a CTE, a subquery or the query itself."""

    name: str
    key: str
    """The name as the warehouse compares it."""
    shape: int
    """A hash of how the value is computed, whatever anything is called. Comparable within one process only."""
    origins: frozenset[Origin] = frozenset()
    unknown: bool = False
    """Whether it may have more origins than those listed."""
    named_by: Field | None = None
    """The field whose name this one takes, because it passes that one on with no alias."""
    reads: Sequence[Field] = ()
    column: tuple[str, str] | None = None
    """Set on the columns of a table: its key, and the column's name."""
    span: Span | None = None
    """Where its name is written: as an alias, or else as a bare column."""
    star: Star | None = None
    qualifier: str = ""
    """Set on the fields of a `from` clause: what their table is called there, as written."""
    union: Literal["position", "name"] | None = None
    """Set on the fields of a set operation: how it matches those that it `reads`."""
    is_null: bool = False
    """Whether it is written as `null`, with or without a cast."""

    def naming(self) -> Iterator[Field]:
        """This field, and the inner fields that it takes its name from, outermost first."""
        current: Field | None = self
        while current:
            yield current
            current = current.named_by

    @property
    def table_column(self) -> tuple[str, str] | None:
        """The column of a table that this field is, under the same name."""
        *_, first = self.naming()
        return first.column


@dataclass(eq=False)
class Star:
    span: Span
    """With its qualifier, and without `exclude` and the like."""
    plain: bool
    qualifier: str
    fields: list[Field] = field(default_factory=list)
    """The fields of the `from` clause that it stands for."""


@dataclass(frozen=True, slots=True)
class Use:
    """A column's name in the query's text."""

    span: Span
    field: Field
    clause: str
    """select, aggregate, window, filter, join, group, order, star or pivot."""
    qualified: bool = False


@dataclass(eq=False)
class Using:
    """A `join ... using`: for each key, its name's place, the two sides, and the column that they merge into."""

    keys: list[tuple[Span, Field, Field, Field]]
    side: str


@dataclass(eq=False)
class Result:
    """The columns and rows of a table, a select or a set operation."""

    fields: list[Field]
    rows: int = 0
    """A hash of what decides which rows there are, like `Field.shape`."""
    row_origins: frozenset[Origin] = frozenset()
    other: Callable[[str], Field] | None = None
    """Set when there are columns that cannot be listed: makes the field for one of them."""
    table: str | None = None
    sources: list[tuple[str, Result]] = field(default_factory=list)
    """What the `from` clause reads, each with its qualifier."""
    stars: list[Star] = field(default_factory=list)
    anchor: int | None = None
    """The offset of something in the select list."""
    merges_rows: bool = False
    """Whether it groups, takes distinct rows or is a set operation."""


@dataclass(eq=False)
class TableUse:
    span: Span
    table: str
    needs_name: bool = False
    """Whether columns are qualified by the table's own name, since it has no alias."""


@dataclass
class Trace:
    result: Result
    fields: list[Field]
    """Every field of the query, each after those that it reads."""
    uses: list[Use]
    usings: list[Using]
    tables: list[TableUse]
    unresolved: list[tuple[str, Span]]
    headings: list[Field]
    """The fields whose values a pivot makes into column names."""

    @property
    def outputs(self) -> list[Field]:
        return self.result.fields

    def outputs_named(self, names: Sequence[str]) -> list[Field]:
        """The field behind each of the columns that the warehouse says the query has."""
        result = self.result
        if not result.other and len(names) == len(result.fields):
            by_name = {output.name.lower(): output for output in reversed(result.fields)}
            reordered = len(by_name) == len(names) and by_name.keys() == {name.lower() for name in names}
            return [by_name[name.lower()] for name in names] if reordered else result.fields
        listed = {output.name.lower(): output for output in reversed(result.fields)}
        other = result.other or (lambda name: Field(name, name, hash(name), unknown=True))
        return [listed.get(name.lower()) or other(name) for name in names]


def through(origins: Iterable[Origin], how: How) -> frozenset[Origin]:
    rank = HOWS.index(how)
    return frozenset(origin if HOWS.index(origin.how) >= rank else origin._replace(how=how) for origin in origins)
