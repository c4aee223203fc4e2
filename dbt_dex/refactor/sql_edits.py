"""Edits to a model's SQL that several refactorings share."""

import re
from collections.abc import Iterator

from sqlglot import Dialect

from dbt_dex.base.nodes import Node
from dbt_dex.lineage.tracing import Traced, Tracer, Variant
from dbt_dex.sql.select_lists import select_list
from dbt_dex.sql.splices import Span, Splice, line_end, line_start
from dbt_dex.sql.templates import Template
from dbt_dex.sql.traces import Field, Result, Star, Untraceable

_NOT_CODE = re.compile(r"'[^'\n]*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_MODIFIERS = re.compile(r"(?i)(\s*exclude\b\s*(\([^()]*\)|\w+))?(?P<rename>\s*rename\s*\()?")


def identifier(tracer: Tracer, name: str) -> str:
    """A column's name as SQL, in quotes only where it needs them."""
    # sqlglot lists `group` and `order` only with their `by`.
    keywords = {words.split()[0] for words in Dialect.get_or_raise(tracer.dialect).tokenizer_class.KEYWORDS}
    return tracer.project.database.identifier(name, lambda word: word.upper() in keywords)


def written_star(run: Traced, star: Star | None) -> Span | None:
    """Where a star with no `exclude` or the like stands in the source, if it is written out there."""
    return run.alignment.literal(star.span) if star and star.plain and run.sql[: star.span[1]].endswith("*") else None


def renaming_in_star(tracer: Tracer, run: Traced, given: Field, renaming: str) -> Splice | None:
    """Put `old as new` in the place of a field that a star gives. Without `rename`, the star is written out."""
    star = given.star
    if not (star and given.named_by):
        return None
    if tracer.warehouse.star_rename:
        return _with_rename(run, star, renaming)
    if not (span := written_star(run, star)) or run.trace.result.other:
        return None
    prefix = len({each.qualifier for each in star.fields}) > 1 or star.qualifier
    listed = (
        (f"{each.qualifier}." if prefix and each.qualifier else "")
        + (renaming if each is given.named_by else identifier(tracer, each.name))
        for each in star.fields
    )
    return Splice(*span, ", ".join(listed))


def _with_rename(run: Traced, star: Star, renaming: str) -> Splice | None:
    """Add `old as new` to a star, after its `exclude` or inside its `rename`."""
    end = _MODIFIERS.match(run.sql, star.span[1])
    written = end and run.sql[: star.span[1]].endswith("*") and run.alignment.literal((star.span[0], end.end()))
    if not end or not written or re.match(r"(?i)\s*(replace|rename|ilike)\b", run.sql[end.end() :]):
        return None
    return Splice(written[1], written[1], f"{renaming}, " if end["rename"] else f" rename ({renaming})")


def source_span(run: Traced, span: Span) -> Span | None:
    """The source of a stretch of compiled SQL, which may start or end with a `{{ }}` tag that lies wholly inside."""
    alignment, ends = run.alignment, []
    for side, edge in enumerate(((span[0], span[0] + 1), (span[1] - 1, span[1]))):
        literal, makers = alignment.literal(edge), alignment.makers(edge)
        outside = run.sql[: span[0]].rstrip() if side == 0 else run.sql[span[1] :].lstrip()
        at = len(outside) - 1 if side == 0 else len(run.sql) - len(outside)
        if not literal and not (len(makers) == 1 and (not outside or alignment.literal((at, at + 1)))):
            return None
        ends.append((literal or (makers[0].start, makers[0].end))[side])
    first, last = (run.template.piece_at(offset) for offset in (ends[0], ends[1] - 1))
    same_block = first and last and first.branches == last.branches and not (first.in_loop or last.in_loop)
    return (ends[0], ends[1]) if same_block else None


def appending(tracer: Tracer, run: Traced, select: Result, item: str) -> list[Splice]:
    """Add an item at the end of a select list, where no `group by 1` can mean it. Empty when Jinja hides the end."""
    if select.anchor is None:
        return []
    listed, text = select_list(run.sql, tracer.dialect, select.anchor), run.template.text
    following = run.alignment.literal(listed.following) if listed.following else None
    home = run.template.piece_at(following[0]) if following else None
    if not listed.items or not following or not home or home.in_loop:
        return []
    last = listed.items[-1]
    span = source_span(run, (last.span[0], (last.comma or last.span)[1]))
    if not span or "{%" in text[span[1] : following[0]]:
        # The last item is in a loop or a branch, so the new one goes after that.
        indent = text[line_start(text, following[0]) : following[0]]
        ending = f"\n{indent}" if not indent.strip() else " "
        indent, separator = "" if ending == " " else "    ", "" if last.comma else ", "
        return [Splice(following[0], following[0], f"{indent}{separator}{item}{ending}")]
    lead, end = text[line_start(text, span[0]) : span[0]], line_end(text, span[1])
    if lead.strip() not in ("", ",") or not re.fullmatch(r"\s*(--.*)?", text[span[1] : end]):
        return [Splice(span[1], span[1], f" {item}" if last.comma else f", {item}")]
    comma = [Splice(span[1], span[1], ",")] if not last.comma and not lead.strip() else []
    return [*comma, Splice(end, end, f"\n{lead}{item}{',' if last.comma else ''}")]


def wrapping(template: Template, columns: str, alias: str) -> list[Splice]:
    """Make a whole model the subquery of a new select. Its leading `config` and `set` tags stay on top."""
    heads = (
        piece.start
        for piece in template.pieces
        if not (piece.silent or piece.kind in ("set", "endset") or (piece.words and piece.words[0].text == "config"))
    )
    start, end = next(heads, template.span[0]), template.span[1]
    end = start + len(template.text[start:end].rstrip())
    return [Splice(start, start, f"select {columns}\nfrom (\n\n"), Splice(end, end, f"\n\n) as {alias}")]


def all_runs(tracer: Tracer, node: Node, wanted: re.Pattern[str], *, every: bool = False) -> Iterator[Traced | int]:
    """A node as dbt compiles it, then each branch that holds a pattern but did not run, made to run.

    Where such a branch cannot be made to run, it gives the pattern's offset. With `every` it tries the other branches
    too, since they may change what a name means. Raises `Untraceable` for the node itself.
    """
    runs = [tracer.traced(node, variant) for variant in tracer.variants(node)]
    yield from runs
    template = tracer.template(node)
    tried = {piece.branches for run in runs for piece in run.alignment.ran}
    for piece in (piece for piece in template.pieces if piece.branches):
        text = template.text[piece.start : piece.end]
        hit = wanted.search(re.sub(_NOT_CODE, _blank, text) if piece.kind == "text" else text)
        ran = any(branches[: len(piece.branches)] == piece.branches for branches in tried)
        if ran or not (hit or (every and piece.kind in ("text", "output") and not piece.in_loop)):
            continue
        incremental = node.materialized == "incremental" and "is_incremental" in str(piece.branches)
        try:
            run = tracer.traced(node, Variant(incremental, piece.branches))
        except Untraceable:
            run = None
        if run and (piece.kind != "text" or piece.silent or piece in run.alignment.ran):
            tried |= {piece.branches, *(other.branches for other in run.alignment.ran)}
            yield run
        elif hit:
            yield piece.start + hit.start()


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])
