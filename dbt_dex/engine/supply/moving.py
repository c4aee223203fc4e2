"""Gives a parsed node another relation, for dbt and for us."""

import copy
from typing import Any

from dbt_dex.base.nodes import Node, Place
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.patches.lazy_graph import lazily


def name_at(project: ProjectGraph, node: Node, place: Place) -> str:
    """What SQL would call the node, if it were there."""
    return _placed(project, node, copy.copy(node.dbt), place)


def move(project: ProjectGraph, node: Node, place: Place) -> None:
    """From here on every `ref`, `source` and `this` for the node gives this place."""
    resource = node.dbt
    name = _placed(project, node, resource, place)
    if getattr(resource, "relation_name", None):
        resource.relation_name = name
    lazily(type(project.manifest).build_flat_graph)(project.manifest)
    for child in project.children(node):
        if child.kind == "semantic_model" and (known := child.dbt.node_relation):
            known.database, known.schema_name, known.alias = place.database, place.schema, place.name
            known.relation_name = resource.relation_name
    vars(node).pop("relation", None)
    project.forget_relations()


def _placed(project: ProjectGraph, node: Node, resource: Any, place: Place) -> str:
    resource.database, resource.schema = place.database, place.schema
    setattr(resource, "identifier" if node.kind == "source" else "alias", place.name)
    return str(project.database.adapter.Relation.create_from(project.dbt_config, resource))
