"""`Target`: a relation, schema or database that a statement writes to."""

from dataclasses import dataclass

from dbt_dex.base.nodes import Relation
from dbt_dex.sql.effects import Level

_OF_ROWS = frozenset({"insert", "update", "delete", "merge", "truncate", "copy", "load", "replace"})
_HARMLESS_TO_CONTENTS = frozenset({"create", "grant", "comment"})


@dataclass(frozen=True)
class Target:
    """A relation, schema or database that a statement writes to. A relation with no schema could be in any."""

    verb: str
    level: Level
    relation: Relation
    kind: str = ""
    """What a `drop` removes, where that is no table or view."""
    cascade: bool = False
    via: "Target | None" = None
    """What the statement names, if it reaches this place only by way of that."""
    server: str | None = None
    """Set where the write leaves the target's own server."""
    shown: bool = False
    """Whether this is a view that is not written itself, and only shows the rows that are."""

    @property
    def changes_rows(self) -> bool:
        return self.level == "relation" and self.verb in _OF_ROWS

    @property
    def removes(self) -> bool:
        return self.verb == "drop" or (self.cascade and not self.changes_rows)

    @property
    def spares_contents(self) -> bool:
        """Whether what a schema or a table already holds stays as it is, and stays readable."""
        return self.verb in _HARMLESS_TO_CONTENTS
