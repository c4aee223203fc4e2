"""What the statements of hooks leave for those after them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from dbt_dex.base.nodes import Node
from dbt_dex.engine.binding.faults import mentions
from dbt_dex.engine.binding.results import Binding, Problem, Stop
from dbt_dex.sql.effects import Name
from dbt_dex.sql.needs import Needs
from dbt_dex.sql.queries import replace_relations

CHANGING_ROWS = ("insert", "update", "delete", "merge")
_CHANGING_ANYTHING = ("call", "do", "execute", "exec", "use", "set", "attach", "load", "import", "pragma")


@dataclass
class Scope:
    """What a statement finds when its turn comes."""

    node: Node
    inputs: Mapping[Name, Node]
    tables: dict[Name, str] = field(default_factory=dict)
    """Subqueries that stand in for the tables that hooks made."""
    made: dict[Name, Needs] = field(default_factory=dict)
    """The statements that made those."""
    unread: list[Needs] = field(default_factory=list)
    """The earlier statements whose effect is not known."""
    dropped: set[str] = field(default_factory=set)
    schemas: set[str] = field(default_factory=set)
    """Those that hooks made."""

    def follow(self, needs: Needs, dialect: str | None) -> None:
        if needs.creates:
            self.made[needs.table] = needs
            self.tables[needs.table] = f"({replace_relations(needs.creates, self.tables, dialect)[0]}\n)"
        elif needs.verb == "drop" and needs.table:
            self.tables.pop(needs.table, None)
            self.made.pop(needs.table, None)
            self.dropped.add(needs.table[-1])
        elif needs.unknown and needs.verb not in (*CHANGING_ROWS, "grant", "revoke"):
            self.unread.append(needs)
        elif needs.verb == "create" and not needs.kind:
            self.schemas.add(needs.table[-1])

    def may_have_changed(self, name: str) -> bool:
        return any(each.verb in _CHANGING_ANYTHING or mentions(each.sql, name) for each in self.unread)


def refuse(message: str, fix: str | None = None, name: str | None = None) -> NoReturn:
    raise Stop(Binding(problem=Problem("bind_failed", message, fix, name)))
