"""The tables of a canonical model, each with its sources and its links to others."""

from __future__ import annotations

from dataclasses import dataclass, field

from dbt_dex.imports.cdm.feeds import Feed
from dbt_dex.imports.cdm.files import Concept, DbmlTable, TableMapping

HISTORY = ("valid_from", "valid_to", "is_current")
TOO_COMMON = ("id", "name", "code", "key", "value")
"""Names that say nothing of which table's column is meant."""


@dataclass(frozen=True)
class Link:
    """How a source row finds its dimension: the key is a `column` of its base model, or is looked up by that."""

    column: str
    among: tuple[tuple[Member, str], ...] = ()
    """Each source of the dimension that is searched, with the SQL to match."""
    through: Feed | None = None
    """A table nested in the source, whose first row has that column."""


@dataclass(eq=False)
class Member:
    """One source table of a dimension or a fact."""

    feed: Feed
    identity: list[str]
    natural: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    origins: dict[str, list[str]] = field(default_factory=dict)
    """The source columns behind each value."""
    links: dict[str, Link] = field(default_factory=dict)


@dataclass(eq=False)
class Star:
    """One table of the canonical model."""

    table: DbmlTable
    answers: TableMapping
    concept: Concept
    names: set[str]
    """What one row is called."""
    is_fact: bool
    surrogate: str | None
    members: list[Member] = field(default_factory=list)
    dimensions: dict[str, Star] = field(default_factory=dict)
    """By foreign key."""
    as_of: str | None = None
    grain: list[str] = field(default_factory=list)
    has_unknown: bool = False

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def key_column(self) -> str:
        """The name of its key in base models."""
        return f"{self.name}_key"

    @property
    def keeps_history(self) -> bool:
        return not self.is_fact and self.table.notes.get("scd_type", "1").endswith("2")

    @property
    def attributes(self) -> list[str]:
        own = (self.surrogate, *self.dimensions, *(HISTORY if self.keeps_history else ()))
        return [name for name in self.table.columns if name not in own]

    @property
    def without_source(self) -> list[str]:
        filled = {name for member in self.members for name in (*member.values, *member.links)}
        return [name for name in (*self.attributes, *self.dimensions) if name not in filled]

    def always_finds(self, column: str) -> bool:
        """Whether a foreign key is filled on every row without the help of an unknown member."""
        return not self.has_unknown and all(column in m.links and not m.links[column].among for m in self.members)
