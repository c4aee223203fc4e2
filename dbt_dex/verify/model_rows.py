"""Queries on the rows of a model, its keys and its joins. Each is run once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.project import Project
from dbt_dex.files.dbt_package import aliased, generic_test_sql, repeated_keys
from dbt_dex.lineage.tracing import Tracer
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.column_trails import Step, trail
from dbt_dex.rows.declared import Key, entities_of, keys_of, likely_key, unique_key_of
from dbt_dex.rows.join_counts import JoinCounts
from dbt_dex.rows.screening import Screen
from dbt_dex.rows.unmatched_filters import miss_finding, misses
from dbt_dex.rows.versions import Version
from dbt_dex.sql.blocks import Block, Join, Outline
from dbt_dex.sql.splices import Span
from dbt_dex.sql.tokens import Unreadable
from dbt_dex.verify.joining import Joining
from dbt_dex.verify.selects import Selects

T = TypeVar("T")


@dataclass(frozen=True)
class Counts:
    rows: int
    filled: dict[str, int]
    """The values that are not null, by column in lower case."""


class ModelRows:
    """Reads stored relations or, given the ids that are `planned`, the rows that their code would give."""

    def __init__(self, project: Project, compiled: Mapping[str, str] | None, planned: Iterable[str]) -> None:
        self.project, self.database = project, project.database
        self.passed: set[str] = set()
        """The ids of the tests that dbt has just passed, which need no second look."""
        self._compiled, self._planned = compiled or {}, set(planned)
        self._version = Version(project, self._planned)
        self.origins = Origins(project, self.sql, self.columns)
        self.screen = Screen(self.origins)
        self._tracer = Tracer(project, self.origins.table)
        self._memo: dict[tuple[Any, ...], Any] = {}

    def queries(self, nodes: Sequence[Node]) -> list[str]:
        """About what verifying would scan, for pricing: the relation twice, and the model's inputs for each join."""
        stored = [f"select * from {self.rows_of(node)}" for node in nodes if self.columns(node)]
        joins = [(node, len(outline.joins)) for node in nodes if (outline := self.outline(node))]
        return stored * 2 + [self.runnable(self.sql(node) or "", node) for node, count in joins for _ in range(count)]

    def sql(self, node: Node) -> str | None:
        return self._compiled.get(node.id) or (self.project.bind(node).sql if node.kind == "model" else None)

    def columns(self, node: Node) -> tuple[Column, ...] | None:
        return self.project.bind(node).columns if self._is_indirect(node) else self.database.stored_columns(node)

    def rows_of(self, node: Node) -> str:
        """Something to put after `from`."""
        if self._is_indirect(node):
            return f"({self._version.rows_of(node)}) as dex_model"
        return aliased(node.relation_name)

    def _is_indirect(self, node: Node) -> bool:
        """Whether its own relation is not what holds its rows."""
        return node.id in self._planned or node.materialized == "ephemeral" or bool(self.project.supply)

    def runnable(self, sql: str, node: Node) -> str:
        """Make a select that is written against a node's parents runnable."""
        return sql if node.id in self._compiled else self._version.reading(sql, node)

    def quoted(self, node: Node, name: str) -> str:
        """Raises `QueryError` if the node has no such column, which makes the check `unchecked`."""
        found = next((column for column in self.columns(node) or () if column.name.lower() == name.lower()), None)
        if not found:
            raise QueryError(f"`{node.name}` has no column `{name}`")
        return self.database.quote(found.name)

    def number(self, sql: str) -> int:
        return self._remember(("number", sql), lambda: int(self.database.scan(sql)[0][0] or 0))

    def failures(self, test: str, node: Node, **arguments: Any) -> int:
        """How many rows one of the package's generic tests returns. It is the SQL that plain dbt runs."""
        sql = generic_test_sql(test, self.database.type, model=self.rows_of(node), **arguments)
        return self.number(f"select count(*) from ({sql}) as dex_failures")

    def counts(self, node: Node) -> Counts:
        def count() -> Counts:
            columns = self.columns(node) or ()
            listed = "".join(f", count({self.database.quote(column.name)})" for column in columns)
            rows, *filled = self.database.scan(f"select count(*){listed} from {self.rows_of(node)}")[0]
            return Counts(int(rows), {column.name.lower(): int(n) for column, n in zip(columns, filled, strict=True)})

        return self._remember(("counts", node.id), count)

    def rows_of_code(self, node: Node) -> str:
        """As `rows_of`, for what a full refresh would give."""
        return f"({Version(self.project, [node.id]).rows_of(node)}) as dex_model"

    def code_fills(self, node: Node, column: str) -> bool:
        """Whether a table's code would give values to a column that is stored with none."""
        if node.materialized in ("view", "ephemeral") or node.is_python or node.id in self._planned:
            return False
        if node.id in self._compiled and node.materialized != "incremental":
            return False
        selected = {each.name.lower() for each in self.project.bind(node).columns or ()}
        empty = [name for name, filled in self.counts(node).filled.items() if not filled and name in selected]
        if column.lower() not in empty:
            return False
        listed = ", ".join(f"count({self.quoted(node, name)}) as dex_{at}" for at, name in enumerate(empty))
        row = self._remember(
            ("refreshed", node.id), lambda: self.database.scan(f"select {listed} from {self.rows_of_code(node)}")[0]
        )
        return bool(row[empty.index(column.lower())])

    def repeats_in(self, node: Node, rows: str, names: Sequence[str]) -> int:
        """As `repeats`, in any rows that have the node's columns. Here nulls repeat each other."""
        return self.number(f"select count(*) from {repeated_keys(rows, [self.quoted(node, n) for n in names])}")

    def repeats(self, node: Node, key: Key | str) -> int:
        """How many values of a key, or of one column, stand on more than one row."""
        key = Key((key,)) if isinstance(key, str) else key
        if key.test and key.test.id in self.passed:
            return 0
        columns = [self.quoted(node, name) for name in key.columns]
        return self.number(f"select count(*) from {repeated_keys(self.rows_of(node), columns, key.condition(columns))}")

    def keys(self, node: Node) -> tuple[list[Key], bool]:
        """The node's keys, and whether they are declared.

        If none is, a column named after its rows is taken for one.
        """
        if declared := keys_of(self.project, node):
            return declared, True
        entities = set(entities_of(node.bare_name))
        names = {column.name.lower() for column in self.columns(node) or ()}
        guess = likely_key(node.bare_name, names)
        # A namesake that is known to have a finer key, which this node carries on, shows the name to mislead.
        namesakes = (
            parent
            for parent in self.project.parents(node)
            if parent.has_columns and entities.intersection(entities_of(parent.bare_name))
        )
        finer = any(
            guess not in key.columns and names >= set(key.columns)
            for parent in namesakes
            for key in keys_of(self.project, parent)
        )
        configured = self.unique_key(node)
        finer = finer or (guess in configured and len(configured) > 1)
        return [Key((guess,))] if guess and not finer else [], False

    def unique_key(self, node: Node) -> tuple[str, ...]:
        return unique_key_of(node)

    def declared(self, node: Node) -> dict[str, Any]:
        return {**node.dex_meta, "columns": node.column_meta}

    def outline(self, node: Node) -> Outline | None:
        """Joins that are natural, or written with commas, have their conditions here."""
        selects = self.selects(node)
        return selects.outline if selects else None

    def selects(self, node: Node) -> Selects | None:
        """After an incremental run, those of that run, which read only the latest rows."""
        return self._remember(
            ("selects", node.id), lambda: self._selects(node, self.sql(node), lambda sql: self.runnable(sql, node))
        )

    def whole_selects(self, node: Node) -> Selects | None:
        """As `selects`, but always those of a full refresh."""
        if node.id not in self._compiled or node.materialized != "incremental":
            return self.selects(node)
        return self._remember(
            ("whole", node.id),
            lambda: self._selects(node, self.project.bind(node).sql, lambda sql: self._version.reading(sql, node)),
        )

    def _selects(self, node: Node, sql: str | None, runnable: Callable[[str], str]) -> Selects | None:
        def of(text: str) -> Selects:
            return Selects(self.project, node, Outline(text, self.database.warehouse.dialect), self._tracer, runnable)

        try:
            return of(sql).with_conditions(of) if sql and node.kind == "model" and not node.is_python else None
        except Unreadable:
            return None

    def joining(self, node: Node, block: Block, join: Join) -> Joining:
        selects = self.selects(node)
        assert selects
        return Joining(selects, block, join)

    def parent_named(self, node: Node, name: tuple[str, ...]) -> Node | None:
        parents = (parent for parent in self.project.parents(node) if parent.has_columns)
        return next((parent for parent in parents if self.project.name_in_sql(parent) == name), None)

    def trail(self, node: Node, block: Block, column: str) -> list[Step]:
        """The selects, in this model and those above, that hand a block one of its columns row for row."""
        outline = self.outline(node)
        assert outline
        start = Step(node, outline, block, column)
        return self._remember(("trail", node.id, block.clauses["select"], column), lambda: list(trail(self, start)))

    def join_counts(self, node: Node, block: Block, join: Join) -> JoinCounts | None:
        """`None` for a join that has no condition to judge, or whose rows depend on the left side's."""
        return self._remember(("join", node.id, join.span), self.joining(node, block, join).counts)

    def multiplying_join(self, node: Node) -> tuple[Join, JoinCounts] | None:
        """The last join of a node that matches a row more than once."""
        outline = self.outline(node)
        joins = outline.joins if outline else []
        counted = ((join, self.join_counts(node, block, join)) for block, join in reversed(joins))
        return next(((join, counts) for join, counts in counted if counts and counts.extra), None)

    def rows_in(self, node: Node, block: Block, terms: Sequence[Span]) -> int:
        """How many of a block's joined rows pass these terms of its `where`."""
        selects = self.selects(node)
        assert selects
        return selects.count(block, selects.rows_from(block, terms))

    def unmatched_literals(self, node: Node, block: Block, term: Span) -> list[Finding]:
        outline = self.outline(node)
        assert outline
        found = misses(self.origins, node, outline, block, term, lambda sql: self.runnable(sql, node))
        return [
            self.at(miss_finding(self.project, node, outline.sql, miss), node, miss.offset, miss.literal)
            for miss in found
        ]

    def at(self, finding: Finding, node: Node, offset: int, name: str | None = None) -> Finding:
        """Place a finding at an offset of a node's SQL. That may lie in an ephemeral model that dbt wrote in."""
        selects = self.selects(node)
        assert selects
        return selects.place(finding, offset, name)

    def _remember(self, key: tuple[Any, ...], compute: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = compute()
        result: T = self._memo[key]
        return result
