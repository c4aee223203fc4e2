"""Compiles a node, or other SQL in its place, without building or touching any relation."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from dbt_dex.base.nodes import Node
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.project import Project
from dbt_dex.sql.queries import replace_relations
from dbt_dex.sql.tables import tables_named


def render(project: Project, node: Node, code: str | None = None, *, incremental: bool = False) -> str | None:
    """A node's SQL, or that of other code in its place; `None` when it does not compile."""
    binder = project.binder
    if code is None and not incremental and node.kind != "snapshot" and (sql := project.bind(node).sql):
        return sql
    inputs = binder.stand_ins.inputs(node) | ({project.name_in_sql(node): node} if incremental else {})
    return binder.compiled(node, inputs, code)


def reading(project: Project, sql: str, instead: Mapping[Node, str]) -> str:
    """Compiled SQL that reads other names in place of some nodes."""
    for node, name in instead.items():
        if node.kind == "source" and not node.relation and node.relation_name:  # A file, read in place.
            sql = sql.replace(node.relation_name, name)
    names = {project.name_in_sql(node): name for node, name in instead.items() if project.name_in_sql(node)}
    return replace_relations(sql, names, project.database.warehouse.dialect)[0]


def runnable(project: Project, node: Node, sql: str, instead: Mapping[Node, str] | None = None) -> str:
    """A select that can run now, with the node's unbuilt parents written in."""
    stand_ins = project.binder.stand_ins
    inputs = {name: parent for name, parent in stand_ins.inputs(node).items() if parent not in (instead or {})}
    return stand_ins.select_from(reading(project, sql, instead or {}), inputs, with_rows=True)[0]


def asks_warehouse(project: Project, node: Node, code: str) -> Literal["columns", "rows"] | None:
    """What code in a node's place wants to know about a relation while it compiles."""
    binder, dialect = project.binder, project.database.warehouse.dialect
    asked: list[Literal["columns", "rows"]] = []
    planned_columns, inline = binder.columns, binder.stand_ins.inline

    def noting_columns(parent: Node) -> Any:
        asked.append("columns")
        return planned_columns(parent)

    def noting_query(sql: str, inputs: Any) -> str:
        asked.extend(["rows"] if tables_named(sql, dialect, jinja=False) else [])
        return inline(sql, inputs)

    with swapped(binder, "columns", noting_columns), swapped(binder.stand_ins, "inline", noting_query):
        render(project, node, code)
    looked_up = binder.compiler.asked_warehouse and not binder.compiler.last_query
    return "rows" if "rows" in asked else "columns" if asked or looked_up else None


def named_by_values(project: Project, nodes: Iterable[Node]) -> dict[str, str]:
    """Those whose columns may be named after personal data, each with that column. Most are cleared by their text."""
    asking = [node for node in project.nodes.values() if node.has_columns and project.binder.macro_reads.may_ask(node)]
    suspects = {node.id for node in project.downstream(asking)}
    return {node.id: origin for node in nodes if node.id in suspects and (origin := project.bind(node).named_by)}
