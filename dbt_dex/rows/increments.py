"""What an incremental model's SQL says of the rows that a run takes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.rendering import render
from dbt_dex.lineage.tracing import Tracer
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.comparison import Side
from dbt_dex.rows.declared import unique_key_of
from dbt_dex.rows.versions import keys_for
from dbt_dex.sql.clocks import CLOCK, with_clock_marked
from dbt_dex.sql.traces import Untraceable
from dbt_dex.sql.type_families import family

NAMED_LIKE_AN_UPDATE = re.compile(r"(?i)updat|modif|chang")
NAMED_LIKE_A_LOAD = re.compile(r"(?i)load|sync|ingest|insert|extract|etl|emitted|received")
_SERIAL = re.compile(r"(?i)(^|_)(id|key|sk|seq)$")
_TOKEN = re.compile(r"\w+|-")
_LOOKS_BACK = re.compile(r"-|interval|\w*(date|time|timestamp)_?(add|sub)\w*|add_\w+|subtract\w+")


def is_time(column: Column) -> bool:
    return family(column.type) in ("date", "timestamp")


def _is_stamp(name: str) -> bool:
    return bool(NAMED_LIKE_AN_UPDATE.search(name) or NAMED_LIKE_A_LOAD.search(name))


def keeps_rows(node: Node) -> bool:
    """Whether a run starts from what the last one left."""
    return node.kind == "snapshot" or (node.kind == "model" and node.materialized == "incremental")


def is_microbatch(node: Node) -> bool:
    return node.materialized == "incremental" and node.config.get("incremental_strategy") == "microbatch"


class Increments:
    def __init__(self, origins: Origins, node: Node) -> None:
        self._origins, self._node, self._project = origins, node, origins.project
        self._columns = origins.columns_of(node) or ()

    @cached_property
    def sql(self) -> str | None:
        """Of a run that finds the table there."""
        plain = self._node.kind == "model" and not (self._node.is_python or is_microbatch(self._node))
        return render(self._project, self._node, incremental=True) if plain else None

    @property
    def key(self) -> Sequence[str]:
        """What a run replaces rows by, or else what identifies one. It may be empty."""
        return unique_key_of(self._node) or next(keys_for(self._project, self._node, Side("", self._columns)), ())

    @cached_property
    def unstable(self) -> set[str]:
        """In lower case, the columns that no two builds share: the clock, and numbers that go on from the last."""
        node, found = self._node, self._origins.reading_the_clock(self._node)
        numbered = [each.name.lower() for each in self._columns if _SERIAL.search(each.name)]
        if node.materialized == "incremental" and numbered and self.sql and "max" in self._filter:
            with suppress(Untraceable):
                outputs = Tracer(self._project).trace(self.sql, node).outputs
                own = (each.name.lower() for each in outputs if any(origin.table == node.id for origin in each.origins))
                found |= set(own).intersection(numbered)
        return found

    @property
    def is_a_log(self) -> bool:
        """Whether it says that it keeps every version of a row."""
        return self._node.config.get("incremental_strategy") == "append"

    @property
    def captures_each_run(self) -> bool:
        """Whether it is meant to add all its rows again, with the time of the run."""
        return self.is_a_log and not self._filter and bool(self._origins.reading_the_clock(self._node))

    @property
    def looks_back(self) -> bool:
        return any(map(_LOOKS_BACK.fullmatch, self._filter))

    @cached_property
    def marks(self) -> list[Column]:
        """Its own columns by which it tells how far it has come, the likeliest first."""
        reads_itself = re.search(r"\bthis\b", self._project.macro_calls.with_own_macros(self._node.code))
        if not reads_itself or CLOCK in self._filter:
            return []
        named = [column for column in self._columns if column.name.lower() in self._filter]
        ordered = [column for column in named if family(column.type) == "number" and "max" in self._filter]
        return sorted([*filter(is_time, named)] or ordered, key=lambda each: not NAMED_LIKE_AN_UPDATE.search(each.name))

    @property
    def time(self) -> str | None:
        """The column by which its rows fall into periods, in lower case."""
        times = [each for each in (*self.marks, *self._columns) if is_time(each)]
        stated = (str(self._node.config.get("event_time")).strip('"`').lower(), *self.key)
        names = sorted((each.name.lower() for each in times), key=lambda name: (name not in stated, _is_stamp(name)))
        clocks = self._origins.reading_the_clock(self._node)
        return next(
            (name for name in names if name not in clocks and not self._origins.is_personal(self._node, name)), None
        )

    def arrivals(self) -> dict[Node, Column]:
        """For each input that its first mark is made from, the column in whose order rows are taken to arrive."""
        found: dict[Node, Column] = {}
        for mark in self.marks[:1]:
            for parent, name in self._stored_origins(self._node, mark.name):
                columns = (each for each in self._origins.columns_of(parent) or () if each.name.lower() == name.lower())
                if parent.relation and (alike := next((c for c in columns if is_time(c) == is_time(mark)), None)):
                    found.setdefault(parent, alike)
        return found

    def _stored_origins(self, node: Node, column: str) -> Iterator[tuple[Node, str]]:
        for parent, name, _ in self._origins.made_from(node, column):
            yield from self._stored_origins(parent, name) if parent.materialized == "ephemeral" else [(parent, name)]

    @cached_property
    def _filter(self) -> set[str]:
        """The words that only an incremental run has, less the table's name."""

        def words(sql: str | None) -> Counter[str]:
            bare = (sql or "").replace(self._node.relation_name, "")
            marked = with_clock_marked(bare, self._node.code, self._project.database.warehouse.dialect, False)
            return Counter(_TOKEN.findall(re.sub(r"--.*|'\d{4}-[^']*'", "", marked).lower()))

        return set(words(self.sql) - words(self._project.bind(self._node).sql))
