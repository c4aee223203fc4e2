"""The vendor-neutral data model that every semantic layer is read into."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    path: str
    line: int | None = None
    says: dict[str, Any] = field(default_factory=dict)
    """All that decides its meaning, as plain JSON values. Drift compares these by key, so no descriptions go here."""
    uses: tuple[str, ...] = ()
    """The `id` of each definition that it needs."""

    @property
    def id(self) -> str:
        return f"{type(self).__name__.removeprefix('Semantic').lower()}:{self.name}"


@dataclass(frozen=True, kw_only=True)
class Dataset(Definition):
    node: str | None = None
    """The id of the dbt node that it stands on."""
    rows: str | None = None
    """What to put after `from`: a table's name, or a select in brackets with an alias."""
    key: tuple[str, ...] = ()
    """The columns that are said to identify a row."""


@dataclass(frozen=True, kw_only=True)
class Field(Definition):
    """Its name is `dataset.field`."""

    dataset: str
    role: str
    """`dimension`, `time`, `measure` or `entity`."""
    type: str | None = None
    columns: tuple[str, ...] | None = ()
    """The columns of its dataset that it reads; `None` when its expression could not be read."""


@dataclass(frozen=True, kw_only=True)
class SemanticJoin(Definition):
    left: str
    right: str
    on: tuple[tuple[str, str], ...] | None = None
    """Pairs of a left and a right column; `None` when the condition is anything else."""
    cardinality: str | None = None
    """`many_to_one`, `one_to_one`, `one_to_many` or `many_to_many`."""


@dataclass(frozen=True, kw_only=True)
class Metric(Definition):
    pass


@dataclass
class Layer:
    vendor: str
    format: str
    """Definitions are compared only within one format."""
    definitions: list[Definition] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    """The files that could not be read, each with the reason. They are compared by content."""

    def add(self, kind: str, **fields: Any) -> Self:
        """Add a `dataset`, `field`, `join` or `metric`."""
        kinds = {"dataset": Dataset, "field": Field, "join": SemanticJoin, "metric": Metric}
        self.definitions.append(kinds[kind](**fields))
        return self

    def dependents(self, ids: set[str]) -> Iterator[Definition]:
        """These definitions, and all that need them, directly or not."""
        reached = set(ids)
        while more := {each.id for each in self.definitions if reached.intersection(each.uses)} - reached:
            reached |= more
        return (each for each in self.definitions if each.id in reached)
