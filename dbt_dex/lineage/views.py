"""The text output of the lineage commands."""

from collections.abc import Callable, Iterator
from typing import Any

from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table

_VIA = {"macro_argument": "as a macro's argument", "loop": "from a loop", "macro": "written by a macro"}
_SCOPES = {"name_matched": ", matched by name; write model.column to follow one", "lineage": ", followed downstream"}


def _indented(rows: list[list[str]]) -> list[str]:
    return [f"  {line}" for line in table([[styled(cell) for cell in row] for row in rows])]


def _references(report: Report) -> Iterator[str]:
    data = report.data
    for result in data["results"]:
        found = result["references"]
        title = styled(f"{result['kind']} {result['name']}", bold=True)
        yield f"{title}: {counted(len(found), 'place')}{_SCOPES.get(result['scope'], '')}"
        yield from _indented(
            [
                [f"{at['path']}:{at['line']}", at["form"], at.get("column", ""), _VIA.get(at.get("via"), "")]
                for at in found
            ]
        )
        if "usage" in result:
            yield styled(
                "How models use it" if result["usage"] else "No model filters, joins or aggregates it.", bold=True
            )
            yield from _indented([[use["form"], some(use["places"], 1), use["sql"]] for use in result["usage"]])
        yield ""
    if data["limits"]:
        yield styled("This list may be incomplete.", fg="yellow", bold=True)
        yield from (styled(f"  {limit}") for limit in data["limits"])
        yield from _indented([[f"{at['path']}:{at['line']}", at["reason"]] for at in data["indeterminate"]])
    elif data["results"]:
        yield styled("This list is complete.", fg="green")


def _lineage(report: Report) -> Iterator[str]:
    data = report.data
    if "mermaid" in data:
        yield styled(data["mermaid"])
        return
    for direction, near, far in (("upstream", "to", "from"), ("downstream", "from", "to")):
        if direction in data:
            branches: dict[str, list[tuple[str, str | None]]] = {}
            for edge in data[direction]:
                branches.setdefault(edge[near], []).append((edge[far], edge["how"]))
            root = data["nodes"][data["root"]]
            title = f"{direction.capitalize()} of {root['label']}"
            if root["unknown"] and direction == "upstream":
                yield styled(title, bold=True) + styled("  (not fully traced)", dim=True)
            else:
                yield styled(title if branches else f"{title}: nothing", bold=True)
            yield from _tree(data["root"], branches, data["nodes"])


def _tree(root: str, branches: dict[str, list[tuple[str, str | None]]], nodes: dict[str, Any]) -> Iterator[str]:
    def below(key: str, indent: str) -> list[tuple[str, str | None, str, bool]]:
        return [(*branch, indent, at == 0) for at, branch in enumerate(reversed(branches.get(key, [])))]

    pending, opened = below(root, ""), {root}
    while pending:
        key, how, indent, last = pending.pop()
        node = nodes[key]
        notes = [
            None if node["kind"] == "model" else node["kind"].replace("_", " "),
            {"copied": None, "rows": "decides its rows"}.get(how or "", how),
            "not fully traced" if node["unknown"] else None,
            "see above" if key in opened and key in branches else None,
        ]
        note = ", ".join(filter(None, notes))
        label = styled(node["label"]) + (styled(f"  ({note})", dim=True) if note else "")
        yield f"{indent}{'└─' if last else '├─'} {label}"
        if key not in opened:
            opened.add(key)
            pending += below(key, indent + ("   " if last else "│  "))


def _dependencies(report: Report) -> Iterator[str]:
    data = report.data
    yield styled(f"{data['name']} runs after {counted(len(data['run_after']), 'node')}.", bold=True)
    yield from _indented(
        [
            [entry["name"], entry["materialized"] or entry["kind"], "direct" if entry["direct"] else ""]
            for entry in data["dependencies"]
        ]
    )


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "dependencies": _dependencies,
    "lineage": _lineage,
    "references": _references,
}
