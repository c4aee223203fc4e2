"""`Leftover`: a relation or a throwaway schema that no node builds."""

from dataclasses import dataclass
from typing import Any

from dbt_dex.base.nodes import Relation


@dataclass
class Leftover:
    name: str
    kind: str
    relation: Relation
    statement: str
    """What would drop it."""
    production: bool = False
    kept: str | None = None
    """Why it is not taken for an orphan."""
    dropped: bool = False

    def described(self) -> dict[str, Any]:
        told: dict[str, Any] = {
            "name": self.name,
            "kind": self.kind,
            "where": "production" if self.production else "dev",
        }
        if self.kept:
            return told | {"reason": self.kept}
        return told | {"statement": self.statement, "dropped": self.dropped}
