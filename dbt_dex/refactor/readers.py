"""Readers that dbt's graph does not know about."""

import re
from collections.abc import Sequence

from dbt_dex.lineage.entries import is_written_in_sql
from dbt_dex.nodes import Node
from dbt_dex.refactor.draft import Draft
from dbt_dex.sql.traces import Untraceable


def refuse_hard_coded_readers(draft: Draft, nodes: Sequence[Node], column: str | None = None) -> None:
    """Refuse for each node that names one of these relations outright, and so would not follow a change to it."""
    stored = {node.id: node for node in nodes if node.relation and node.kind != "source"}
    names = "|".join(re.escape(node.dbt.alias) for node in stored.values())
    qualified = re.compile(rf"""\.["`]?(?:{names})\b""", re.IGNORECASE)
    for reader in draft.project.nodes.values() if stored else ():
        if not is_written_in_sql(reader) or not qualified.search(reader.code):
            continue
        try:
            run = draft.tracer.traced(reader)
        except Untraceable:
            continue
        used = [use.field for use in run.trace.uses] + run.trace.outputs
        read = {(found[0], found[1].lower()) for each in used if (found := each.table_column)}
        for table in run.trace.tables:
            undeclared = table.table in stored and table.table not in (reader.id, *reader.parents)
            if undeclared and (column is None or (table.table, column.lower()) in read):
                target = stored[table.table]
                offset = run.alignment.place(table.span, target.dbt.alias)[0]
                message = f"The {reader.label} reads the table of `{target.name}` without ref()."
                path = draft.tracer.path(reader)
                draft.refuse("undeclared_dependency", message, "Read it with ref() first.", path, offset, reader)
