"""Collects a project's semantic layers from the plugins that read them."""

from dbt_dex.engine.project import Project
from dbt_dex.semantic.model import Layer


def layers_of(project: Project) -> list[Layer]:
    answers = project.session.plugins.hook.dex_semantic_layer(project=project)
    return sorted(answers, key=lambda layer: layer.vendor)
