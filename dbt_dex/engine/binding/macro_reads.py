"""Whether a macro's query would hand personal data to Jinja, which can put it anywhere: a name, a message, a log."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from dbt_dex.base.errors import QueryError
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.personal import Exposure, is_marked
from dbt_dex.engine.binding.results import Bindings
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.tokens import Token, Unreadable, dotted_name, peek, split_statements, tokenize
from dbt_dex.sql.traces import InputTable, Untraceable

_ASKING = frozenset("run_query statement add_query run_sql_for_tests get_columns_in_relation fail_calc".split())
_PIVOTS = frozenset(("pivot", "pivot_wider"))
_GIVING_ROWS = frozenset("select with from values table summarize unpivot explain fetch execute (".split()) | _PIVOTS
_WRITING = frozenset(("insert", "update", "delete", "merge"))
_BEFORE_A_TABLE = frozenset("from join table summarize pivot unpivot into update".split())
_READING_ANYTHING = frozenset(
    "read_text read_blob query query_table getenv sniff_csv query_to_xml table_to_xml".split()
)
# Statistics quote a table's commonest values, so they are not among these.
_CATALOG = re.compile(r"(.*\.)?(information_schema\..*|system\.\w+|(pg_(?!stat(s|istic))|svv_|sqlite_|duckdb_)\w+)")
_STATISTICS = re.compile(r"pg_stat(s|istic)\w*")
_WITHOUT_WORDS = re.compile(r"(?i)(u?(tiny|small|big|huge)?int|dec|num|doub|float|real|date|time|bool)[^\[]*")


class MacroReads:
    def __init__(self, project: ProjectGraph, binder: Bindings, exposure: Exposure) -> None:
        self._project, self._binder, self._exposure, self._database = project, binder, exposure, project.database
        self._described: dict[str, Sequence[Column]] = {}

    def may_ask(self, node: Node) -> bool:
        """Whether the node or its macros may query the warehouse while compiling, judged by their text."""
        config = node.config
        own = [node.code, *node.hooks, config.get("sql_header") or "", f"materialization_{node.materialized}"]
        return config.get("fail_calc", "count(*)") != "count(*)" or bool(_words(" ".join(own)) & self._asking)

    def personal_in(self, sql: str, followed: Collection[str], *, must_exist: bool = False) -> str | None:
        """What in a statement's result is personal or cannot be told not to be, as `table.column`.

        Lineage is asked only about the `followed` nodes. With `must_exist`, a missing table is a `QueryError`.
        """
        try:
            tokens = tokenize(sql, self._database.warehouse.dialect)
        except Unreadable:
            return None  # The warehouse cannot read it either.
        queries = (_Query(self, sql, each, followed, must_exist) for each in split_statements(tokens))
        return next(filter(None, (query.personal() for query in queries)), None)

    def node_at(self, name: Name) -> Node | None:
        """A name without a schema may be any node of that name. A source comes first, since it has the flags."""
        *qualifier, last = name
        own = re.sub(r"__dbt_(tmp|backup).*", "", last)
        matching = (node for place, node in self._named.get(own, ()) if place[-len(name) : -1] == tuple(qualifier))
        return min(matching, key=lambda node: node.kind != "source", default=None)

    def describe(self, relation: str) -> Sequence[Column]:
        if relation not in self._described:
            self._described[relation] = self._database.describe_stored(relation)
        return self._described[relation]

    @cached_property
    def _named(self) -> dict[str, list[tuple[Name, Node]]]:
        named: dict[str, list[tuple[Name, Node]]] = {}
        for node in self._project.nodes.values():
            if node.has_columns and (name := self._project.name_in_sql(node)):
                named.setdefault(name[-1], []).append((name, node))
        return named

    @cached_property
    def _asking(self) -> set[str]:
        """The Jinja names that query the warehouse, and the macros that call them."""
        project = self._project
        ours = {project.name, *project.packages} - {"dbt", f"dbt_{self._database.type}", "dbt_postgres"}
        uses: dict[str, set[str]] = {}
        for macro in project.macros.values():
            if macro.package in ours:
                called = macro.name.rpartition("_")[0] if macro.name.startswith("materialization_") else macro.name
                uses.setdefault(called.rpartition("__")[2].lower(), set()).update(_words(macro.code))
        start = {*_ASKING, *_PIVOTS, "adapter.execute"}
        return set(reachable(start, lambda asking: [name for name, words in uses.items() if asking in words]))


class _Query:
    def __init__(
        self, reads: MacroReads, sql: str, tokens: Sequence[Token], followed: Collection[str], must_exist: bool
    ) -> None:
        self._reads, self._project, self._followed, self._must_exist = reads, reads._project, followed, must_exist
        self._sql, self._tokens, self._keys = sql, tokens, [token.key for token in tokens]
        self._dialect = self._project.database.warehouse.dialect
        self._read: dict[str, tuple[Node | None, Sequence[Column] | None]] = {}

    def personal(self) -> str | None:
        keys, pivots = self._keys, bool(_PIVOTS & set(self._keys))
        writes = keys[0] == "with" and any(a == ")" and b in _WRITING for a, b in pairwise(keys))
        no_rows = keys[0] not in _GIVING_ROWS or writes or keys[-2:] == ["limit", "0"]
        if no_rows and "returning" not in keys and not (pivots and keys[0] in (*_GIVING_ROWS, "describe", "show")):
            return None
        try:
            traced = trace(self._sql[self._tokens[0].start : self._tokens[-1].end], self._dialect, self._table)
        except Untraceable:
            for name in self._after_a_keyword():
                self._table(name)
            return self._anything_read()
        if named_by := next(filter(None, map(self._named_by, self._read)), None):
            return named_by
        fields = [*traced.headings] if no_rows else [*traced.outputs, *traced.headings]
        shown = sorted(origin for field in fields for origin in field.origins if origin.how != "counted")
        if found := self._first((table, column) for table, column, _ in shown):
            return found
        unlisted = traced.result.other and not no_rows
        return self._anything_read() if unlisted or any(field.unknown for field in fields) else None

    def _table(self, name: Name) -> InputTable | None:
        key, node = ".".join(name), self._reads.node_at(name)
        if not node and _CATALOG.fullmatch(key):
            return InputTable(key, None)
        if key not in self._read:
            known = self._reads._binder.columns(node) if node and node.id in self._followed else None
            self._read[key] = node, known or self._stored(name)
        columns = self._read[key][1]
        return InputTable(key, [column.name for column in columns]) if columns else None

    def _stored(self, name: Name) -> Sequence[Column] | None:
        try:
            return self._reads.describe(self._written[name]) if name in self._written else None
        except QueryError:
            if self._must_exist:
                raise
            return None

    def _named_by(self, table: str) -> str | None:
        node = self._read[table][0]
        if not node or node.kind in ("source", "seed"):
            return None
        if node.id in self._followed:
            return self._reads._binder.bind(node).named_by
        return f"{node.name}.*" if _PIVOTS & _words(node.code) else None

    def _first(self, columns: Iterable[tuple[str, str]]) -> str | None:
        return next(filter(None, (self._origin(*each) for each in columns if each[0] in self._read)), None)

    def _origin(self, table: str, name: str) -> str | None:
        node, columns = self._read[table]
        column = next((each for each in columns or () if each.name == name), Column(name, ""))
        if _STATISTICS.fullmatch(short := table.rpartition(".")[2]) or not node:
            config = self._project.session.config
            flagged = _STATISTICS.fullmatch(short) or config.is_personal(column.name, short, data_type=column.type)
            return f"{table}.{name}" if flagged else None
        if node.id in self._followed and column in (self._reads._binder.columns(node) or ()):
            return self._reads._exposure.origin(node, name)
        # Without lineage, a model's text could be made from anything.
        unknown = node.kind not in ("source", "seed") and not _WITHOUT_WORDS.fullmatch(column.type)
        unknown &= not self._project.session.config.clears(node.bare_name, name)
        return f"{node.name}.{name}" if (columns and unknown) or is_marked(self._project, node, column) else None

    def _anything_read(self) -> str | None:
        """Without a trace, the result may hold any column of any table that is named."""
        if named_by := next(filter(None, map(self._named_by, self._read)), None):
            return named_by
        if found := self._first((table, each.name) for table, (_, all_) in self._read.items() for each in all_ or ()):
            return found
        keys, tokens = self._keys, self._tokens
        called = [key for at, key in enumerate(keys) if peek(tokens, at + 1).key == "("]
        if anything := next((key for key in called if key in _READING_ANYTHING), None):
            return f"{anything}()"
        in_place = any(a.key in _BEFORE_A_TABLE and b.kind == "string" for a, b in pairwise(tokens))
        if not (in_place or any(re.fullmatch(r"read_\w+|\w+_scan", key) and key != "result_scan" for key in called)):
            return None
        names = {token.text.lower() for token in tokens if token.kind in ("word", "quoted")}
        whole = any(key == "*" and keys[at - 1] != "(" for at, key in enumerate(keys)) or keys[0] != "select"
        for source in (each for each in self._project.sources if not each.relation):
            if (source.relation_name or "\0") in self._sql:
                for name in sorted(set(source.declared_columns) & names):
                    if is_marked(self._project, source, Column(name, "")):
                        return f"{source.name}.{name}"
        flagged = (name for name in sorted(names) if self._project.session.config.is_personal(name, ""))
        return next(flagged, "a file's columns" if whole or "columns" in called else None)

    def _after_a_keyword(self) -> Iterator[Name]:
        """The names that are certain to be tables, and those that are a node's."""
        for at, name, end in self._names:
            introduced = peek(self._tokens, at - 1).key in _BEFORE_A_TABLE and peek(self._tokens, end).key != "("
            if (introduced and len(name) > 1) or ((introduced or len(name) > 1) and self._reads.node_at(name)):
                yield name

    @cached_property
    def _written(self) -> dict[Name, str]:
        return {name: self._sql[self._tokens[at].start : self._tokens[end - 1].end] for at, name, end in self._names}

    @cached_property
    def _names(self) -> list[tuple[int, Name, int]]:
        starts = (at for at in range(len(self._tokens)) if peek(self._tokens, at - 1).key != ".")
        found = ((at, *dotted_name(self._tokens, at, self._dialect)) for at in starts)
        return [each for each in found if each[1]]


def _words(text: str) -> set[str]:
    return set(re.findall(r"adapter\.execute\b|\w+", text.lower()))
