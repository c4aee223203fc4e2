"""The subgraph that a report draws: the nodes that it is about, their parents, and their descendants."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage import cache
from dbt_dex.lineage.entries import Entries

MOST_BOUND = 200
"""Tracing a node binds it, which is a query. This many are traced beyond those that the command has bound itself."""
_NOT_DRAWN = ("test", "unit_test", "operation")

Box = dict[str, Any]


def picture_of_findings(project: Project, findings: Sequence[Finding], otherwise: Iterable[str] = ()) -> list[Box]:
    """The nodes with findings and what they feed; with no such finding, the nodes named by `otherwise`."""
    blamed = _blamed(project, findings)
    first = blamed or [project.nodes[key] for key in otherwise]
    return _Picture(project).boxes(first, project.downstream(blamed) if blamed else first, reading=first)


def picture_of_change(
    before: Project | None,
    after: Project,
    changed: Sequence[Node],
    findings: Sequence[Finding],
    moved: Collection[str],
) -> list[Box]:
    """`moved` names the nodes with a column that the change reaches."""
    removed = [node for key, node in before.nodes.items() if key not in after.nodes] if before else []
    edited, blamed = _drawn(changed), _blamed(after, findings)
    reached = after.downstream([*edited, *blamed, *_tested(after, changed)])
    first = [*blamed, *edited, *(node for node in reached if node.id in moved)]
    boxes = _Picture(after, before, {node.id for node in edited}).boxes(first, [*reached, *removed], reading=edited)
    states = {node.id: "new" if before and node.id not in before.nodes else "changed" for node in edited}
    states |= {node.id: "removed" for node in removed}
    return [box | {"state": states.get(box["id"], box["state"])} for box in boxes]


def _drawn(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.kind not in _NOT_DRAWN]


def _tested(project: Project, nodes: Iterable[Node]) -> list[Node]:
    return [parent for node in nodes if node.kind in _NOT_DRAWN for parent in project.parents(node)]


def _blamed(project: Project, findings: Sequence[Finding]) -> list[Node]:
    nodes = [project.nodes[f.node] for f in findings if f.node in project.nodes and f.node and f.severity != "info"]
    return list(dict.fromkeys([*_drawn(nodes), *_tested(project, nodes)]))


class _Picture:
    def __init__(self, project: Project, earlier: Project | None = None, changed: Collection[str] = ()) -> None:
        saved = cache.saved(project.session.scope)
        known = saved["nodes"] if saved else {}
        self._project, self._entries = project, Entries(project, known)
        self._earlier, self._earlier_entries = earlier, Entries(earlier or project, known)
        self._changed, self._lost = changed, dict[str, set[str]]()

    def boxes(self, first: Sequence[Node], nodes: Sequence[Node], reading: Sequence[Node]) -> list[Box]:
        """`nodes` come parents first, and `first` are bound already. The parents of `reading` are drawn too."""
        reached = {node.id: node for node in _drawn(nodes)}
        read = (parent for node in reading for parent in self._project.parents(node))
        context = {node.id: node for node in read if node.id not in reached}
        drawn = context | reached
        traced = self._nearest([*first, *context.values()], drawn)
        return [
            self._box(node, drawn, "upstream" if key in context else "downstream")
            | (self._columns(node) if key in traced and key in self._project.nodes else {})
            for key, node in drawn.items()
        ]

    def _nearest(self, first: Sequence[Node], drawn: Collection[str]) -> set[str]:
        order, queue = dict.fromkeys(node.id for node in first), deque(first)
        most = len(order) + MOST_BOUND
        while queue and len(order) < most:
            node = queue.popleft()
            for near in (*self._project.children(node), *self._project.parents(node)):
                if near.id in drawn and near.id not in order:
                    order[near.id] = None
                    queue.append(near)
        return set(list(order | dict.fromkeys(drawn))[:most])

    def _box(self, node: Node, drawn: Collection[str], state: str) -> Box:
        seed = self._project.seed_loading(node) if node.kind == "source" else None
        return {
            "id": node.id,
            "name": node.name,
            "kind": node.kind,
            "materialized": node.materialized if node.kind == "model" else None,
            "path": self._project.path_of(node),
            "description": node.description,
            "state": state,
            "parents": [key for key in dict.fromkeys([seed.id] if seed else node.parents) if key in drawn],
            "tests": [child.id for child in self._project.children(node) if child.kind in _NOT_DRAWN],
        }

    def _columns(self, node: Node) -> Box:
        if not node.has_columns and node.kind != "metric":
            return {"columns": []}
        entry = self._entries[node]
        types = {c.name: c.type for c in self._project.columns(node) or ()} if node.has_columns else {}
        columns = {
            name: {"name": name, "type": types.get(name), "from": list(links), "unknown": name in entry["unknown"]}
            for name, links in entry["columns"].items()
        }
        filters = list(entry["rows"])
        was = self._earlier and self._earlier.nodes.get(node.id)
        if was and (node.id in self._changed or self._lost.keys() & entry["parents"]):
            filters += self._add_lost(was, node, columns)
        return {"columns": list(columns.values()), "filters": filters, "untraced": entry["problem"]}

    def _add_lost(self, was: Node, node: Node, columns: dict[str, Any]) -> list[list[str]]:
        """Only the earlier state knows a removed column and who read it. Returns the filters on such columns."""
        assert self._earlier
        entry, kept = self._earlier_entries[was], {name.lower(): name for name in columns}
        types = {c.name: c.type for c in self._earlier.columns(was) or ()} if was.has_columns else {}
        broken = node.has_columns and self._project.bind(node).columns is None
        for name, links in entry["columns"].items():
            if name.lower() in kept:
                now = columns[kept[name.lower()]]["from"]
                lost = [link for link in links if broken and link[1] in self._lost.get(link[0], ())]
                now += [link for link in lost if link not in now]
            else:
                columns[name] = {"name": name, "type": types.get(name), "from": links, "gone": not broken}
                if not broken:
                    self._lost.setdefault(node.id, set()).add(name)
        return [link for link in entry["rows"] if broken and link[1] in self._lost.get(link[0], ())]
