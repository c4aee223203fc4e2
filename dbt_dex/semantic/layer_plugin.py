"""Reads dbt's own semantic models and metrics, for `explore semantic list` and for drift."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dbt_dex.plugin_host.manager import hookimpl

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project
    from dbt_dex.semantic.model import Layer


@hookimpl
def dex_semantic_layer(project: Project) -> Layer | None:
    from dbt_dex.semantic.dbt_layer import dbt_layer

    return dbt_layer(project)
