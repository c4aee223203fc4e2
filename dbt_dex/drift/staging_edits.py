"""Edits staging models to follow a source's renamed, dropped or added columns."""

from collections.abc import Iterator, Mapping, Sequence

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.tracing import AS_IT_IS, Traced, Tracer, Variant, column_names
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.removal import remove_entry, remove_from_sql
from dbt_dex.refactor.sql_edits import appending, identifier, renaming_in_star
from dbt_dex.sql.queries import line_at
from dbt_dex.sql.splices import Splice
from dbt_dex.sql.templates import Template
from dbt_dex.sql.traces import Field, InputTable, Result


class ByHand(Exception):
    """The edit cannot be made automatically. The message says why."""


class EditedTracer(Tracer):
    """Traces models as earlier proposals left them, over sources with the columns that those texts expect."""

    def __init__(self, project: Project, texts: Mapping[str, str], columns: Mapping[str, Sequence[str]]) -> None:
        super().__init__(project, lambda node: InputTable(node.id, columns.get(node.id) or column_names(project, node)))
        self._edited = {path: Template(text) for path, text in texts.items() if path.endswith(".sql")}

    def template(self, node: Node) -> Template:
        return self._edited.get(self.project.path_of(node)) or super().template(node)

    def sql(self, node: Node, variant: Variant = AS_IT_IS, template: Template | None = None) -> str:
        return super().sql(node, variant, template or self._edited.get(self.project.path_of(node)))


def readers(project: Project, source: Node) -> list[Node]:
    return [child for child in project.children(source) if child.kind in ("model", "snapshot")]


def alias_renamed(draft: Draft, source: Node, old: str, new: str) -> None:
    """`new as old`, so that every model keeps its columns."""
    tracer = draft.tracer
    was, now = identifier(tracer, old), identifier(tracer, new)
    for run in _runs(draft, source):
        path, renamed = tracer.project.path_of(run.node), set[Field]()
        for each in run.trace.fields:
            if each.column == (source.id, old) or (each.named_by in renamed and not each.span):
                renamed.add(each)
        if any(left in renamed or right in renamed for using in run.trace.usings for _, left, right, _ in using.keys):
            raise ByHand(f"{path} joins with `using ({old})`")
        for use in (use for use in run.trace.uses if use.field in renamed):
            span, (offset, via) = run.alignment.literal(use.span), run.alignment.place(use.span, old)
            bare = any(each.span == use.span for each in run.trace.fields)
            if span:
                draft.edit(path, Splice(*span, f"{now} as {was}" if bare else now), use.clause)
            elif via == "macro_argument" and not bare:
                draft.edit(path, Splice(offset, offset + len(old), new), use.clause)
            else:
                raise ByHand(f"Jinja writes `{old}` at {path}:{line_at(draft.read(path), offset)}")
        for output in renamed.intersection(run.trace.outputs):
            if not (change := renaming_in_star(tracer, run, output, f"{now} as {was}")):
                raise ByHand(f"{path} passes `{old}` on through a `*` that cannot be rewritten")
            draft.edit(path, change, "star")
    mentions = [(p, m) for p, m in draft.mentions(old) if m.kind == "column" and m.name.lower() == old.lower()]
    draft.replace([(path, mention) for path, mention in mentions if mention.owner == source.name], lambda _: new)


def remove_dropped(draft: Draft, source: Node, column: str) -> set[str]:
    """Take out the select items that only copy it. Returns the names that they had."""
    gone = [(source, column)]
    for run in _runs(draft, source):
        path = draft.project.path_of(run.node)
        made = [out for out in run.trace.outputs if any(origin[:2] == (source.id, column) for origin in out.origins)]
        for use in run.trace.uses:
            computed = any(origin.how != "copied" for out in made for origin in out.origins)
            if use.field.table_column == (source.id, column) and (use.clause != "select" or computed or not made):
                line = line_at(draft.read(path), run.alignment.place(use.span, column)[0])
                raise ByHand(f"hand-written logic reads it at {path}:{line}")
        for output in made:
            gone.append((run.node, output.name))
            if any(step.span for step in output.naming()):
                remove_from_sql(draft, run.node, output.name)
    for node, name in gone:
        for path, mention in draft.mentions(name):
            is_entry = mention.form == "yaml_column" and mention.name.lower() == name.lower()
            if is_entry and mention.owner in node.owner_names:
                remove_entry(draft, path, mention)
    return {name.lower() for _, name in gone}


def staging_models(project: Project, source: Node) -> list[Node]:
    """The models that read nothing else, and keep no rows from run to run."""
    alone = (node for node in readers(project, source) if node.parents == [source.id] and node.kind == "model")
    return [node for node in alone if node.materialized != "incremental" and node.package == project.name]


def pass_on(draft: Draft, node: Node, column: str) -> bool:
    """Add a column to the innermost select list that lacks it. False when the model has it already."""
    run = draft.tracer.traced(node)

    def has(select: Result) -> bool:
        return any(each.name.lower() == column.lower() for each in select.fields)

    select = run.trace.result
    if has(select):
        return False
    while len(select.sources) == 1 and not select.merges_rows and not has(select.sources[0][1]):
        select = select.sources[0][1]
    plain = len(select.sources) == 1 and not select.merges_rows
    changes = appending(draft.tracer, run, select, identifier(draft.tracer, column)) if plain else []
    if not changes:
        raise ByHand(f"`{node.name}` does more than select from the source")
    for change in changes:
        draft.edit(draft.project.path_of(node), change, "select")
    return True


def _runs(draft: Draft, source: Node) -> Iterator[Traced]:
    tracer = draft.tracer
    return (tracer.traced(node, way) for node in readers(draft.project, source) for way in tracer.variants(node))
