"""Judges values in the warehouse before any is shown. A table may have been built from code that is gone, so
lineage alone cannot clear it. Only counts leave the warehouse."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import sqlglot

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.personal import personal_columns
from dbt_dex.files.dbt_package import aliased
from dbt_dex.rows.column_origins import Origins
from dbt_dex.sql.type_families import family, may_hold_words

Stored = tuple[str, Column]
"""Something to put after `from`, and one of its columns."""

_COLUMNS_IN_A_QUERY = 40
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


@dataclass(frozen=True)
class _Question:
    """A plain copy is suspect where its origins lack a value; anything else where a personal column has it too."""

    column: Column
    origins: list[Stored]
    written: set[str]
    """The words that the code itself holds."""
    personal: list[Stored] | None
    """`None` for a plain copy."""


class Screen:
    def __init__(self, origins: Origins, *, same_sources: bool = True) -> None:
        """With the `same_sources`, the rows were made from those that this target reads now."""
        self._same_sources = same_sources
        self._origins, self._project, self._database = origins, origins.project, origins.project.database
        self._marked_on_the_way = cache(self._find_marked_on_the_way)

    def queries(self, rows: str, columns: Iterable[Column], node: Node | None) -> list[str]:
        """What `suspects` would scan. `rows` are the node's, if there is one."""
        return [self._sql(rows, batch) for batch in self._batches(columns, node)]

    def suspects(self, rows: str, columns: Iterable[Column], node: Node | None) -> list[str]:
        """The columns in which most distinct values may be personal."""
        return [
            batch[int(at)].column.name
            for batch in self._batches(columns, node)
            for at, values, suspect in sorted(self._database.scan(self._sql(rows, batch)))
            if suspect and 2 * suspect >= values
        ]

    def _batches(self, columns: Iterable[Column], node: Node | None) -> list[list[_Question]]:
        if node and node.kind in ("source", "seed"):
            return []
        questions = [question for column in columns if (question := self._question(column, node))]
        return [questions[at : at + _COLUMNS_IN_A_QUERY] for at in range(0, len(questions), _COLUMNS_IN_A_QUERY)]

    def _question(self, column: Column, node: Node | None) -> _Question | None:
        kind = _kind(column)
        if kind == "boolean" or (node and self._project.session.config.clears(node.bare_name, column.name)):
            return None
        marked = [*self._marked_inputs, *(self._marked_on_the_way(node) if node else ())]
        personal = [found for found in marked if _kind(found[1]) == kind]
        told = self._explain(node, column.name) if node and personal else _Explanation(copied=False)
        # A computed number or date can equal anything by chance.
        if not personal or not (told.copied or kind == "words"):
            return None
        written = {word for sql in told.code for word in re.findall(r"'\s*([^\s',@]+)", sql.lower())}
        by_absence = self._same_sources and told.copied and told.columns and not told.keeps_history
        origins = [found for found in told.columns if _kind(found[1]) == kind]
        return _Question(column, origins, written, None if by_absence else personal)

    def _sql(self, rows: str, questions: Sequence[_Question]) -> str:
        """Each column's place, its number of words and of suspect ones. The personal columns are read once for all."""
        kinds = sorted({_kind(question.column) for question in questions})
        parts, suspect = list[tuple[str, Stored]](), []
        for at, question in enumerate(questions):
            labels = f"{at} as place, {kinds.index(_kind(question.column))} as kind"
            parts += [(f"{labels}, 0 as origin", (rows, question.column))]
            parts += [(f"{labels}, 1 as origin", found) for found in question.origins]
            tests = [f"place = {at}", *(["personal = 1 and length(word) > 1"] if question.personal else [])]
            written = ", ".join(map(self._database.literal, sorted(question.written)))
            suspect.append(" and ".join([*tests, *([f"word not in ({written})"] if written else [])]))
        words = f"select place, kind, word, max(origin) as explained from {self._words('place, kind, origin', parts)}"
        words = f"({words} group by place, kind, word having min(origin) = 0) as dex_judged"
        personal = self._readable(list(dict.fromkeys(found for each in questions for found in each.personal or ())))
        labelled = [(f"{kinds.index(_kind(found[1]))} as kind", found) for found in personal]
        theirs = "select -1 as their_kind, '' as their_word, 0 as personal"
        if labelled:
            theirs = "select distinct kind as their_kind, word as their_word, 1 as personal"
            theirs += f" from {self._words('kind', labelled)}"
        return (
            f"select place, count(*), sum(case when explained = 0 and ({' or '.join(suspect)}) then 1 else 0 end)"
            f" from {words} left join ({theirs}) as dex_personal on kind = their_kind and word = their_word"
            " group by place"
        )

    def _readable(self, columns: Sequence[Stored]) -> list[Stored]:
        self._database.on_threads(self._database.columns_of, sorted({table for table, _ in columns}))
        return [found for found in columns if self._database.columns_of(found[0])]

    def _words(self, labels: str, parts: Iterable[tuple[str, Stored]]) -> str:
        def values(labelled: str, rows: str, column: Column) -> str:
            name = self._database.quote(column.name)
            text = self._database.warehouse.as_text(name, column.type)
            found = f"select distinct {text} as dex_value from {aliased(rows)} where {name} is not null"
            return f"select {labelled}, dex_value as v from ({found}) as dex_distinct"

        plain, word = self._expressions
        sql = " union all ".join(values(labelled, *stored) for labelled, stored in parts)
        sql = (
            f"select {labels}, plain as v from (select {labels}, {plain} as plain from ({sql}) as dex_all) as dex_plain"
        )
        return f"(select {labels}, {word} as word from ({sql}) as dex_text) as dex_words"

    @cached_property
    def _expressions(self) -> list[str]:
        return [sqlglot.transpile(sql, "duckdb", self._database.warehouse.dialect or "")[0] for sql in (_PLAIN, _WORD)]

    def _explain(self, node: Node, name: str) -> _Explanation:
        told, steps, config = _Explanation(), [(node, name.lower())], self._project.session.config
        for current, column in steps:
            if current.kind in ("source", "seed") or config.clears(current.bare_name, column):
                found = [each for each in self._database.stored_columns(current) or () if each.name.lower() == column]
                told.columns += [(current.relation_name, each) for each in found]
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
        inputs = [node for node in inputs if node.relation_name]
        columns = self._database.columns_of_all({node.relation_name: node.relation for node in inputs})
        return [found for node in inputs for found in self._marked(node, columns[node.relation_name])]

    def _find_marked_on_the_way(self, node: Node) -> list[Stored]:
        """Personal data that a model above first names as such, as when it takes it out of JSON."""
        above, known = [node], {column.name.lower() for _, column in self._marked_inputs}
        for current in above:
            above += [parent for parent in self._project.parents(current) if parent.has_columns and parent not in above]
        marked = (each for model in above for each in self._marked(model, self._database.stored_columns(model) or ()))
        found = {each[1].name.lower(): each for each in marked}
        return [each for name, each in found.items() if name not in known]

    def _marked(self, node: Node, stored: Sequence[Column]) -> Sequence[Stored]:
        return [(node.relation_name, column) for column in personal_columns(self._project, node, stored)]


def _kind(column: Column) -> str:
    kind = family(column.type)
    return "words" if may_hold_words(column.type) else {"float": "number", "timestamp": "date"}.get(kind, kind)
