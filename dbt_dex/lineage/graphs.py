"""The part of the index around one node or column, as edges and as a Mermaid diagram."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.names import RELATIONS
from dbt_dex.lineage.index import ColumnId, Index, Link

_DRAWN = (*RELATIONS, "metric", "semantic_model", "exposure", "saved_query", "analysis", "function")


def subject(index: Index, name: str) -> ColumnId:
    """The node or the column that a name means. A node has an empty column."""
    owner, _, column = name.rpartition(".")
    if index.names.find(name, _DRAWN) or not index.names.find(owner):
        metric = [] if index.names.find(name) else index.names.find(name, ["metric"])
        return ColumnId(metric[0], index.label(metric[0])) if metric else ColumnId(_node(index, name), "")
    return existing_column(index, index.names.one(owner), column)


def existing_column(index: Index, node: str, name: str) -> ColumnId:
    entry = index.nodes[node]
    if found := index.column(node, name):
        return found
    if not entry["columns"]:
        raise DexError(f"The columns of `{entry['name']}` are unknown: {entry['problem']}.")
    hint = did_you_mean(name, entry["columns"]) or f"It has: {', '.join(entry['columns'])}."
    raise DexError(f"`{entry['name']}` has no column `{name}`.", hint)


def _node(index: Index, name: str) -> str:
    holders = [index.label(*column) for column in index.all_columns() if column.column.lower() == name.lower()]
    if holders and not index.names.find(name, _DRAWN):
        raise DexError(f"`{name}` is a column.", f"Name it with its model, such as {', '.join(holders[:6])}.")
    return index.names.one(name, _DRAWN)


def graph(index: Index, start: ColumnId, directions: Iterable[str], depth: int | None) -> dict[str, Any]:
    def related(keys: Iterable[str]) -> list[Link]:
        return [Link(key, "", "") for key in keys if index.nodes[key]["kind"] in _DRAWN]

    def down(at: ColumnId) -> list[Link]:
        if not at.column:
            return related(index.children(at.node))
        return index.feeds(at) + [link._replace(how="rows") for link in related(index.filters_on(at))]

    def up(at: ColumnId) -> list[Link]:
        return index.made_from(at) if at.column else related(index.nodes[at.node]["parents"])

    steps: dict[str, Callable[[ColumnId], list[Link]]] = {"upstream": up, "downstream": down}
    data: dict[str, Any] = {"root": _id(start), "nodes": {_id(start): _described(index, start)}}
    for direction in directions:
        edges, levels, queue = [], {start: 0}, [start]
        for at in queue:
            ends_here = levels[at] == depth or (start.column and not at.column)
            # A column that is read in several ways gets one edge, for the most direct of them.
            links = sorted([] if ends_here else steps[direction](at), key=lambda link: link.how != "copied")
            direct = {link.id: link for link in reversed(links) if link.how in ("copied", "derived")}
            for link in sorted(({link.id: link for link in reversed(links)} | direct).values()):
                pair = (_id(link.id), _id(at)) if direction == "upstream" else (_id(at), _id(link.id))
                edges.append({"from": pair[0], "to": pair[1], "how": link.how or None})
                if link.id not in levels:
                    levels[link.id] = levels[at] + 1
                    data["nodes"][_id(link.id)] = _described(index, link.id)
                    queue.append(link.id)
        data[direction] = edges
    return data


def mermaid(data: dict[str, Any]) -> str:
    ids = {key: f"n{at}" for at, key in enumerate(data["nodes"])}
    lines = ["flowchart LR", *(f'    {ids[key]}["{_escaped(node["label"])}"]' for key, node in data["nodes"].items())]
    for edge in (*data.get("upstream", ()), *data.get("downstream", ())):
        arrow = {None: "-->", "copied": "-->", "rows": "-. rows .->"}.get(edge["how"], f"-- {edge['how']} -->")
        lines.append(f"    {ids[edge['from']]} {arrow} {ids[edge['to']]}")
    return "\n".join([*lines, f"    style {ids[data['root']]} stroke-width:3px"])


def _escaped(label: str) -> str:
    return re.sub(r"[^\w .-]", lambda found: f"#{ord(found[0])};", label)


def _id(at: ColumnId) -> str:
    return f"{at.node}.{at.column}" if at.column and not at.node.startswith("metric.") else at.node


def _described(index: Index, at: ColumnId) -> dict[str, Any]:
    entry = index.nodes.get(at.node)
    return {
        "label": index.label(*at),
        "node": at.node,
        "column": at.column or None,
        "kind": entry["kind"] if entry else "table",
        "unknown": not entry or at.column in entry["unknown"],
    }
