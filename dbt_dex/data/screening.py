"""Judges values in the warehouse before any is shown. A table may have been built from code that is gone, so
lineage alone cannot clear it. Only counts leave the warehouse."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import sqlglot

from dbt_dex.data.origins import Origins
from dbt_dex.data.types import family, may_hold_words
from dbt_dex.engine.personal import is_marked
from dbt_dex.nodes import Column, Node

Stored = tuple[str, Column]
"""Something to put after `from`, and one of its columns."""

_PLAIN = "trim(lower(replace(replace(replace(replace(replace(v, '@', ' '), ',', ' '), '[', ''), '''', ''), '\"', '')))"
# The first word finds a name within a full name, a list or an email address. A house number would find too much.
_WORD = "case when substring(v, 1, 1) between '0' and '9' then v else substring(v, 1, strpos(v || ' ', ' ') - 1) end"


@dataclass
class _Explanation:
    """Where today's code takes a column's values from."""

    columns: list[Stored] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    copied: bool = True
    keeps_history: bool = False


class Screen:
    def __init__(self, origins: Origins, *, same_sources: bool = True) -> None:
        """With the `same_sources`, the rows were made from those that this target reads now."""
        self._same_sources = same_sources
        self._origins, self._project, self._database = origins, origins.project, origins.project.database

    def queries(self, rows: str, columns: Iterable[Column], node: Node | None) -> dict[str, str]:
        """By column, for those that need judging. `rows` are the node's, if there is one."""
        if node and node.kind in ("source", "seed"):
            return {}
        return {column.name: sql for column in columns if (sql := self._query(rows, column, node))}

    def suspects(self, rows: str, columns: Iterable[Column], node: Node | None) -> list[str]:
        """The columns in which most distinct values may be personal."""
        counts = {name: self._database.scan(sql)[0] for name, sql in self.queries(rows, columns, node).items()}
        return [name for name, (values, suspect) in counts.items() if suspect and 2 * suspect >= values]

    def _query(self, rows: str, column: Column, node: Node | None) -> str | None:
        kind = _kind(column)
        if kind == "boolean" or (node and self._project.session.config.clears(node.dbt.name, column.name)):
            return None
        marked = [*self._marked_inputs, *(self._marked_on_the_way(node) if node else ())]
        personal = [found for found in marked if _kind(found[1]) == kind]
        told = self._explain(node, column.name) if node and personal else _Explanation(copied=False)
        # A computed number or date can equal anything by chance.
        if not personal or not (told.copied or kind == "words"):
            return None
        written = {word for sql in told.code for word in re.findall(r"'\s*([^\s',@]+)", sql.lower())}
        # A plain copy is suspect where its origin lacks the value; anything else where a personal column has it.
        by_absence = self._same_sources and told.copied and told.columns and not told.keeps_history
        own = [found for found in told.columns if _kind(found[1]) == kind]
        others = [] if by_absence else self._readable(personal)
        parts = [(0, (rows, column)), *((1, found) for found in own), *((2, found) for found in others)]
        words = " union all ".join(f"select {tag} as tag, word from {self._words(*found)}" for tag, found in parts)
        has = "max(case when tag = {} then 1 else 0 end)".format
        suspect = ["explained = 0", "1 = 1" if by_absence else "personal = 1 and length(word) > 1"]
        suspect += [f"word not in ({', '.join(map(self._database.literal, sorted(written)))})"] if written else []
        return (
            f"select count(*), sum(case when {' and '.join(suspect)} then 1 else 0 end)"
            f" from (select word, {has(1)} as explained, {has(2)} as personal from ({words}) as dex_tagged"
            " group by word having min(tag) = 0) as dex_judged"
        )

    def _readable(self, columns: Sequence[Stored]) -> list[Stored]:
        self._database.on_threads(self._database.columns_of, sorted({table for table, _ in columns}))
        return [found for found in columns if self._database.columns_of(found[0])]

    def _words(self, rows: str, column: Column) -> str:
        name = self._database.quote(column.name)
        sql = f"select distinct {self._database.warehouse.as_text(name, column.type)} as v from {rows}"
        plain, word = self._expressions
        sql = f"select {plain} as plain from ({sql} where {name} is not null) as dex_values"
        return f"(select {word} as word from (select plain as v from ({sql}) as dex_plain) as dex_text) as dex_words"

    @cached_property
    def _expressions(self) -> list[str]:
        return [sqlglot.transpile(sql, "duckdb", self._database.warehouse.dialect or "")[0] for sql in (_PLAIN, _WORD)]

    def _explain(self, node: Node, name: str) -> _Explanation:
        told, steps, config = _Explanation(), [(node, name.lower())], self._project.session.config
        for current, column in steps:
            if current.kind in ("source", "seed") or config.clears(current.dbt.name, column):
                found = [each for each in self._database.stored_columns(current) or () if each.name.lower() == column]
                told.columns += [(current.dbt.relation_name, each) for each in found]
                told.copied &= bool(found)
                continue
            made, links = self._origins.field(current, column), self._origins.made_from(current, column)
            told.copied &= bool(made and links and not made.unknown) and all(how == "copied" for *_, how in links)
            told.keeps_history |= current.materialized in ("incremental", "snapshot")
            told.code.append(self._project.bind(current).sql or current.code)
            steps += {(parent, theirs.lower()) for parent, theirs, how in links if how != "counted"} - set(steps)
        told.columns.sort(key=repr)
        return told

    @cached_property
    def _marked_inputs(self) -> list[Stored]:
        """Of every source and seed: earlier code may have read one that today's does not."""
        inputs = [node for node in self._project.nodes.values() if node.kind in ("source", "seed")]
        inputs = [node for node in inputs if node.dbt.relation_name]
        columns = self._database.columns_of_all({node.dbt.relation_name: node.relation for node in inputs})
        return [found for node in inputs for found in self._marked(node, columns[node.dbt.relation_name])]

    def _marked_on_the_way(self, node: Node) -> list[Stored]:
        """Personal data that a model above first names as such, as when it takes it out of JSON."""
        above, known = [node], {column.name.lower() for _, column in self._marked_inputs}
        for current in above:
            above += [parent for parent in self._project.parents(current) if parent.has_columns and parent not in above]
        marked = (each for model in above for each in self._marked(model, self._database.stored_columns(model) or ()))
        found = {each[1].name.lower(): each for each in marked}
        return [each for name, each in found.items() if name not in known]

    def _marked(self, node: Node, stored: Sequence[Column]) -> Sequence[Stored]:
        return [(node.dbt.relation_name, column) for column in stored if is_marked(self._project, node, column)]


def _kind(column: Column) -> str:
    kind = family(column.type)
    return "words" if may_hold_words(column.type) else {"float": "number", "timestamp": "date"}.get(kind, kind)
