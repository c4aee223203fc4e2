"""Places and groups the findings about settings, which many nodes may share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dbt_dex import Finding, Node, counted

if TYPE_CHECKING:
    from dbt_dex import Change, Project


def once_each(change: Change, findings: Iterable[Finding]) -> Iterator[Finding]:
    """One edited line of `dbt_project.yml` may break every model in a folder."""
    alike: dict[object, list[Finding]] = {}
    for at, finding in enumerate(findings):
        node = change.after.nodes[finding.node or ""]
        was = change.earlier(node)
        reset = was and any(was.config.get(key) != node.config.get(key) for key in ("pre-hook", "post-hook", "grants"))
        cause = (finding.path, finding.line, finding.message.replace(node.label, ""))
        alike.setdefault(cause if reset and finding.severity == "error" else at, []).append(finding)
    for first, *others in alike.values():
        if others:
            fix = f"{first.fix or ''} The same goes for {counted(len(others), 'other node')}.".lstrip()
            first = replace(first, fix=fix, data={"nodes": [each.node for each in (first, *others)]})
        yield first


def some_nodes(nodes: Sequence[Node]) -> str:
    others = len(set(nodes)) - 1
    return f"the {nodes[0].label}" + (f", and of {counted(others, 'other node')}," if others else "")


def unchecked_for(check: str, subject: str, reason: str, nodes: Sequence[Node], where: Mapping[str, Any]) -> Finding:
    finding = Finding.unchecked(check, subject, f"{reason}.", **where)
    finding.data["nodes"] = sorted({node.id for node in nodes})
    return finding


def setting(project: Project, node: Node, *texts: str | None) -> Mapping[str, Any]:
    """Where the first of these texts stands, among the files that can configure a node."""
    own = [] if node.kind == "seed" else [node.path.removeprefix("./")]
    paths = [*own, node.yaml_path] if node.package == project.name else []
    for text in filter(None, texts):
        for path in (path for path in [*paths, "dbt_project.yml"] if not path.endswith(".csv")):
            content = project.read(path)
            if (at := content.find(text)) >= 0:
                return {"path": path, "line": content.count("\n", 0, at) + 1, "node": node.id}
    return project.locate(node)
