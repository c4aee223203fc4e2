"""Where a change meets what only dbt 2 understands. Nothing is known of it there."""

from collections.abc import Iterator, Sequence

from dbt_dex.base.findings import Finding
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.engine.semantic_rules import reads_yaml_on_models
from dbt_dex.files.inputs import read_leniently
from dbt_dex.plans.node_changes import NodeChanges
from dbt_dex.yaml.document import Document

SET_ASIDE, UNREAD = "set_aside", "semantic_yaml"
"""The two checks: of what dbt 1 cannot load, and of what it passes over without a word."""
_ON_MODELS = "dbt-core reads a semantic model that is written on its model only from 1.12 on."


def unchecked_parts(changes: NodeChanges) -> Iterator[Finding]:
    edited, found = {file.path for file in changes.files}, dict[tuple[str, str], Finding]()
    touched = {node.id for node in (*changes.significant, *changes.removed)}
    for project in filter(None, (changes.before, changes.after)):
        nodes = [project.nodes[key] for key in sorted(touched) if key in project.nodes]
        for path in {*(edited & project.set_aside.keys()), *_files_met(project, nodes)}:
            reason = f"{project.set_aside[path]}."
            found[path, SET_ASIDE] = Finding.unchecked(SET_ASIDE, "What the change does here", reason, path=path)
        for path, line in _unread_semantics(project, nodes, edited):
            found[path, UNREAD] = Finding.unchecked(UNREAD, "This semantic model", _ON_MODELS, path=path, line=line)
    return (found[key] for key in sorted(found))


def doubts_aside(changes: NodeChanges, node: Node) -> Iterator[str]:
    for project in filter(None, (changes.after, changes.before)):
        met = _met(project, [project.nodes[node.id]]) if node.id in project.nodes else ()
        if other := next((each for each in met if each.has_columns), None):
            yield f"Only dbt 2 understands `{other.name}`: {project.why_aside(other)}."
            return


def _met(project: Project, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that are set aside, among what these reach and all that this is made from."""
    near = reachable(project.downstream(nodes), project.inputs) if project.aside_nodes else ()
    return [node for node in near if node.id in project.aside_nodes]


def _files_met(project: Project, nodes: Sequence[Node]) -> Iterator[str]:
    yield from (project.aside_nodes[node.id] for node in _met(project, nodes))
    below = project.downstream(nodes) if project.read_by_aside else ()
    yield from (project.read_by_aside[node.id] for node in below if node.id in project.read_by_aside)


def _unread_semantics(project: Project, nodes: Sequence[Node], edited: set[str]) -> Iterator[tuple[str, int]]:
    if reads_yaml_on_models():
        return
    models = [node for node in project.downstream(nodes) if node.kind == "model" and node.yaml_path != node.path]
    names, paths = {node.bare_name for node in models}, {project.path_of(node, in_yaml=True) for node in models}
    for path in paths | {path for path in edited if path.endswith((".yml", ".yaml")) and "/" in path}:
        if "semantic_model" in (text := read_leniently(project.folder / path)):
            entries = (entry for entry in Document(text).root["models"] if entry["semantic_model"])
            if entry := next((each for each in entries if path in edited or each["name"].value in names), None):
                yield path, entry["semantic_model"].line
