"""The result types of binding a node."""

from dataclasses import dataclass
from typing import Protocol

from dbt_dex.base.nodes import Column, Node


@dataclass(frozen=True)
class Problem:
    """Why a node would not build."""

    code: str
    message: str
    fix: str | None = None
    name: str | None = None
    line: int | None = None
    """In the node's own file."""


@dataclass(frozen=True)
class Binding:
    """Exactly one of `columns`, `problem` and `unchecked` is set."""

    columns: tuple[Column, ...] | None = None
    problem: Problem | None = None
    unchecked: str | None = None
    sql: str | None = None
    """The compiled select; for an incremental model, that of a full refresh, with all its batches as one."""
    named_by: str | None = None
    """The personal column whose values name its columns. Then not even the stored ones are told."""


class Stop(Exception):
    """Ends the binding of a node early, with its result."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding


def withheld(origin: str) -> Stop:
    reason = f"its SQL or its columns may be made from the values of `{origin}`, which may be personal data"
    return Stop(Binding(unchecked=reason, named_by=origin))


class Bindings(Protocol):
    """The binder, for its parts: while it binds one node, they ask about others."""

    def bind(self, node: Node) -> Binding: ...
    def columns(self, node: Node) -> tuple[Column, ...] | None: ...
    def probe_select(self, node: Node, sql: str) -> Problem | None: ...
