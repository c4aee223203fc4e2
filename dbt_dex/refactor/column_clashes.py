"""Finds where a column's new name is in use already, in SQL that the warehouse may not get to see."""

from collections.abc import Sequence
from dataclasses import replace

from dbt_dex.base.nodes import Node
from dbt_dex.lineage.tracing import Traced
from dbt_dex.refactor.column_jinja import candidates, note_gates, probe_string
from dbt_dex.refactor.column_macros import MacroRename
from dbt_dex.refactor.column_sql import IsRenamed, RunRename
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.sql_edits import identifier
from dbt_dex.sql.splices import Span
from dbt_dex.sql.templates import whole_word
from dbt_dex.sql.traces import Untraceable

_FIX = "Choose another name, or qualify this one with its table first."


def refuse_clashes(draft: Draft, run: Traced, old: str, new: str, is_renamed: IsRenamed) -> None:
    node, path = run.node, draft.project.path_of(run.node)
    # The warehouse binds what runs now, and has the last word on it.
    refuse = draft.refuse if run.variant.branches else draft.suspect
    for use in run.trace.uses:
        is_bare_read = not use.qualified and (use.field.table_column or (run.variant.branches and use.field.qualifier))
        if is_bare_read and use.field.name.lower() == new.lower() and _sees(draft, run, use.span, old, is_renamed):
            message = f"The {node.label} reads another `{new}` here, which would become ambiguous."
            refuse("name_taken", message, _FIX, path, run.alignment.place(use.span, new)[0], node)
    names = {output.name.lower() for output in run.trace.outputs}
    if run.variant.branches and is_renamed((node.id, old)) and names >= {old.lower(), new.lower()}:
        refuse_taken(draft, node, new, " in a branch that does not run now")


def note_gated(draft: Draft, runs: Sequence[Traced], new: str, macros: MacroRename) -> None:
    """Jinja may write the new name with other settings only. `macros` looks for that name."""
    for run in runs:
        macros.follow(run, set())
        for _, span in candidates(run.template, new):
            ran = probe_string(draft, run, span) != []
            note_gates(draft, run.node, (draft.project.path_of(run.node), span[0]), new, ran=ran)


def refuse_taken(draft: Draft, node: Node, new: str, where: str = "") -> None:
    path = draft.project.path_of(node)
    hit = whole_word(new).search(draft.read(path))
    message = f"The {node.label} has a column `{new}` already{where}."
    draft.refuse("name_taken", message, "Choose another name.", path, hit.start() if hit else 0, node)


def _sees(draft: Draft, run: Traced, span: Span, old: str, is_renamed: IsRenamed) -> bool:
    """Whether the old name, written in this place, would be the renamed column."""
    sql = run.sql[: span[0]] + identifier(draft.tracer, old) + run.sql[span[1] :]
    try:
        trial = replace(run, sql=sql, trace=draft.tracer.trace(sql, run.node))
    except Untraceable:
        return True
    renamed = RunRename(draft.tracer, trial, old, old).following(is_renamed).renamed
    return any(use.span[0] == span[0] and use.field in renamed for use in trial.trace.uses)
