"""A seed as a select, with the names and types that `dbt seed` would give it."""

import csv
from typing import Any

from dbt_common.clients import agate_helper

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Node
from dbt_dex.engine.graph import ProjectGraph

MAX_ROWS = 5_000
_ROWS_PER_UNION = 100  # Warehouses limit how deep an expression may nest.


class Seeds:
    def __init__(self, project: ProjectGraph) -> None:
        self._project, self._database = project, project.database
        self._tables: dict[str, Any] = {}

    def shape(self, seed: Node) -> str:
        """A select with the seed's columns. Inferring types reads the whole file, so a loaded table is preferred."""
        stored = None if seed.id in self._project.unbuilt else self._database.stored_columns(seed)
        if stored and [column.name.lower() for column in stored] == self._header(seed):
            return f"select * from {seed.relation_name}"
        return self._selects(seed, [[None] * len(self._table(seed).column_names)])[0]

    def rows(self, seed: Node, *, whole: bool = False) -> str:
        if whole and len(self._table(seed).rows) > MAX_ROWS:
            raise QueryError(f"the seed `{seed.name}` is too large to stand in for its table; run `dbt-dex seed`")
        selects = self._selects(seed, self._table(seed).rows[:MAX_ROWS]) or [f"{self.shape(seed)} limit 0"]
        chunks = (selects[at : at + _ROWS_PER_UNION] for at in range(0, len(selects), _ROWS_PER_UNION))
        return " union all ".join(f"select * from ({' union all '.join(chunk)}) as dex_rows" for chunk in chunks)

    def _selects(self, seed: Node, rows: Any) -> list[str]:
        adapter, table, config = self._database.adapter, self._table(seed), seed.dbt.config
        columns = [
            (
                adapter.quote_seed_column(name, config.quote_columns),
                config.column_types.get(name) or adapter.convert_type(table, at),
            )
            for at, name in enumerate(table.column_names)
        ]

        def cell(value: Any, name: str, kind: str) -> str:
            if value is None:
                return f"{self._database.warehouse.typed_null(kind)} as {name}"
            return f"cast({self._database.literal(str(value))} as {kind}) as {name}"

        return ["select " + ", ".join(cell(v, *column) for v, column in zip(row, columns, strict=True)) for row in rows]

    def _header(self, seed: Node) -> list[str]:
        with self._project.seed_file(seed).open(encoding="utf-8-sig", newline="") as file:
            return [name.lower() for name in next(csv.reader(file, delimiter=seed.dbt.config.delimiter), [])]

    def _table(self, seed: Node) -> Any:
        if seed.id not in self._tables:
            config = seed.dbt.config
            self._tables[seed.id] = agate_helper.from_csv(
                str(self._project.seed_file(seed)), config.column_types, config.delimiter
            )
        return self._tables[seed.id]
