"""The selects of one model: what each reads, and queries on the rows that pass through it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.tracing import Tracer
from dbt_dex.rows.join_counts import left_side, where
from dbt_dex.sql.blocks import FINAL, Block, Input, Outline, Query
from dbt_dex.sql.comma_joins import with_explicit_joins
from dbt_dex.sql.splices import Span, Splice, splice
from dbt_dex.sql.traces import Field, Trace, Untraceable

_INLINED = "__dbt__cte__"


@dataclass(frozen=True)
class Read:
    """A column of one of a select's inputs, where the select names it."""

    field: Field
    written: str
    """With its table in front."""


def bare(alias: str) -> str:
    return alias.strip('"`').lower()


def inputs_of(block: Block) -> list[Input]:
    return [*filter(None, [block.source]), *(join.input for join in block.joins)]


class Selects:
    def __init__(
        self, project: Project, node: Node, outline: Outline, tracer: Tracer, runnable: Callable[[str], str]
    ) -> None:
        self.project, self.node, self.outline = project, node, outline
        self._tracer, self._runnable = tracer, runnable
        self._scan = cache(lambda sql: project.database.scan(runnable(sql))[0])
        self._columns = cache(self._describe)

    def scan(self, block: Block, select: str) -> Sequence[Any]:
        """The one row of a select that reads what a block can."""
        return self._scan(block.within(select))

    def columns(self, block: Block, select: str) -> Sequence[Column]:
        """The columns of such a select; none if the warehouse refuses it."""
        return self._columns(block.within(select))

    def names(self, block: Block, select: str) -> list[str]:
        return [column.name for column in self.columns(block, select)]

    def filters(self, block: Block) -> list[Span]:
        """The terms of its `where`, without those by which an incremental run skips the rows that are stored."""
        own = self.node.relation_name
        return [term for term in block.filters["where"] if not own or own not in self.outline.text(term)]

    def rows_from(self, block: Block, terms: Iterable[Span] | None = None) -> str:
        """A block's `from`, with these terms of its `where`, or with its `filters`."""
        chosen = self.filters(block) if terms is None else terms
        return self.outline.text(block.clauses["from"]) + where([self.outline.text(term) for term in chosen])

    def count(self, block: Block, rows: str) -> int:
        return int(self.scan(block, f"select count(*) as n {rows}")[0])

    def merges_rows(self, block: Block) -> bool:
        """Whether its rows may not stand one for one for those that pass its `where`."""
        words = self.outline.words(block.clauses["select"])
        cut = any(self.outline.text(span) for span in (block.clauses["group"], block.clauses["limit"], block.distinct))
        return cut or bool(block.filters["qualify"] or {"sum", "count", "avg", "min", "max", "over"} & set(words))

    def behind(self, found: Input) -> Query | None:
        """The subquery or CTE that an input reads. Ephemeral models that dbt wrote in may use one name each."""
        if found.query or len(found.name) != 1:
            return found.query
        visible = (
            query
            for name, query in self.outline.queries.items()
            if name.rstrip("'") == found.name[0]
            and query.span[1] <= found.span[0]
            and (name.startswith(_INLINED) or self._inlined_at(query.span[0]) == self._inlined_at(found.span[0]))
        )
        return max(visible, key=lambda query: query.span[1], default=None)

    def owner(self, offset: int) -> Node:
        """The model whose code this is: the node itself, or an ephemeral model that dbt wrote in."""
        name, project = self._inlined_at(offset), self.project
        ephemeral = (other for other in project.nodes.values() if name and other.materialized == "ephemeral")
        return next((other for other in ephemeral if project.name_in_sql(other) == (name,)), self.node)

    def place(self, finding: Finding, offset: int, name: str | None = None) -> Finding:
        return replace(finding, **self.project.locate_in_sql(self.owner(offset), self.outline.sql, offset, name))

    def name_of(self, block: Block) -> str:
        """The same whether its model stands alone or is written into another."""
        name = block.name.replace("'", "")
        inlined = self._inlined_at(block.clauses["select"][0])
        return name.replace(inlined, FINAL) if inlined else name

    @cached_property
    def trace(self) -> Trace | None:
        with suppress(Untraceable):
            return self._tracer.trace(self.outline.sql, self.node)
        return None

    def listing(self, offset: int) -> Block | None:
        """The block whose select list holds an offset."""
        return next((b for b in self._blocks if b.clauses["select"][0] <= offset < b.clauses["select"][1]), None)

    def reads(self, block: Block, span: Span) -> list[Read]:
        """The columns of a block's inputs that a part of it names, outside subqueries of its own."""
        aliases = {bare(found.alias) for found in inputs_of(block)} - {""}
        return [
            Read(use.field, f"{use.field.qualifier}.{self.outline.text(use.span)}")
            for use in (self.trace.uses if self.trace else ())
            if span[0] <= use.span[0] < span[1] and bare(use.field.qualifier) in aliases
        ]

    def mentions(self, block: Block, span: Span, found: Input) -> bool:
        """Whether a part of a block reads one of its inputs, with or without naming that."""
        if self.outline.mentions(span, found.alias):
            return True
        keys = ("", *self.outline.words(span), "")
        unqualified = any(
            token.kind in ("word", "quoted") and "." not in (keys[at], keys[at + 2])
            for at, token in enumerate(self.outline.tokens_in(span))
        )
        return unqualified and any(bare(read.field.qualifier) == bare(found.alias) for read in self.reads(block, span))

    def with_conditions(self, of: Callable[[str], "Selects"]) -> "Selects":
        """The same, with a condition on each join that is natural or written with a comma. `of` reads SQL."""
        sql = self._natural_joins_spelled_out()
        natural = self if sql == self.outline.sql else of(sql)
        sql = with_explicit_joins(natural.outline, lambda: natural.trace.uses if natural.trace else [])
        return natural if sql == natural.outline.sql else of(sql)

    def _natural_joins_spelled_out(self) -> str:
        """Each as a join `using` the columns that its sides share. Lines keep their numbers."""
        splices = []
        for block, join in (pair for pair in self.outline.joins if pair[1].kind.startswith("natural")):
            left = {name.lower() for name in self.names(block, f"select * {left_side(self.outline, block, join)}")}
            right = self.names(block, f"select * from {self.outline.text(join.input.span)}")
            if shared := [self.project.database.quote(name) for name in right if name.lower() in left]:
                splices += [
                    Splice(join.words[0], join.words[0] + len("natural"), ""),
                    Splice(join.span[1], join.span[1], f" using ({', '.join(shared)}) "),
                ]
        return splice(self.outline.sql, splices)

    @cached_property
    def _blocks(self) -> list[Block]:
        return self.outline.blocks

    def _inlined_at(self, offset: int) -> str:
        holders = (name for name, span in self.outline.ctes.items() if span[0] <= offset < span[1])
        return next((name for name in holders if name.startswith(_INLINED)), "")

    def _describe(self, sql: str) -> Sequence[Column]:
        with suppress(QueryError):
            return self.project.database.describe(self._runnable(sql))
        return ()
