"""Runs `transform references`, `lineage` and `dependencies` on the lineage index."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, require_choice
from dbt_dex.base.graphs import reachable
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files.inputs import read_leniently
from dbt_dex.lineage import cache, graphs
from dbt_dex.lineage import references as finder
from dbt_dex.lineage.index import Index

DIRECTIONS = ("upstream", "downstream")
_USAGES = ("filter", "join", "group", "aggregate", "window")


def load_index(scope: Scope, *, refresh: bool = False) -> Index:
    """The project's index, brought up to date. dbt is imported only if something has changed."""
    record = None if refresh else cache.saved(scope)
    if record and record["watch"] and cache.is_fresh(scope, record):
        return Index(record)
    from dbt_dex.lineage.build import rebuild

    return Index(rebuild(scope, record))


def references(scope: Scope, names: Sequence[str], *, kind: str | None, usage: bool, refresh: bool) -> Report:
    if not names or not all(name.strip(". ") for name in names):
        raise DexError("A name is missing.", "Give at least one, such as orders or orders.status.")
    if kind:
        require_choice(kind, finder.KINDS, "a kind of name")
    index, report, answers = load_index(scope, refresh=refresh), Report(view="references"), []
    for name in dict.fromkeys(names):
        found = finder.references(index, name, kind)
        answers += found
        if not any(answer.references or answer.limits or (answer.scope == "lineage" and not kind) for answer in found):
            hint = finder.nearest_name(index, name)
            report.warnings.append(f"Nothing in the project is called `{name}`. {hint or ''}".strip())
    results = [answer.as_data() for answer in answers]
    for result in results if usage else ():
        if result["kind"] == "column":
            result["usage"] = _usage(scope.root(), result["references"])
    limits = sorted({limit for answer in answers for limit in answer.limits})
    report.data = {
        "results": results,
        "completeness": "incomplete" if limits else "complete",
        "limits": limits,
        "indeterminate": [doubt._asdict() for doubt in sorted({d for answer in answers for d in answer.doubts})],
        "indexed_at": index.built_at,
    }
    return report


def _usage(root: Path, found: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The lines that filter, join or aggregate a column, the most common first."""
    places: dict[tuple[str, str], dict[str, None]] = {}
    for reference in (reference for reference in found if reference["form"] in _USAGES):
        path, line = reference["path"], reference["line"]
        lines = read_leniently(root / path).split("\n")
        text = " ".join("".join(lines[line - 1 : line]).split()).rstrip(",")
        places.setdefault((reference["form"], text), {})[f"{path}:{line}"] = None
    ordered = sorted(places, key=lambda key: (_USAGES.index(key[0]), -len(places[key]), key[1]))
    return [{"form": form, "sql": sql, "places": list(places[form, sql])} for form, sql in ordered]


def lineage(
    scope: Scope, name: str, direction: str | None, depth: int | None, *, mermaid: bool, refresh: bool
) -> Report:
    if direction:
        require_choice(direction, DIRECTIONS, "a direction")
    if depth is not None and depth < 1:
        raise DexError("The depth must be at least 1.", "Leave it out to see every step.")
    index = load_index(scope, refresh=refresh)
    start = graphs.subject(index, name)
    data = graphs.graph(index, start, [direction] if direction else DIRECTIONS, depth)
    if mermaid:
        data["mermaid"] = graphs.mermaid(data)
    shown = {node["node"] for node in data["nodes"].values()} & index.nodes.keys() if start.column else set()
    near = shown | {child for key in shown for child in index.children(key)}
    untraced = (index.nodes[key] for key in sorted(near) if index.nodes[key]["problem"])
    warnings = [f"The {entry['kind']} `{entry['name']}` was not traced: {entry['problem']}." for entry in untraced]
    return Report(data, warnings=warnings, view="lineage")


def dependencies(scope: Scope, model: str, *, refresh: bool = False) -> Report:
    index = load_index(scope, refresh=refresh)
    start = index.names.one(model)
    reached = reachable([start], lambda key: index.nodes[key]["parents"])
    sorter = TopologicalSorter({key: index.nodes[key]["parents"] for key in sorted(reached)})
    listed = [
        {
            "node": key,
            **{name: index.nodes[key][name] for name in ("name", "kind", "materialized", "path")},  # type: ignore[literal-required]
            "direct": key in index.nodes[start]["parents"],
        }
        for key in sorter.static_order()
        if key != start
    ]
    built = [entry["node"] for entry in listed if entry["kind"] != "source" and entry["materialized"] != "ephemeral"]
    data = {"node": start, "name": index.label(start), "dependencies": listed, "run_after": built}
    return Report(data, [found for key in reached for found in _undeclared(index, key)], view="dependencies")


def _undeclared(index: Index, key: str) -> list[Finding]:
    """Hard-coded relations in the SQL, which dbt does not know to be dependencies."""
    entry = index.nodes[key]
    lines = {site[0]: site[2] for site in reversed(entry["sites"]) if site[0] not in (key, *entry["parents"])}
    return [
        Finding(
            "undeclared_dependency",
            "warning",
            f"`{entry['name']}` reads `{index.label(other)}` without ref(), so dbt may build them in either order.",
            "Read it with ref().",
            entry["path"],
            line,
            key,
        )
        for other, line in sorted(lines.items())
        if other in index.nodes and index.nodes[other]["kind"] != "source"
    ]
