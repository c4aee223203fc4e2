"""Finds the Jinja strings that become a column in the compiled SQL, by changing each and compiling again."""

import re
from collections.abc import Iterator, Sequence

from dbt_dex.base.nodes import Node
from dbt_dex.lineage.mentions import calls
from dbt_dex.lineage.tracing import Traced
from dbt_dex.refactor.draft import Draft, Place
from dbt_dex.refactor.jinja_flow import Flow
from dbt_dex.refactor.readers import called
from dbt_dex.sql.splices import Span, Splice
from dbt_dex.sql.templates import Piece, Template, whole_word
from dbt_dex.sql.traces import Untraceable

PROBE = "dex_probe"
_WORDS = re.compile(r"\w+|\S")


def rename_in_jinja(
    draft: Draft, run: Traced, generated: set[Span], old: str, new: str, holders: Sequence[Node]
) -> set[Span]:
    """`generated` are the places in the compiled SQL that must change; `holders` are the inputs with the column.

    Returns those places that no string of the model makes.
    """
    path, template, left = draft.project.path_of(run.node), run.template, set(generated)
    text, readers = template.text, set(map(called, holders))
    for piece, (start, end) in candidates(template, old):
        changed = probe_string(draft, run, (start, end))
        hit = spans_at(generated, changed)
        note_gates(draft, run.node, (path, start), old, ran=changed != [])
        if changed is None and (read := _read_while_compiling(draft, run, old)):
            if read.intersection(node.id for node in holders):
                draft.edit(path, Splice(start, end, new), "macro_argument")
        elif changed is None:
            # It steers a macro that lists columns, as `except` does. The proof will show whether that guess holds.
            named = {found.name for found in calls(text, piece.start, piece.end) if found.kind in ("ref", "source")}
            if named & readers or (readers and not named):
                draft.edit(path, Splice(start, end, new), "macro_argument")
        elif hit and len(hit) < len(changed):
            refuse_double_use(draft, old, path, start, run.node)
        elif hit:
            draft.edit(path, Splice(start, end, new), "macro_argument")
        left -= hit
    return left


def note_gates(draft: Draft, node: Node, place: Place, name: str, *, ran: bool, macro: str = "") -> None:
    """Jinja that spells a name must be seen to run, if a setting may be all that keeps it from the node's SQL."""
    gates = Flow(draft, node).gates(place)
    if ran:
        draft.ran.update([place, *gates])
    elif gates:
        subject = f"The macro `{macro}` names `{name}`" if macro else f"`{name}` is named"
        draft.note_not_run(gates[0], f"{subject} in a branch that does not run now.", gates[0][1], node)


def probe_string(draft: Draft, run: Traced, span: Span) -> list[int] | None:
    """As `probe`, for a name in the node's own Jinja."""
    text, (first, last) = run.template.text, run.template.span
    return probe(draft, run, Template(text[first : span[0]] + PROBE + text[span[1] : last]), text[slice(*span)])


def _read_while_compiling(draft: Draft, run: Traced, old: str) -> set[str]:
    """After a probe that ended up in a query of Jinja's: the tables whose column the string names there."""
    before, found, after = draft.project.binder.compiler.last_query.partition(PROBE)
    try:
        uses = draft.tracer.trace(before + old + after.replace(PROBE, old), run.node).uses if found else []
    except Untraceable:
        return set()
    return {
        column[0] for use in uses if use.span[0] <= len(before) < use.span[1] and (column := use.field.table_column)
    }


def refuse_double_use(draft: Draft, old: str, path: str, offset: int, node: Node) -> None:
    message = f"This string is the column `{old}`, and also becomes other SQL that must not change."
    fix = "Pass the column and the other text separately, or write this case out."
    draft.refuse("not_editable", message, fix, path, offset, node)


def candidates(template: Template, old: str) -> Iterator[tuple[Piece, Span]]:
    word = whole_word(old)
    for piece in template.pieces:
        if piece.words and piece.words[0].text == "config":
            continue
        others = {found.start for found in calls(template.text, piece.start, piece.end)} if piece.words else set()
        strings = [(each.start, each.end) for each in piece.words if each.kind == "string"]
        for span in [(piece.start, piece.end)] if piece.kind == "text" and piece.silent else strings:
            yield from ((piece, hit.span()) for hit in word.finditer(template.text, *span) if hit.start() not in others)


def probe(draft: Draft, run: Traced, probing: Template, old: str) -> list[int] | None:
    """The offsets of the compiled words that `PROBE` ends up in; `None` when it changes more than words."""
    try:
        now = _WORDS.findall(draft.tracer.sql(run.node, run.variant, probing))
    except Untraceable:
        return None
    was = list(_WORDS.finditer(run.sql))
    if len(was) != len(now) or not old.isidentifier():
        return None
    changed = [(before, after) for before, after in zip(was, now, strict=True) if before[0] != after]
    only_words = all(after.lower().replace(PROBE, old.lower()) == before[0].lower() for before, after in changed)
    return [before.start() for before, _ in changed] if only_words else None


def spans_at(spans: set[Span], offsets: list[int] | None) -> set[Span]:
    return {span for span in spans for at in offsets or () if span[0] <= at < span[1]}
