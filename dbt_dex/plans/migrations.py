"""Deploy steps that change a stored table in place."""

from collections.abc import Callable

from dbt_dex.base.deploy import Step
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.project import Project

Migration = Callable[[str], Step]
"""A step, given the table's name."""


class Migrations:
    def __init__(self, project: Project, node: Node) -> None:
        self._node, self._quote, self._warehouse = node, project.database.quote, project.database.warehouse
        self._is_prepared = False

    def altering(self, how: str, why: str) -> Migration:
        return lambda table: Step("alter", f"alter table {table} {how}", why, [self._node.id])

    def setting(self, how: str, why: str) -> Migration:
        return lambda table: Step("update", f"update {table} set {how} where 1 = 1", why, [self._node.id])

    def adding(self, column: Column, why: str) -> Migration:
        return self.altering(f"add column {self._quote(column.name)} {column.type}", why)

    def renaming(self, old: str, new: str) -> list[Migration]:
        why = f"Rename `{old}` in the stored table of `{self._node.name}`, which keeps its values."
        return [*self._preparing(), self._renamed(old, new, why)]

    def converting(self, column: Column) -> list[Migration]:
        name, why = self._quote(column.name), f"Convert the history of `{column.name}` in `{self._node.name}`."
        converted = f"cast({name} as {column.type})"
        if self._warehouse.converts_columns:
            return [self.altering(f"alter column {name} type {column.type} using {converted}", why)]
        spare = Column(self._warehouse.folded("dex_converted"), column.type)
        return [
            *self._preparing(),
            self.adding(spare, f"Make room to convert `{column.name}`."),
            self.setting(f"{self._quote(spare.name)} = {converted}", why),
            self.altering(f"drop column {name}", f"Drop the old `{column.name}`."),
            self._renamed(spare.name, column.name, "Give the converted column its name."),
        ]

    def filling(self, table: str, source: str, matched: str, values: str, why: str) -> Step:
        """The table is `t`, and the select `s`."""
        command = f"update {table} as t set {values} from ({source}) as s where {matched}"
        if not self._warehouse.updates_from:
            command = (
                f"merge into {table} as t using ({source}) as s on {matched} when matched then update set {values}"
            )
        return Step("update", command, why, [self._node.id])

    def _renamed(self, old: str, new: str, why: str) -> Migration:
        return self.altering(f"rename column {self._quote(old)} to {self._quote(new)}", why)

    def _preparing(self) -> list[Migration]:
        needed, self._is_prepared = None if self._is_prepared else self._warehouse.before_column_changes, True
        if not needed:
            return []
        why = f"Let the columns of `{self._node.name}` be renamed and dropped. {needed[1]}"
        return [lambda table: Step("alter", needed[0].format(table), why, [self._node.id])]
