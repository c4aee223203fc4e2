"""What comes of binding a node."""

from dataclasses import dataclass

from dbt_dex.base.nodes import Column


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
    """The compiled select; for an incremental model, that of a full refresh."""
    named_by: str | None = None
    """The personal column whose values name its columns. Then not even the stored ones are told."""
