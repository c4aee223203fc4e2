"""Deploy steps that change a stored table in place."""

from dbt_dex.base.deploy import Step
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project


def rename_stored_column(project: Project, node: Node, table: str, old: str, new: str) -> Step:
    quote = project.database.quote
    why = f"Rename `{old}` in the stored table of `{node.name}`, which keeps its values."
    return Step("alter", f"alter table {table} rename column {quote(old)} to {quote(new)}", why, [node.id])
