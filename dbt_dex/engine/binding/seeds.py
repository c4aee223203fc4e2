"""A seed as a select, with the names and types that `dbt seed` would give it, and whether it would load."""

import csv
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from dbt_common.clients import agate_helper

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.results import Problem
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.warehouse.masking import silenced
from dbt_dex.warehouses.seed_files import SeedFile, without_constraints

MAX_ROWS = 5_000
_ROWS_PER_UNION = 100  # Warehouses limit how deep an expression may nest.
_LOADING = r"(^|__)(load_csv_rows|create_csv_table)$|^materialization_seed_"


class Seeds:
    def __init__(self, project: ProjectGraph) -> None:
        self._project, self._database = project, project.database
        self._tables: dict[str, Any] = {}

    def shape(self, seed: Node) -> str:
        """A select with the seed's columns. Inferring types reads the whole file, so a loaded table is preferred."""
        stored = None if seed.id in self._project.unbuilt else self._database.stored_columns(seed)
        if stored and [column.name.lower() for column in stored] == self.header(seed):
            return f"select * from {seed.relation_name}"
        return self._selects(seed, [[None] * len(self._table(seed).column_names)])[0]

    def is_large(self, seed: Node) -> bool:
        """Whether it is too long to be written into a query."""
        with self._project.seed_file(seed).open("rb") as file:
            return sum(1 for _ in islice(file, MAX_ROWS + 2)) > MAX_ROWS + 1

    def rows(self, seed: Node, *, whole: bool = False) -> str:
        if whole and len(self._table(seed).rows) > MAX_ROWS:
            raise QueryError(f"the seed `{seed.name}` is too large to stand in for its table; run `dbt-dex seed`")
        selects = self._selects(seed, self._table(seed).rows[:MAX_ROWS]) or [f"{self.shape(seed)} limit 0"]
        chunks = (selects[at : at + _ROWS_PER_UNION] for at in range(0, len(selects), _ROWS_PER_UNION))
        return " union all ".join(f"select * from ({' union all '.join(chunk)}) as dex_rows" for chunk in chunks)

    def why_unloadable(self, seed: Node, stored: Sequence[Column] | None = None) -> Problem | None:
        """Why `dbt seed` would fail, on a new table or on a `stored` one. Raises `QueryError` if that is not known."""
        project, loader = self._project, f"{self._database.type}__load_csv_rows"
        calls = project.macro_calls
        for key in calls.code.keys() - calls.built_in:
            if key.split(".")[1] == project.name and re.search(_LOADING, name := key.rpartition(".")[2]):
                raise QueryError(f"the project loads seeds in its own way, with `{name}`")
        file = SeedFile(
            project.seed_file(seed).resolve(),
            seed.config,
            self._columns(seed) if stored is None else stored,
            self._table(seed).column_names,
            self._table(seed).rows,
            next((calls.code[key] for key in calls.built_in if key.endswith(f".{loader}")), ""),
        )
        with silenced(self._database.thread):  # The warehouse's errors quote the values.
            fault = self._database.warehouse.seed_fault(self._database, file)
        return Problem("seed_invalid", fault.message, fault.fix, fault.column, fault.line) if fault else None

    def _columns(self, seed: Node) -> list[Column]:
        table, declared, inferred = self._table(seed), seed.dbt.config.column_types, self._database.adapter.convert_type
        return [Column(name, declared.get(name) or inferred(table, at)) for at, name in enumerate(table.column_names)]

    def _selects(self, seed: Node, rows: Any) -> list[str]:
        quote, quoting = self._database.adapter.quote_seed_column, seed.dbt.config.quote_columns
        columns = [(quote(each.name, quoting), without_constraints(each.type)) for each in self._columns(seed)]

        def cell(value: Any, name: str, kind: str) -> str:
            if value is None:
                return f"{self._database.warehouse.typed_null(kind)} as {name}"
            return f"cast({self._database.literal(str(value))} as {kind}) as {name}"

        return ["select " + ", ".join(cell(v, *column) for v, column in zip(row, columns, strict=True)) for row in rows]

    def header(self, seed: Node) -> list[str]:
        with self._project.seed_file(seed).open(encoding="utf-8-sig", newline="") as file:
            return [name.lower() for name in next(csv.reader(file, delimiter=seed.dbt.config.delimiter), [])]

    def _table(self, seed: Node) -> Any:
        if seed.id not in self._tables:
            config = seed.dbt.config
            self._tables[seed.id] = agate_helper.from_csv(
                str(self._project.seed_file(seed)), config.column_types, config.delimiter
            )
        return self._tables[seed.id]
