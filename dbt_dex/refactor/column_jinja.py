"""Finds the Jinja strings that become a column in the compiled SQL, by changing each and compiling again."""

import re
from collections.abc import Iterator

from dbt_dex.lineage.mentions import calls
from dbt_dex.lineage.tracing import Traced
from dbt_dex.refactor.draft import Draft
from dbt_dex.sql.splices import Span, Splice
from dbt_dex.sql.templates import Piece, Template, whole_word
from dbt_dex.sql.traces import Untraceable

_PROBE = "dex_probe"
_WORDS = re.compile(r"\w+|\S")


def rename_in_jinja(draft: Draft, run: Traced, generated: set[Span], old: str, new: str, readers: set[str]) -> None:
    """`generated` are the places in the compiled SQL that must change; `readers` name the nodes with the column."""
    path, template, left = draft.project.path_of(run.node), run.template, set(generated)
    for piece, (start, end) in _candidates(template, old):
        changed = _probe(draft, run, (start, end))
        hit = {span for span in generated for at in changed or () if span[0] <= at < span[1]}
        if changed is None:
            # It steers a macro that lists columns, as `except` does. The proof will show whether that guess holds.
            named = {
                found.name for found in calls(template.text, piece.start, piece.end) if found.kind in ("ref", "source")
            }
            if named & readers or (readers and not named):
                draft.edit(path, Splice(start, end, new), "macro_argument")
        elif hit and len(hit) < len(changed):
            message = f"This string is the column `{old}`, and also becomes other SQL that must not change."
            fix = "Pass the column and the other text separately, or write this case out."
            draft.refuse("not_editable", message, fix, path, start, run.node)
        elif hit:
            draft.edit(path, Splice(start, end, new), "macro_argument")
        left -= hit
    if left:
        _rename_in_macros(draft, run, left, old, new)


def _candidates(template: Template, old: str) -> Iterator[tuple[Piece, Span]]:
    word = whole_word(old)
    for piece in template.pieces:
        if piece.words and piece.words[0].text == "config":
            continue
        others = {found.start for found in calls(template.text, piece.start, piece.end)} if piece.words else set()
        strings = [(each.start, each.end) for each in piece.words if each.kind == "string"]
        for span in [(piece.start, piece.end)] if piece.kind == "text" and piece.silent else strings:
            yield from ((piece, hit.span()) for hit in word.finditer(template.text, *span) if hit.start() not in others)


def _probe(draft: Draft, run: Traced, span: Span) -> list[int] | None:
    """The offsets of the compiled words that a string ends up in; `None` when it changes more than words."""
    text, (first, last) = run.template.text, run.template.span
    probing = Template(text[first : span[0]] + _PROBE + text[span[1] : last])
    try:
        now = _WORDS.findall(draft.tracer.sql(run.node, run.variant, probing))
    except Untraceable:
        return None
    old, was = text[span[0] : span[1]], list(_WORDS.finditer(run.sql))
    if len(was) != len(now) or not old.isidentifier():
        return None
    changed = [(before, after) for before, after in zip(was, now, strict=True) if before[0] != after]
    only_words = all(after.lower().replace(_PROBE, old.lower()) == before[0].lower() for before, after in changed)
    return [before.start() for before, _ in changed] if only_words else None


def _rename_in_macros(draft: Draft, run: Traced, spans: set[Span], old: str, new: str) -> None:
    """A macro that lists its parent's columns needs no edit. One that spells the name out does."""
    project, path = draft.project, draft.project.path_of(run.node)
    own = {macro.name: macro for macro in project.macros.values() if macro.package == project.name}
    makers = [piece for span in spans for piece in run.alignment.makers(span)]
    reached = list({each.text: None for piece in makers for each in piece.words if each.text in own})
    for name in reached:
        words = set(re.findall(r"\w+", own[name].code))
        reached += [other for other in own if other not in reached and {other, other.partition("__")[2]} & words]
    for macro in (own[name] for name in reached):
        file = macro.path
        start = draft.read(file).find(macro.code)
        template = Template(draft.read(file), (max(start, 0), start + len(macro.code)))
        hits = [(piece, span) for piece, span in _candidates(template, old) if _is_code(template, piece, span)]
        callers = {
            other
            for other, found in (draft.mentions(macro.name) if hits else ())
            if found.form == "macro_call" and found.name == macro.name
        }
        for piece, span in hits:
            if piece.branches or callers - {path, file} or "__" in macro.name:
                message = f"The macro `{macro.name}` spells out `{old}` for the {run.node.label}, and may for others."
                draft.refuse("not_editable", message, "Pass the column to it as an argument.", file, span[0], run.node)
            else:
                draft.edit(file, Splice(*span, new), "macro")


def _is_code(template: Template, piece: Piece, span: Span) -> bool:
    """Whether a name in a macro may be a column: it is no key of a mapping, and in no SQL comment or string."""
    if piece.kind != "text":
        return not re.match(r"""['"]\s*:""", template.text[span[1] :])
    line = template.text[max(template.text.rfind("\n", 0, span[0]) + 1, piece.start) : span[0]]
    return "--" not in line and line.count("'") % 2 == 0
