"""Reads dbt's own semantic models and metrics, for `explore semantic list` and for drift."""

from __future__ import annotations

from typing import TYPE_CHECKING

import dbt_dex
from dbt_dex import hookimpl

if TYPE_CHECKING:
    from dbt_dex import Layer, Project


@hookimpl
def dex_semantic_layer(project: Project) -> Layer | None:
    return dbt_dex.dbt_layer(project)
