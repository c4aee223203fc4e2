"""Drafts a declaration for each model that a plan edits, and holds what is declared against the planned rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import dbt_dex
from dbt_dex import Finding, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Project


@hookimpl(trylast=True)
def dex_diff(project: Project, change: Change | None, data: dict[str, Any]) -> list[Finding]:
    if not change or not change.before or change.refused:
        return []
    edited = [node for node in change.changed if node.id in change.edited]
    return dbt_dex.draft_declarations(project, edited, project.downstream(change.changed), data)
