"""Drafts a declaration for each model that a plan edits, and checks what is declared against the planned rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dbt_dex.base.findings import Finding
from dbt_dex.plugin_host.manager import hookimpl

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project
    from dbt_dex.plans.change import Change


@hookimpl(trylast=True)
def dex_diff(project: Project, change: Change | None, data: dict[str, Any]) -> list[Finding]:
    if not change or not change.before or change.refused:
        return []
    edited = [node for node in change.changed if node.id in change.edited]
    from dbt_dex.declarations.drafts import draft_declarations

    return draft_declarations(project, edited, project.downstream(change.changed), data)
