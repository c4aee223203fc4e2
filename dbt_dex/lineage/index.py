"""The stored lineage index and its queries. It imports neither dbt nor sqlglot, so that answers are instant."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

from dbt_dex.base.graphs import reachable
from dbt_dex.base.names import RELATIONS, Named, Names


class Entry(TypedDict):
    """What the index knows about one node. Lists stand in for tuples, as in JSON."""

    key: str
    """A digest of all that the entry was made from."""
    kind: str
    name: str
    owners: list[str]
    path: str
    materialized: str | None
    parents: list[str]
    columns: dict[str, list[list[str]]]
    """For each column, the `[node, column, how]` that it is made from."""
    unknown: list[str]
    """The columns that may have other origins too."""
    rows: list[list[str]]
    """The `[node, column]` that decide which rows it has."""
    passes: dict[str, list[str]]
    """For a column that is passed through unaliased, the `[node, column]` that it has its name from."""
    sites: list[list[Any]]
    """Each `[node, column, line, form, via]` in the node's own file."""
    doubts: list[list[Any]]
    """Each `[name, line, reason]` that may be a column, of which node is unknown."""
    problem: str | None
    """Why its columns could not be traced."""


class ColumnId(NamedTuple):
    node: str
    column: str


class Link(NamedTuple):
    """One step of lineage, to or from this column. `how` is copied, derived, aggregated or counted."""

    node: str
    column: str
    how: str

    @property
    def id(self) -> ColumnId:
        return ColumnId(self.node, self.column)


class Index:
    def __init__(self, record: dict[str, Any]) -> None:
        self.nodes: dict[str, Entry] = record["nodes"]
        self.mentions: dict[str, list[list[Any]]] = record["mentions"]
        """For each file, its `[kind, name, form, line, owner, version]`."""
        self.project: str = record["project"]
        self.packages: str = record["packages"]
        self.macros: list[str] = record["macros"]
        self.disabled: dict[str, str] = record["disabled"]
        """The name of each disabled node, by path."""
        self.built_at: str = record["built_at"]

    def column(self, node: str, name: str) -> ColumnId | None:
        columns = self.nodes[node]["columns"]
        spelled = name if name in columns else next((c for c in columns if c.lower() == name.lower()), None)
        return None if spelled is None else ColumnId(node, spelled)

    def children(self, node: str) -> list[str]:
        return self._children.get(node, [])

    def made_from(self, column: ColumnId) -> list[Link]:
        entry = self.nodes.get(column.node)
        return [Link(*link) for link in entry["columns"].get(column.column, ())] if entry else []

    def feeds(self, column: ColumnId) -> list[Link]:
        return self._feeds.get(column, [])

    def upstream(self, column: ColumnId) -> set[ColumnId]:
        return _reach([column], self.made_from)

    def downstream(self, *columns: ColumnId) -> set[ColumnId]:
        """The columns and metrics whose values are computed from these. See `filters_on` for rows."""
        return _reach(columns, self.feeds)

    def filters_on(self, column: ColumnId) -> list[str]:
        """The nodes that filter, join or group by a column, so that their rows depend on it."""
        return [key for key in self.children(column.node) if list(column) in self.nodes[key]["rows"]]

    def is_traced(self, column: ColumnId) -> bool:
        """Whether every path from a column ends at a source, a seed or a constant."""
        return not any(
            step.node not in self.nodes or step.column in self.nodes[step.node]["unknown"]
            for step in (column, *self.upstream(column))
        )

    def namesakes(self, column: ColumnId) -> list[ColumnId]:
        """A column, and those downstream that are the same column under the same name."""
        return reachable([column], self._passed_on)

    def _passed_on(self, column: ColumnId) -> Iterator[ColumnId]:
        for key in self.children(column.node):
            yield from (
                ColumnId(key, name) for name, origin in self.nodes[key]["passes"].items() if origin == [*column]
            )

    def all_columns(self, kinds: Iterable[str] = RELATIONS) -> Iterator[ColumnId]:
        kinds = tuple(kinds)
        for key, entry in self.nodes.items():
            yield from (ColumnId(key, name) for name in entry["columns"] if entry["kind"] in kinds)

    def label(self, node: str, column: str | None = None) -> str:
        entry = self.nodes.get(node)
        name = entry["name"] if entry else node
        return f"{name}.{column}" if column and not (entry and entry["kind"] == "metric") else name

    @cached_property
    def names(self) -> Names:
        nodes = (Named(key, e["kind"], e["name"], e["path"], e["owners"]) for key, e in self.nodes.items())
        return Names(self.project, nodes, self.disabled.values())

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        return _grouped((parent, key) for key, entry in self.nodes.items() for parent in entry["parents"])

    @cached_property
    def _feeds(self) -> dict[ColumnId, list[Link]]:
        return _grouped(
            (ColumnId(node, column), Link(key, name, how))
            for key, entry in self.nodes.items()
            for name, links in entry["columns"].items()
            for node, column, how in links
        )


def _grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _reach(start: Iterable[ColumnId], step: Any) -> set[ColumnId]:
    return set(
        reachable((link.id for each in start for link in step(each)), lambda each: (link.id for link in step(each)))
    )
