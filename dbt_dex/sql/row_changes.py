"""Splits the difference between two versions of a select into separate edits that can each change its rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher

from dbt_dex.sql.blocks import FILTERS, Block, Input, Join, Outline, Query
from dbt_dex.sql.splices import Span, Splice, splice
from dbt_dex.sql.tokens import Unreadable, tokenize


@dataclass(frozen=True)
class RowChange:
    kind: str
    """predicate, join, source or grain."""
    where: str
    before: str | None
    after: str | None
    offset: int
    """In the new SQL."""
    alone: str
    """The old SQL with only this change."""
    without: str
    """The new SQL with all but this change."""
    filter: tuple[Block, Span] | None = None
    """For a new or changed predicate, its place in the new SQL."""


@dataclass(frozen=True)
class _Part:
    """One side of a difference."""

    text: str | None
    own: Sequence[Splice]
    """The splices that make this side like the other."""


def row_changes(old: Outline, new: Outline) -> list[RowChange]:
    return sorted(_Comparison(old, new).changes(), key=lambda change: change.offset)


class _Comparison:
    def __init__(self, old: Outline, new: Outline) -> None:
        self.old, self.new = old, new

    def changes(self) -> Iterator[RowChange]:
        for name, now in self.new.queries.items():
            was = self.old.queries.get(name)
            if was and self.old.words(was.span) != self.new.words(now.span):
                yield from self._query(was, now)

    def _query(self, was: Query, now: Query) -> Iterator[RowChange]:
        if was.operators == now.operators and len(was.blocks) == len(now.blocks):
            for pair in zip(was.blocks, now.blocks, strict=True):
                yield from (*self._source(*pair), *self._joins(*pair), *self._filters(*pair), *self._grain(*pair))
            return
        before, after = (
            f"{len(query.operators) + 1} branches ({', '.join(query.operators) or 'no union'})" for query in (was, now)
        )
        kind = "grain" if len(was.operators) == len(now.operators) else "source"
        yield self._swap(kind, now.name, [was.span], [now.span], before, after)

    def _source(self, was: Block, now: Block) -> Iterator[RowChange]:
        if was.source and now.source and self._reads(self.old, was.source) != self._reads(self.new, now.source):
            # The alias stays, so that the rest of the select still finds its columns.
            old, new = was.source, now.source
            forward = Splice(*old.span, f"{self.new.text(new.body)} {old.alias and 'as'} {old.alias}")
            backward = Splice(*new.span, f"{self.old.text(old.body)} {new.alias and 'as'} {new.alias}")
            yield self._change("source", now.name, _Part(old.label, [forward]), _Part(new.label, [backward]))

    def _joins(self, was: Block, now: Block) -> Iterator[RowChange]:
        unmatched = list(was.joins)
        at_old, at_new = (block.source.span[1] if block.source else 0 for block in (was, now))
        anchors = {}
        for join in now.joins:
            same = (other for other in unmatched if other.input.alias.lower() == join.input.alias.lower())
            earlier = next(same, None) or next(
                (other for other in unmatched if other.input.name == join.input.name != ()), None
            )
            after = self._told(self.new, join)
            if earlier is None:
                yield self._swap("join", now.name, [(at_old, at_old)], [join.span], None, after)
                continue
            unmatched.remove(earlier)
            at_old, anchors[earlier.span] = earlier.span[1], join.span[1]
            reads = self._reads(self.old, earlier.input) != self._reads(self.new, join.input)
            if (
                reads
                or earlier.kind != join.kind
                or self.old.words(earlier.condition) != self.new.words(join.condition)
            ):
                spans = [[each.span] if reads else [each.words, each.condition] for each in (earlier, join)]
                yield self._swap("join", now.name, spans[0], spans[1], self._told(self.old, earlier), after)
        for join in was.joins:
            at_new = anchors.get(join.span, at_new)
            if join in unmatched:
                yield self._swap("join", now.name, [join.span], [(at_new, at_new)], self._told(self.old, join), None)

    def _filters(self, was: Block, now: Block) -> Iterator[RowChange]:
        for clause in FILTERS:
            old = {self.old.words(span): span for span in was.filters[clause]}
            new = {self.new.words(span): span for span in now.filters[clause]}
            gone = [words for words in old if words not in new]
            pairs: list[tuple[Span | None, Span | None]] = []
            for words in (words for words in new if words not in old):
                # An edited predicate is about the same thing as before: it starts alike, or is mostly the same.
                alike = (
                    other
                    for other in gone
                    if _subject(other) == _subject(words) or SequenceMatcher(None, other, words).ratio() > 0.75
                )
                match = next(alike, None)
                pairs.append((old[gone.pop(gone.index(match))] if match else None, new[words]))
            for before, after in [*pairs, *((old[words], None) for words in gone)]:
                old_text, new_text = before and self.old.text(before), after and self.new.text(after)
                forward, backward = (
                    _refiltered(self.old, was, clause, before, new_text),
                    _refiltered(self.new, now, clause, after, old_text),
                )
                parts = (
                    _Part(old_text and f"{clause} {old_text}", [forward]),
                    _Part(new_text and f"{clause} {new_text}", [backward]),
                )
                yield self._change("predicate", now.name, *parts, place=(now, after) if after else None)

    def _grain(self, was: Block, now: Block) -> Iterator[RowChange]:
        before, after = _grouping(self.old, was), _grouping(self.new, now)
        if before != after:
            # A grouping and its select list only make sense together.
            spans = [[block.clauses["select"], block.clauses["group"]] for block in (was, now)]
            told = (
                " ".join(filter(None, (outline.text(block.distinct), outline.text(block.clauses["group"])))) or None
                for outline, block in ((self.old, was), (self.new, now))
            )
            yield self._swap("grain", now.name, spans[0], spans[1], *told)
        if self.old.words(was.clauses["limit"]) != self.new.words(now.clauses["limit"]):
            old, new = was.clauses["limit"], now.clauses["limit"]
            yield self._swap(
                "predicate", now.name, [old], [new], self.old.text(old) or None, self.new.text(new) or None
            )

    def _swap(self, kind: str, where: str, old: list[Span], new: list[Span], *told: str | None) -> RowChange:
        forward = [Splice(*ours, f" {self.new.text(theirs)} ") for ours, theirs in zip(old, new, strict=True)]
        backward = [Splice(*ours, f" {self.old.text(theirs)} ") for ours, theirs in zip(new, old, strict=True)]
        return self._change(kind, where, _Part(told[0], forward), _Part(told[1], backward))

    def _change(
        self, kind: str, where: str, old: _Part, new: _Part, place: tuple[Block, Span] | None = None
    ) -> RowChange:
        at_old, at_new = old.own[-1].start, place[1][0] if place else new.own[0 if kind == "join" else -1].start
        alone = splice(self.old.sql, [*old.own, *_borrowed_ctes(self.old, at_old, self.new, at_new)])
        without = splice(self.new.sql, [*new.own, *_borrowed_ctes(self.new, at_new, self.old, at_old)])
        before, after = (part.text and _on_one_line(part.text) for part in (old, new))
        return RowChange(kind, where, before, after, at_new, alone, without, place)

    def _reads(self, outline: Outline, found: Input) -> tuple[str, ...]:
        """A subquery is compared as a query of its own."""
        return (found.query.name,) if found.query else found.name or outline.words(found.body)

    def _told(self, outline: Outline, join: Join) -> str:
        return f"{join.kind} join {join.input.label} {outline.text(join.condition)}".strip()


def _on_one_line(sql: str) -> str:
    """Without its comments, since a `--` would seem to swallow the rest."""
    text, at = "", 0
    with suppress(Unreadable):
        for token in tokenize(sql, None):
            if token.end > at:
                text, at = text + (" " if token.start > at else "") + sql[token.start : token.end], token.end
    return " ".join((text or sql).split())


def _subject(words: Sequence[str]) -> Sequence[str]:
    return words[: 3 if words[1:2] == (".",) else 1] if words[1:2] != ("(",) else words[:3]


def _grouping(outline: Outline, block: Block) -> tuple[tuple[str, ...], ...]:
    return outline.words(block.distinct), *sorted(outline.words(key) for key in outline.grouping(block))


def _refiltered(outline: Outline, block: Block, clause: str, drop: Span | None, add: str | None) -> Splice:
    terms = [outline.text(span) for span in block.filters[clause] if span != drop] + ([add] if add else [])
    return Splice(*block.clauses[clause], f" {clause} {' and '.join(f'({term})' for term in terms)} " if terms else " ")


def _borrowed_ctes(ours: Outline, at: int, theirs: Outline, their_offset: int) -> list[Splice]:
    """The other version's CTEs that this one lacks, placed just before the query that may need them."""
    lacking = [
        theirs.text(span) for name, span in theirs.ctes.items() if name not in ours.ctes and span[1] <= their_offset
    ]
    if not lacking:
        return []
    listed = ",\n".join(lacking)
    if holder := next((span for span in ours.ctes.values() if span[0] <= at < span[1]), None):
        return [Splice(holder[0], holder[0], f"{listed},\n")]
    end = max((span[1] for span in ours.ctes.values()), default=0)
    return [Splice(end, end, f",\n{listed}\n" if ours.ctes else f"with {listed}\n")]
