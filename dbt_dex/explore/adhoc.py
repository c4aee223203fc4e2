"""Decides whether a query that a person or an agent wrote may run, and whether its result may be shown."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass

from dbt_dex.errors import DexError, QueryError
from dbt_dex.explore.catalog import Catalog, Table
from dbt_dex.findings import Finding
from dbt_dex.nodes import Column
from dbt_dex.sql import traces
from dbt_dex.sql.blocks import Outline
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.queries import not_one_select
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.tokens import tokenize

_CALL = re.compile(
    r"""\{\{\s*(?:ref\(\s*['"]([^'"]+)['"]|source\(\s*['"]([^'"]+)['"]\s*,\s*['"]([^'"]+)['"])\s*\)\s*\}\}"""
)
_CLEAR = "Count it instead. If it is not personal, a person can list it under `pii_overrides` in .dex/config.yml."


@dataclass(frozen=True)
class Vetted:
    sql: str
    columns: tuple[Column, ...] = ()
    refusal: Finding | None = None
    touches_personal: bool = False


def vet(catalog: Catalog, given: str) -> Vetted:
    dialect = catalog.database.warehouse.dialect
    sql = _CALL.sub(lambda call: catalog.find(call[1] or f"{call[2]}.{call[3]}").sql, given.strip().rstrip(";"))
    if fault := not_one_select(sql, dialect):
        return Vetted(
            sql, refusal=Finding("not_a_select", "error", f"The query must be one read-only select, but {fault[0]}.")
        )
    sql = _with_project_names(catalog, sql)
    read: dict[str, Table] = {}

    def tables(name: tuple[str, ...]) -> traces.Table | None:
        with suppress(DexError):
            table = _by_place(catalog, name)
            read[table.sql] = table
            return traces.Table(table.sql, [column.name for column in catalog.columns(table)])
        return None

    def personal(origins: frozenset[traces.Origin]) -> list[str]:
        shown = (
            (read[origin.table], origin.column)
            for origin in origins
            if origin.how != "counted" and origin.table in read
        )
        return sorted(f"{table.name}.{name}" for table, name in shown if name in catalog.personal(table))

    try:
        traced = trace(sql, dialect, tables)
    except traces.Untraceable as error:
        catalog.database.describe(sql)  # If the warehouse rejects it too, its words help more.
        return Vetted(sql, refusal=_untraceable(str(error)))
    touched = any(catalog.personal(table) for table in read.values())
    if touched and any(
        re.fullmatch(r"#|\$\d*", token.text) for token in tokenize(sql, dialect) if token.kind != "string"
    ):
        return Vetted(sql, refusal=_untraceable("it picks a column by its position"))
    # A pivot turns values into column names, and even describing it reads them.
    if (
        touched
        and re.search(r"(?i)\bpivot", sql)
        and personal(traced.result.row_origins.union(*(f.origins for f in traced.fields)))
    ):
        return Vetted(
            sql,
            refusal=Finding(
                "personal_data", "error", "The query pivots a table with personal data.", "Use `group by`."
            ),
        )
    columns = catalog.database.describe(sql)
    for column, made in zip(columns, traced.outputs_named([column.name for column in columns]), strict=True):
        if shown := personal(made.origins):
            message = f"`{column.name}` would show personal data, from {', '.join(shown)}."
            return Vetted(sql, refusal=Finding("personal_data", "error", message, _CLEAR, column=column.name))
        if made.unknown:
            return Vetted(sql, refusal=_untraceable(f"it is not known what `{column.name}` is made from"))
    return Vetted(sql, columns, touches_personal=touched)


def _untraceable(reason: str) -> Finding:
    message = f"The query may show personal data: {reason}."
    return Finding("personal_data", "error", message, "Select named columns from the warehouse's tables.")


def _by_place(catalog: Catalog, name: tuple[str, ...]) -> Table:
    """The table that the warehouse would take a name for. One that could be several is none."""
    for tables in catalog.searches():
        matches = [table for table in tables if f".{table.relation}".endswith(f".{'.'.join(name)}")]
        if len(name) > 1 and len({table.relation for table in matches}) == 1:
            return matches[-1]
    raise QueryError("unknown table")


def _with_project_names(catalog: Catalog, sql: str) -> str:
    """Let `orders` and `shop.orders` mean the model and the source of that name."""
    outline = Outline(sql, catalog.database.warehouse.dialect)
    inputs = [
        found for block in outline.blocks for found in (block.source, *(join.input for join in block.joins)) if found
    ]
    splices = []
    for found in inputs:
        if 0 < len(found.name) < 3 and not outline.behind(found):
            table = catalog.find(".".join(found.name))
            splices.append(Splice(*found.span, f"{table.sql} as {found.alias}"))
    return splice(sql, splices)
