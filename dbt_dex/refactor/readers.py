"""Finds readers that are not in dbt's graph: disabled nodes, Jinja that did not run, and hard-coded names."""

import re
from collections.abc import Sequence

from dbt_dex.base.nodes import Node
from dbt_dex.lineage.entries import is_written_in_sql
from dbt_dex.lineage.mentions import Mention
from dbt_dex.refactor.draft import Draft
from dbt_dex.sql.templates import Template, whole_word
from dbt_dex.sql.traces import Untraceable

TURN_IT_ON = "Run the rename with the --vars or the --target that make it run, or take it out first."


def refuse_readers_that_do_not_run(draft: Draft, holders: Sequence[Node], column: str) -> None:
    """A disabled node, a macro or a `ref` that did not run reads a column where no compile shows it."""
    word, project = whole_word(column), draft.project
    relations = {called(node): node for node in project.nodes.values() if node.has_columns}
    renamed = {called(node) for node in holders}
    at_path: dict[str, list[Node]] = {}
    for node in project.nodes.values():
        at_path.setdefault(draft.project.path_of(node), []).append(node)
    for path in (path for path in draft.paths if path.endswith((".sql", ".py")) and word.search(draft.read(path))):
        text, ran = draft.read(path), {called(p) for node in at_path.get(path, ()) for p in project.parents(node)}
        reads = [found for found in draft.mentions_in(path) if found.form in ("ref", "source")]
        reads = [found for found in reads if found.form == "ref" or "." in found.name]  # Not a source's first name.
        for read in (read for read in reads if read.name in relations and read.name not in ran):
            if read.name in renamed and not (ran & renamed and path in draft.splices):
                starts = [0, *(p.start for p in Template(text).pieces if p.kind in ("macro", "test")), len(text)]
                block = max(at for at in starts if at <= read.start), min(at for at in starts if at > read.start)
                if hit := word.search(text, *block):
                    message = f"This names `{column}`, in code that reads `{read.name}` but does not run now."
                    draft.refuse("branch_not_run", message, TURN_IT_ON, path, hit.start())
            elif (
                read.name not in renamed
                and _replaces(draft, path, read, renamed & ran)
                and draft.column_of(relations[read.name], column)
            ):
                message = f"With other settings this reads `{read.name}` instead, which keeps the name `{column}`."
                fix = "Rename the column in a model that feeds both, or remove the alternative."
                draft.refuse("branch_not_run", message, fix, path, read.start)


def _replaces(draft: Draft, path: str, read: Mention, renamed: set[str]) -> bool:
    """Whether a `ref` that did not run is the alternative to one of a renamed node, in a file that was edited."""
    template = Template(draft.read(path))
    own = template.piece_at(read.start)
    others = (template.piece_at(found.start) for found in draft.mentions_in(path) if found.name in renamed)
    opposite = {(condition, not holds) for condition, holds in own.branches} if own else set()
    return path in draft.splices and any(o and (o is own or opposite.intersection(o.branches)) for o in others)


def called(node: Node) -> str:
    """A node's name in `ref` or `source`."""
    return node.name if node.kind == "source" else node.bare_name


def refuse_hard_coded_readers(draft: Draft, nodes: Sequence[Node], column: str | None = None) -> None:
    """Refuse for each node that names one of these relations outright, and so would not follow a change to it."""
    stored = {node.id: node for node in nodes if node.relation and node.kind != "source"}
    names = "|".join(re.escape(node.place.name) for node in stored.values())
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
                offset = run.alignment.place(table.span, target.place.name)[0]
                message = f"The {reader.label} reads the table of `{target.name}` without ref()."
                path = draft.project.path_of(reader)
                draft.refuse("undeclared_dependency", message, "Read it with ref() first.", path, offset, reader)
