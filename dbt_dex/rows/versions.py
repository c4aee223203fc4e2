"""A model's rows before and after a change, as queries, although neither version may ever have been built."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.comparison import Comparison, Side
from dbt_dex.rows.declared import keys_of
from dbt_dex.sql.keys import stated_keys

_IMPLIES_A_KEY = re.compile(r"(?i)\b(group|distinct|row_number)\b")


class Version:
    """One state of the project. What the change reaches is computed from code; the rest is read where it is stored."""

    def __init__(self, project: Project, reached: Iterable[str], *, one_moment: bool = False) -> None:
        """It is compared at `one_moment` if the other side is computed in the same statement."""
        self.project, self._one_moment = project, one_moment
        # A snapshot's rows are its history, which its code cannot give.
        self._stand_ins = project.stand_ins({key for key in reached if not key.startswith("snapshot.")})

    def reading(self, sql: str, node: Node) -> str:
        """Make a select that is written against a node's parents runnable."""
        return self._stand_ins.select_from(sql, self._stand_ins.inputs(node), with_rows=True)[0]

    def borrowing(self, sql: str, node: Node, other: Version) -> str:
        """For SQL of the other state: inline the parents of this node that the other version does not read."""
        theirs = other.project.nodes[node.id].parents
        inputs = {name: parent for name, parent in self._stand_ins.inputs(node).items() if parent.id not in theirs}
        return self._stand_ins.inline(sql, inputs)

    def rows_of(self, node: Node) -> str:
        return self._stand_ins.rows_of(node)

    def computing(self, node: Node) -> str:
        """Its own select, also where its rows are stored."""
        return self.reading(self.project.bind(node).sql or "", node)

    def side(self, node: Node) -> Side | None:
        binding = self.project.bind(node)
        if not (binding.sql and binding.columns):
            return None
        return Side(self.rows_of(node), binding.columns)

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.project, one_moment=self._one_moment)


def comparison(project: Project, node: Node, old: Side, new: Side, ignore: Collection[str]) -> Comparison:
    """Compare by the model's own key: a declared one, or else the one that its SQL implies."""
    shared = {column.name.lower() for column in old.columns} & {column.name.lower() for column in new.columns}
    usable = shared - set(ignore)
    key = next((columns for columns in keys_for(project, node, new) if usable.issuperset(columns)), ())
    return Comparison(project.database, old, new, key, ignore)


def keys_for(project: Project, node: Node, side: Side) -> Iterator[Sequence[str]]:
    yield from (key.columns for key in keys_of(project, node) if not key.where)
    if configured := node.config.get("unique_key"):
        yield [name.lower() for name in ([configured] if isinstance(configured, str) else configured)]
    if node.kind == "model" and (sql := project.bind(node).sql) and _IMPLIES_A_KEY.search(sql):
        names = [column.name.lower() for column in side.columns]
        # A key of all the columns would only hide which of them changed.
        yield from (
            key for key in stated_keys(sql, project.database.warehouse.dialect, names).values() if len(key) < len(names)
        )
