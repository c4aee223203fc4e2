"""Enforces the project's layers: what each may hold and read, and where its YAML goes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dbt_dex.author.layers import Layers, Timestamps
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.plugin_host.manager import hookimpl
from dbt_dex.sql.tables import tables_named

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project
    from dbt_dex.plans.change import Change

_CATALOGS = ("information_schema", "pg_catalog")


@hookimpl
def dex_validate(project: Project, nodes: Sequence[Node], change: Change | None) -> Iterator[Finding]:
    """Violations that a change introduces are errors. Existing ones, and all in a build, are warnings."""
    try:
        layers = Layers.configured(project)
    except DexError as error:
        yield Finding("layers_invalid", "error", str(error), path=".dex/config.yml")
        return
    if not layers:
        return
    # Moving a model's description to another file does not change the model.
    paths = {file.path for file in change.files} if change else set()
    described = [node for node in project.nodes.values() if node.has_columns and node.yaml_path in paths]
    for node in dict.fromkeys([*nodes, *described]):
        if node.package != project.name or not (found := list(_breaches(project, layers, node, bound=bool(change)))):
            continue
        earlier = change.earlier(node) if change else None
        old = (
            list(_breaches(change.before, layers, earlier, bound=True)) if change and change.before and earlier else []
        )
        for finding in found:
            is_new = change and all(finding.message != other.message for other in old)
            if is_new or node in nodes:
                yield finding if is_new else replace(finding, severity="warning")


def _breaches(project: Project, layers: Layers, node: Node, *, bound: bool) -> Iterator[Finding]:
    if node.kind == "source" and (home := layers.declaring_sources):
        wanted = layers.yaml_path(home)
        if node.path != wanted if wanted else layers.at(node.path) != home:
            message, fix = f"The {node.label} is declared outside {home}.", f"Move it to {wanted or home}."
            yield Finding("layer_yaml", "error", message, fix, **project.locate(node))
    name = layers.at(node.path) if node.kind == "model" else None
    if name is None:
        return
    layer, where = layers.rules[name], project.locate(node)
    if not layer.sql:
        fix = f"Move it to {layers.rules[layers.reading_sources].folder}/, which reads raw tables through source()."
        yield Finding(
            "layer_holds_no_sql", "error", f"The {node.label} is in {name}, which holds no SQL.", fix, **where
        )
        return
    yield from _reads(project, layers, name, node)
    if (wanted := layers.yaml_path(name)) and node.yaml_path not in (node.path, wanted):
        message = f"The {node.label} is described in {node.yaml_path}, but {name} has one shared file."
        yield Finding("layer_yaml", "error", message, f"Move it to {wanted}.", **project.locate(node, in_yaml=True))
    if layers.inherit_materialization and "materialized" in node.inline_config:
        message = f"The {node.label} sets its own materialization, where models inherit their layer's."
        fix = "Remove it; for an exception that is meant, name the model in dbt_project.yml."
        yield Finding("layer_materialization", "error", message, fix, **project.locate(node, "materialized"))
    columns = project.bind(node).columns if layer.timestamp and bound else None
    if columns and not Timestamps.carried(columns):
        message = f"The {node.label} is in {name}, and carries no timestamp."
        if found := Timestamps.upstream(project, node):
            fix = f"Select `{found[1]}`, which `{found[0].name}` has; under a `group by`, as max({found[1]})."
            yield Finding("layer_timestamp", "error", message, fix, **where)
        elif Timestamps.NONE_AVAILABLE not in node.code:
            fix = f"Nothing upstream has one, so say so in the model: {Timestamps.NONE_AVAILABLE}"
            yield Finding("layer_timestamp", "error", message, fix, **where)


def _reads(project: Project, layers: Layers, name: str, node: Node) -> Iterator[Finding]:
    layer = layers.rules[name]
    for parent in project.parents(node):
        other = layers.at(parent.path) if parent.kind == "model" and parent.package == project.name else None
        if parent.kind == "source" and not layer.source:
            message = f"The {node.label} reads the {parent.label}, but {name} may not call source()."
            fix = f"Read it through a model in {layers.reading_sources}."
            yield Finding("layer_source", "error", message, fix, **project.locate(node, parent.bare_name))
        elif other and layer.ref is not None and other not in layer.ref:
            message = f"The {node.label} reads `{parent.name}`, but {name} may not read {other}."
            fix = f"{name} may read {' and '.join(layer.ref) or 'no models'}. Move one of the two."
            yield Finding("layer_ref", "error", message, fix, **project.locate(node, parent.bare_name))
    for table in [] if node.is_python else tables_named(node.code, project.database.warehouse.dialect):
        # A bare name may be a CTE that a macro wrote.
        by_macro = len(table.parts) == 1 and re.search(r"\{\{(?!-?\s*(ref|source|config|var|this)\b)", node.code)
        if not by_macro and not set(table.parts[:-1]) & set(_CATALOGS):
            message = f"The {node.label} names the table `{table}` directly, so dbt does not know that it reads it."
            fix = "Declare it as a source and call source(), or call ref() if it is a model."
            yield Finding("layer_direct_table", "error", message, fix, **project.locate(node, table.parts[-1]))
