"""Finds the nodes whose own code is the same, and that still read their parents in another way after a change."""

from collections.abc import Iterator, Sequence

from sqlglot import exp
from sqlglot.errors import SqlglotError

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.impact import differences
from dbt_dex.lineage.tracing import Tracer
from dbt_dex.sql.cosmetic_changes import renamed_words
from dbt_dex.sql.parsing import parse_one
from dbt_dex.sql.traces import Untraceable


def reading_otherwise(
    before: Project, after: Project, changed: Sequence[Node], *, by_rows: bool = True
) -> Iterator[Node]:
    """A node may compile to other SQL, by its parents' names, columns or rows. Or a name in it may mean another
    column: a gained one can join a star, a pattern or a natural join, or capture an alias or an outer name.

    Without `by_rows`, a node that queries rows while it compiles is left to a caller who knows if those move.
    """
    edited, reshaped, tracers = {node.id for node in changed}, set[str](), (Tracer(before), Tracer(after))
    for node in after.downstream(changed):
        if not (node.has_columns and (was := before.nodes.get(node.id))):
            continue
        parents = {parent.id for parent in after.inputs(node)}
        if node.id not in edited and node.kind != "source":
            if not (parents & (reshaped | edited) or (by_rows and after.macro_calls.may_query(node.code))):
                continue
            if _compiles_otherwise(before, after, was, node, bool(parents & reshaped)) or (
                parents & reshaped and _resolves_otherwise(tracers, was, node, parents & reshaped)
            ):
                yield node
            elif not parents & reshaped:
                continue
        old, new = ([each.name.lower() for each in side or ()] for side in (before.columns(was), after.columns(node)))
        reshaped |= {node.id} if old != new else set()


def _compiles_otherwise(before: Project, after: Project, was: Node, node: Node, below_reshaped: bool) -> bool:
    earlier = ((before.nodes.get(parent.id), parent) for parent in after.parents(node))
    renamed = any(not old or old.relation_name != new.relation_name for old, new in earlier)
    if not (renamed or below_reshaped or after.macro_calls.may_query(node.code) or "adapter" in _jinja(after, node)):
        return False
    return node.is_python or before.bind(was).sql != after.bind(node).sql


def _jinja(project: Project, node: Node) -> str:
    return project.macro_calls.with_own_macros(node.code)


def _resolves_otherwise(tracers: tuple[Tracer, Tracer], was: Node, node: Node, reshaped: set[str]) -> bool:
    """When the trace has any gap, the answer is yes."""
    try:
        columns, rows = differences(tracers, was, node)
        traces = [tracers[1].traced(node, variant).trace for variant in tracers[1].variants(node)]
        unseen = reshaped - {use.table for trace in traces for use in trace.tables}
        return bool(columns or rows or unseen) or has_gaps(tracers[1], node)
    except Untraceable:
        return True


def has_gaps(tracer: Tracer, node: Node) -> bool:
    traces = [tracer.traced(node, variant).trace for variant in tracer.variants(node)]
    unknown = any(output.unknown for output in tracer.outputs(tracer.traced(node)).values())
    return unknown or any(trace.result.other or trace.unresolved or trace.headings for trace in traces)


def only_names_differ(before: Project, after: Project, node: Node) -> bool:
    """Whether two versions of a model's SQL differ only in what they call their own tables and CTEs."""
    was, dialect = before.nodes[node.id], after.database.warehouse.dialect
    if before.columns(was) != after.columns(node):
        return False
    old, new = before.bind(was).sql or "", after.bind(node).sql or ""
    if (words := renamed_words(old, new, dialect)) is None:
        return False
    names = [_own_names(sql, dialect) for sql in (old, new)] if words else []
    if any(word not in own for pair in words if pair[0] != pair[1] for word, own in zip(pair, names, strict=True)):
        return False
    return not _resolves_otherwise((Tracer(before), Tracer(after)), was, node, set())


def _own_names(sql: str, dialect: str | None) -> set[str]:
    try:
        tree = parse_one(sql, dialect)
    except (SqlglotError, RecursionError):
        return set()
    return {each.name.lower() for each in tree.find_all(exp.TableAlias, exp.Table)}
