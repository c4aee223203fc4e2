"""Compiled SQL for those who read it, whether or not the warehouse accepts it."""

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project


def render(project: Project, node: Node, code: str | None = None, *, incremental: bool = False) -> str | None:
    """A node's SQL, or that of other code in its place; `None` when it does not compile."""
    binder = project.binder
    if code is None and not incremental and node.kind != "snapshot" and (sql := project.bind(node).sql):
        return sql
    inputs = binder.stand_ins.inputs(node) | ({project.name_in_sql(node): node} if incremental else {})
    return binder.compiled(node, inputs, code)
