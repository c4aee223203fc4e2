"""What our own queries need before a warehouse takes them, although dbt's statements do not."""

from collections.abc import Callable
from typing import TypeVar

from dbt_dex.base.errors import QueryError
from dbt_dex.sql.effects import Name
from dbt_dex.sql.headers import definitions_for
from dbt_dex.sql.queries import replace_relations
from dbt_dex.sql.recursion import with_recursion_on_top
from dbt_dex.warehouses.description import Warehouse

Answer = TypeVar("Answer")


class Rewriting:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self.filtered: dict[Name, tuple[str, str]] = {}
        """The tables that can be read only with a filter, each with its name in SQL and the column."""

    def sendable(self, sql: str, *, filtering: bool = True) -> str:
        dialect = self._warehouse.dialect
        # The filter keeps every row. A hidden column would be lost by it, and whoever names one filters by it.
        whole = {
            name: f"(select * from {table} where {column} is null or {column} is not null)"
            for name, (table, column) in (list(self.filtered.items()) if filtering else ())
            if not (column.startswith("_PARTITION") and "_partition" in sql.lower())
        }
        sql = replace_relations(sql, whole, dialect)[0] if whole else sql
        sql = with_recursion_on_top(sql, dialect) if self._warehouse.recursion_on_top else sql
        return definitions_for(sql) + sql if self._warehouse.runs_scripts else sql

    def keeps_lines(self, sql: str) -> bool:
        """Whether the line of an error can be trusted, once a select has been put inside one of ours."""
        moves = self._warehouse.recursion_on_top and "recursive" in sql.lower()
        return not (moves or definitions_for(sql))

    def sending(self, sql: str, send: Callable[[str], Answer]) -> Answer:
        while True:
            try:
                return send(self.sendable(sql))
            except QueryError as error:
                wanted = self._warehouse.filter_wanted(str(error))
                if not (wanted and self.filter(*wanted)):
                    raise

    def filter(self, table: str, column: str) -> bool:
        """Returns whether that is news."""
        name = tuple(table.replace("`", "").lower().split("."))
        is_new = name not in self.filtered
        self.filtered.setdefault(name, (table, column))
        return is_new
