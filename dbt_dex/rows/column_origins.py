"""Column lineage for data checks: which columns hold personal data, read the clock, or copy a parent's."""

import re
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from functools import cache

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.personal import is_marked
from dbt_dex.engine.project import Project
from dbt_dex.lineage.tracing import Tracer
from dbt_dex.privacy import is_secret_variable
from dbt_dex.rows.stale_tables import is_behind, named_personal_data
from dbt_dex.sql.blocks import Block, Outline
from dbt_dex.sql.clocks import CLOCK, TICK, with_clock_marked
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.tokens import Unreadable, tokenize
from dbt_dex.sql.traces import Field, InputTable, Origin, Trace, Untraceable, Use
from dbt_dex.sql.type_families import family, may_hold_words

NotAdditive = tuple[str, Node, set[str]]
"""What a column is, the node in which it becomes that, and the columns of the time that it runs along."""


class Origins:
    def __init__(
        self,
        project: Project,
        sql_of: Callable[[Node], str | None] | None = None,
        columns_of: Callable[[Node], Sequence[Column] | None] | None = None,
        *,
        one_moment: bool = False,
        stored: bool = False,
    ) -> None:
        """At `one_moment`, as within a statement, the clock stands still and only chance differs.

        What is `stored` may have been built from earlier code.
        """
        self._one_moment, self._stored = one_moment, stored
        self.project, self._dialect = project, project.database.warehouse.dialect
        self._sql_of = sql_of or (lambda node: project.bind(node).sql)
        self.columns_of = columns_of or project.columns
        self._tracer = Tracer(project, self.table)
        self._fields: dict[str, dict[str, Field] | None] = {}
        self._personal: dict[tuple[str, str], bool] = {}
        self._visited: set[tuple[str, str]] = set()
        self._made_from_secrets = cache(self._find_made_from_secrets)
        self._suspects: dict[str, bool] = {}
        self._clock_columns: dict[str, set[str]] = {}

    def table(self, node: Node) -> InputTable:
        columns = self.columns_of(node)
        return InputTable(node.id, None if columns is None else [column.name for column in columns])

    def field(self, node: Node, column: str) -> Field | None:
        """`None` for a column of a source or a seed, and for one that cannot be traced."""
        if node.id not in self._fields:
            sql = self._sql_of(node) if node.kind in ("model", "snapshot") else None
            self._fields[node.id] = self._trace(node, sql) if sql else None
        return (self._fields[node.id] or {}).get(column.lower())

    def made_from(self, node: Node, column: str) -> list[tuple[Node, str, str]]:
        """The parent, its column, and how it is used: copied, derived, aggregated or counted."""
        found, nodes = self.field(node, column), self.project.nodes
        origins = sorted(found.origins) if found else ()
        return [(nodes[table], name, how) for table, name, how in origins if table in nodes and table != node.id]

    def is_personal(self, node: Node, column: str) -> bool:
        """Whether its values may show personal data: by its name or type, or that of a column that it is made from."""
        key = (node.id, column.lower())
        if key in self._personal or key in self._visited:
            return self._personal.get(key, False)
        # A column can be made from itself, through `this`. So a no is final only once the first question has one.
        first = not self._visited
        self._visited.add(key)
        try:
            if personal := self._is_personal(node, column):
                self._personal[key] = True
            elif first:
                self._personal |= dict.fromkeys(self._visited, False)
        finally:
            if first:
                self._visited.clear()
        return personal

    def selects_personal(self, sql: str, node: Node) -> bool:
        """For a select that is written against a node's parents."""
        try:
            return any(map(self.shows_personal, self._tracer.trace(sql, node).outputs))
        except Untraceable:
            return True

    def uses(self, sql: str, node: Node) -> list[Use]:
        """Where a select that is written against a node's parents names columns, as far as is known."""
        try:
            return self._tracer.trace(sql, node).uses
        except Untraceable:
            return []

    def made_from_any(self, node: Node, columns: Set[tuple[str, str]]) -> set[str] | None:
        """Its columns that are made from these, all in lower case; `None` if its rows may depend on them too."""
        try:
            traced = self._tracer.trace(self._sql_of(node) or "", node)
        except Untraceable:
            return None

        def reads(origins: Iterable[Origin]) -> bool:
            return any((origin.table, origin.column.lower()) in columns for origin in origins)

        if traced.result.other or any(each.unknown for each in traced.outputs) or reads(traced.result.row_origins):
            return None
        names = [column.name for column in self.columns_of(node) or ()]
        made = zip(names, traced.outputs_named(names), strict=True)
        return {name.lower() for name, found in made if found.unknown or reads(found.origins)}

    def additivity(self, node: Node, column: str) -> NotAdditive | None:
        """Whether a column, here or where it is copied from, is declared or built so that its sum means nothing."""
        meanings = node.column_meta
        declared = meanings.get(column.lower(), {}).get("additivity")
        if declared:
            times = {name for name, meaning in meanings.items() if meaning.get("role") == "time"}
            times = times or {
                each.name.lower() for each in self.columns_of(node) or () if family(each.type) in ("date", "timestamp")
            }
            return {"semi_additive": ("a balance", node, times), "non_additive": ("a ratio", node, set[str]())}.get(
                declared
            )
        sql = self._sql_of(node) if node.kind == "model" else None
        if sql and (along := _running_order(sql, column, self._dialect)):
            return "a running total", node, along
        copied = (
            self.additivity(parent, name) for parent, name, how in self.made_from(node, column) if how == "copied"
        )
        return next(filter(None, copied), None)

    def not_additive(self, node: Node, outline: Outline, block: Block, column: str) -> NotAdditive | None:
        """As `additivity`, for a column that a block of a node's SQL reads."""
        name = column.rpartition(".")[2].strip('"`')
        if along := _running_order(outline.sql[: block.clauses["select"][0]], name, self._dialect):
            return "a running total", node, along
        if not any(self._may_not_add_up(parent) for parent in self.project.parents(node)):
            return None
        try:
            read = self._tracer.trace(
                block.within(f"select {column} {outline.text(block.clauses['from'])}"), node
            ).outputs[0]
        except Untraceable:
            return None
        copied = (
            origin for origin in sorted(read.origins) if origin.how == "copied" and origin.table in self.project.nodes
        )
        return next(filter(None, (self.additivity(self.project.nodes[o.table], o.column) for o in copied)), None)

    def _may_not_add_up(self, node: Node) -> bool:
        """A quick look at the text of a node and its ancestors, which spares most models a trace."""
        if node.id not in self._suspects:
            own = node.has_columns and (node.column_meta or re.search(r"(?i)\bover\b", node.code))
            self._suspects[node.id] = bool(own) or any(map(self._may_not_add_up, self.project.parents(node)))
        return self._suspects[node.id]

    def shows_personal(self, found: Field) -> bool:
        nodes = self.project.nodes
        shown = (origin for origin in found.origins if origin.how != "counted" and origin.table in nodes)
        return found.unknown or any(self.is_personal(nodes[origin.table], origin.column) for origin in shown)

    def reading_the_clock(self, node: Node) -> set[str]:
        """The columns, in lower case, that differ between runs on the same data, such as `now()`."""
        sql = self._sql_of(node) if node.kind in ("model", "snapshot") else None
        marked = with_clock_marked(sql, node.code, self._dialect, self._one_moment) if sql else None
        own = self._trace(node, marked) if marked != sql and marked else None
        found = {name for name, made in (own or {}).items() if any(origin.table == CLOCK for origin in made.origins)}
        parents = {parent.id: self._clocks(parent) for parent in self.project.parents(node) if parent.kind == "model"}
        for column in self.columns_of(node) or () if any(parents.values()) else ():
            if any(name.lower() in parents.get(parent.id, ()) for parent, name, _ in self.made_from(node, column.name)):
                found.add(column.name.lower())
        return found

    def differ_but_for_chance(self, node: Node, other: "Origins", columns: Iterable[str]) -> list[str]:
        """Those of the columns that another state computes in another way, as far as their code shows."""
        try:
            ours, theirs = (side._marked_trace(side.project.nodes[node.id]) for side in (self, other))
        except Untraceable:
            return list(columns)
        old, new = ({output.name.lower(): output for output in each.outputs} for each in (theirs, ours))

        def differs(was: Field | None, now: Field | None) -> bool:
            if not (was and now) or was.shape != now.shape:
                return True
            return ours.result.rows != theirs.result.rows and any(origin.table != CLOCK for origin in now.origins)

        return [name for name in columns if differs(old.get(name.lower()), new.get(name.lower()))]

    def _marked_trace(self, node: Node) -> Trace:
        marked = with_clock_marked(self._sql_of(node) or "", node.code, self._dialect, self._one_moment)
        return trace(marked, self._dialect, self._tables(node))

    def _clocks(self, node: Node) -> set[str]:
        if node.id not in self._clock_columns:
            self._clock_columns[node.id] = self.reading_the_clock(node)
        return self._clock_columns[node.id]

    def _is_personal(self, node: Node, name: str) -> bool:
        config = self.project.session.config
        if config.clears(node.bare_name, name):
            return False
        column = next(
            (each for each in self.columns_of(node) or () if each.name.lower() == name.lower()), Column(name, "")
        )
        if is_marked(self.project, node, column):
            return True
        if node.kind in ("source", "seed"):
            return False
        if name.lower() in self._made_from_secrets(node):
            return True
        if self._stored and may_hold_words(column.type) and is_behind(self.project, node):
            return self._reads_personal(node) or named_personal_data(self.project, node.bare_name)
        if (found := self.field(node, name)) and not found.unknown:
            return self.shows_personal(found)
        # It may read a table or a file that the project does not declare.
        words = set(re.findall(r"\w+", self._sql_of(node) or node.code))
        return self._reads_personal(node) or any(config.is_personal(word, node.bare_name) for word in words)

    def _find_made_from_secrets(self, node: Node) -> set[str]:
        """The columns that take in a literal which changes with a secret variable, however Jinja has disguised it."""
        self._sql_of(node)  # This binds it, unless dbt has just compiled it. Then that is seldom worth a query.
        if any(map(is_secret_variable, self.project.env_vars)):
            self.project.bind(node)
        blind = self.project.binder.blind_sql.get(node.id)
        if blind is None or not (sql := self.project.bind(node).sql):
            return set()
        fields = None
        with suppress(Unreadable):
            same = {token.text for token in tokenize(blind, self._dialect)}
            literals = (each for each in tokenize(sql, self._dialect) if each.kind == "string" or each.text.isdigit())
            marks = [Splice(each.start, each.end, TICK) for each in literals if each.text.lower() not in same]
            fields = self._trace(node, splice(sql, marks)) if marks else {}
        if fields is None:
            return {column.name.lower() for column in self.columns_of(node) or ()}
        return {name for name, made in fields.items() if any(origin.table == CLOCK for origin in made.origins)}

    def _reads_personal(self, node: Node) -> bool:
        """For a column that cannot be traced: it could be made from anything that the node reads."""
        parents = [parent for parent in self.project.parents(node) if parent.has_columns]
        return not parents or any(
            (columns := self.columns_of(parent)) is None
            or any(self.is_personal(parent, column.name) for column in columns)
            for parent in parents
        )

    def _trace(self, node: Node, sql: str) -> dict[str, Field] | None:
        try:
            traced = (
                self._tracer.trace(sql, node) if CLOCK not in sql else trace(sql, self._dialect, self._tables(node))
            )
        except Untraceable:
            return None
        names = [column.name for column in self.columns_of(node) or ()] or [output.name for output in traced.outputs]
        return {name.lower(): found for name, found in zip(names, traced.outputs_named(names), strict=True)}

    def _tables(self, node: Node) -> Callable[[tuple[str, ...]], InputTable | None]:
        parents = {
            self.project.name_in_sql(parent): parent for parent in self.project.parents(node) if parent.has_columns
        }
        return lambda name: (
            InputTable(CLOCK, ["tick"]) if name == (CLOCK,) else self.table(parents[name]) if name in parents else None
        )


def _running_order(sql: str, column: str, dialect: str | None) -> set[str]:
    """If SQL defines a column as `sum(...) over (... order by ...)`, the names that it is ordered by."""
    if not re.search(r"(?i)\bover\b", sql):
        return set()
    try:
        words = " ".join(token.key or token.text.lower() for token in tokenize(sql, dialect))
    except Unreadable:
        return set()
    nested = r"(?:[^()]|\((?:[^()]|\([^()]*\))*\))*"
    found = re.search(
        rf"\b(?:sum|count) \({nested}\) over \({nested}?\border by ({nested})\) (?:as )?{re.escape(column.lower())}\b",
        words,
    )
    return (
        set(re.findall(r"(\w+)(?! \.)\b", re.split(r"\b(?:rows|range)\b", found[1])[0])) - {"asc", "desc"}
        if found
        else set()
    )
