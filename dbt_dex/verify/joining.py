"""Measures a model's joins among the rows that its filters keep."""

from collections.abc import Collection, Sequence
from typing import Any

from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.join_counts import (
    MEASURED_KINDS,
    Equality,
    JoinCounts,
    Narrowing,
    conjuncts,
    equalities,
    is_using,
    joined_alias,
    left_side,
    measure_join,
    where,
)
from dbt_dex.sql.blocks import Block, Join, Outline
from dbt_dex.sql.splices import Span, Splice, splice
from dbt_dex.sql.type_families import family
from dbt_dex.verify.selects import Read, Selects, bare, inputs_of


class Joining:
    """One join of one select."""

    def __init__(self, selects: Selects, block: Block, join: Join) -> None:
        self.selects, self.block, self.join, self._outline = selects, block, join, selects.outline
        self.owner = selects.owner(join.span[0])
        self.subject = f"{join.kind} join {bare(join.input.alias) or join.input.label} in {selects.name_of(block)}"
        self.label = join.input.label.removeprefix("__dbt__cte__")
        self.described = f"In the {self.owner.label}, the {join.kind} join to `{self.label}`"

    def reads_joined(self, span: Span) -> bool:
        return self.selects.mentions(self.block, span, self.join.input)

    def keys(self) -> list[Equality]:
        return equalities(self._outline, self.join, self.reads_joined)

    def reads(self, span: Span, *, joined: bool) -> list[Read]:
        """The columns of the joined table that a part of the condition names, or else those of the other side."""
        alias = bare(self.join.input.alias)
        return [r for r in self.selects.reads(self.block, span) if (bare(r.field.qualifier) == alias) == joined]

    def facts(self, counts: JoinCounts) -> dict[str, Any]:
        """For the `data` of a finding."""
        return {
            "subject": self.subject,
            "join": self.label,
            "left_rows": counts.left,
            "unmatched": counts.unmatched,
            "extra_rows": counts.extra,
            "first_model": self.owner.id,
        }

    def keys_alone_match(self, keys: Sequence[Equality]) -> bool:
        outline, join = self._outline, self.join
        spans = ((min(key.left[0], key.right[0]), max(key.left[1], key.right[1])) for key in keys)
        joined = f"inner join {outline.text(join.input.span)} on {' and '.join(map(outline.text, spans))}"
        return bool(self.selects.count(self.block, left_side(outline, self.block, join) + joined))

    def compares_dates(self, keys: Sequence[Equality]) -> bool:
        outline, block = self._outline, self.block
        rows = outline.text((block.clauses["from"][0], self.join.span[1]))
        selects = (
            f"select {outline.text(key.left)} as dex_left, {outline.text(key.right)} as dex_right {rows}"
            for key in keys
        )
        return any([family(each.type) for each in self.selects.columns(block, sql)] == ["date"] * 2 for sql in selects)

    def key_sources(self, keys: Sequence[Equality], origins: Origins) -> str:
        """The source columns that it compares. Joins that compare the same ones fail for the same reason."""
        compared = []
        for key in keys:
            sides = (self.reads(key.left, joined=False), self.reads(key.right, joined=True))
            read = [{origin[:2] for each in side for origin in each.field.origins} for side in sides]
            roots = [sorted({root for origin in side for root in _roots(origins, *origin)}) for side in read]
            compared += [" = ".join(sorted(", ".join(side) for side in roots))] if all(roots) else []
        return " and ".join(sorted(compared))

    def only_compares_keys(self) -> bool:
        return len(self.keys()) == len(conjuncts(self._outline, self.join))

    def picks_from_joined(self) -> bool:
        """Whether its condition also filters the joined table, as in `on a.id = b.id and b.kind = 'gift'`."""
        outline, source = self._outline, self._outline.text(self.join.input.span)
        keys = {min(key.left[0], key.right[0]) for key in self.keys()}
        others = (term for term in conjuncts(outline, self.join) if term[0] not in keys and self.reads_joined(term))
        return any(self._binds(term, f"from {source}\n") for term in others)

    def filters_on_joined(self) -> list[Span]:
        return [term for term in self.selects.filters(self.block) if self.reads_joined(term)]

    def seeks_no_match(self) -> bool:
        """As in `left join b ... where b.id is null`."""
        terms = (self._outline.words(term) for term in self.filters_on_joined())
        return self.join.kind != "inner" and any("is null" in " ".join(words) for words in terms)

    def counts(self) -> JoinCounts | None:
        """`None` for a join that has no condition to judge, or whose rows depend on the left side's."""
        join = self.join
        if join.kind not in MEASURED_KINDS or not join.terms or not joined_alias(join):
            return None
        return measure_join(
            self._outline, self.block, join, self.keys(), self.narrowing(), lambda s: self.selects.scan(self.block, s)
        )

    def narrowing(self) -> Narrowing:
        """The warehouse says which side a term reads, by what it can be bound against."""
        outline, block, join = self._outline, self.block, self.join
        sides = {
            "left": left_side(outline, block, join),
            "right": f"from {outline.text(join.input.span)}\n",
            "both": outline.text((block.clauses["from"][0], join.span[1])) + "\n",
        }
        later = [other.input.alias for other in block.joins[block.joins.index(join) + 1 :]]
        found: dict[str, list[str]] = {side: [] for side in sides}
        for term in self.selects.filters(block):
            if any(outline.mentions(term, alias) for alias in later):
                continue
            possible = list(sides)[outline.mentions(term, join.input.alias) :]
            if side := next((side for side in possible if self._binds(term, sides[side])), None):
                found[side].append(outline.text(term))
        if join.kind == "inner" and not is_using(outline, join):  # There, `on` filters as `where` does.
            own = (term for term in conjuncts(outline, join) if not self.reads_joined(term))
            found["left"] += [outline.text(term) for term in own if self._binds(term, sides["left"])]
        return Narrowing(**found)

    def left_join_would_keep_rows(self, filtering: Collection[Span]) -> bool:
        """Whether any row that this inner join drops would get past the filters that follow, also in later CTEs.

        Of the select's later inner joins, only those that are there for `filtering` count as filters.
        """
        last = self.block
        while reader := self._only_reader(last):
            last = reader
        later = [join for join in self.block.joins[self.block.joins.index(self.join) + 1 :] if join.kind == "inner"]
        opened = [join for join in later if join.span not in filtering and join.terms]
        if last is self.block and not self.selects.filters(last) and len(opened) == len(later):
            return True
        terms = self.selects.filters(last)
        return self._rows(last, terms, [self.join, *opened], "left") > self._rows(last, terms, opened, "left")

    def is_undone_by(self, term: Span) -> bool:
        """Whether a term of the `where` drops every row that this left join keeps without a match."""
        return self._rows(self.block, [term], [], "") == self._rows(self.block, [term], [self.join], "inner")

    def _binds(self, term: Span, rows: str) -> bool:
        return bool(self.selects.columns(self.block, f"select 1 as dex_one {rows}where {self._outline.text(term)}"))

    def _only_reader(self, block: Block) -> Block | None:
        """The one select that takes a block's rows on one for one, if any filter still follows."""
        selects = self.selects
        readers = [
            (reader, found)
            for reader in self._outline.blocks
            for found in inputs_of(reader)
            if (query := selects.behind(found)) and any(each is block for each in query.blocks)
        ]
        if len(readers) != 1 or selects.merges_rows(block):
            return None
        reader, found = readers[0]
        if found is not reader.source or any(join.kind != "left" for join in reader.joins):
            return None
        return reader if selects.filters(reader) or self._only_reader(reader) else None

    def _rows(self, block: Block, terms: Sequence[Span], joins: Sequence[Join], kind: str) -> int:
        """How many of a block's rows would pass some terms, if some joins were of another kind."""
        outline, selects = self._outline, self.selects
        sql = splice(outline.sql, [Splice(*join.words, f" {kind} join ") for join in joins])
        changed = Outline(sql, selects.project.database.warehouse.dialect)
        twin = changed.blocks[outline.blocks.index(block)]
        return selects.count(twin, changed.text(twin.clauses["from"]) + where([outline.text(term) for term in terms]))


def _roots(origins: Origins, table: str, column: str) -> set[str]:
    node = origins.project.nodes.get(table)
    made_from = origins.made_from(node, column) if node else []
    roots = {root for parent, name, _ in made_from for root in _roots(origins, parent.id, name)}
    return roots or {f"{node.name if node else table}.{column.lower()}"}
