"""Decides whether a query that a person or an agent wrote may run, and whether its result may be shown."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, pairwise

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Column
from dbt_dex.explore.catalog import CLEAR, Catalog, ExploredTable
from dbt_dex.files.inputs import require_size
from dbt_dex.sql import traces
from dbt_dex.sql.blocks import Outline, with_limit
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.queries import is_alias, not_one_select
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.tokens import Unreadable, dotted_name, peek, tokenize

MAX_QUERY_BYTES = 100 * 2**10
_CALL = re.compile(
    r"""\{\{\s*(?:ref\(\s*['"]([^'"]+)['"]|source\(\s*['"]([^'"]+)['"]\s*,\s*['"]([^'"]+)['"])\s*\)\s*\}\}"""
)
_NOT_A_TABLE = ("lateral", "values", "include", "exclude")


@dataclass(frozen=True)
class Vetted:
    sql: str
    columns: tuple[Column, ...] = ()
    refusal: Finding | None = None
    touches_personal: bool = False


def vet(catalog: Catalog, given: str, rows: int) -> Vetted:
    """Check a query. Unless it is refused, its cost is authorized and its SQL is limited to `rows`."""
    require_size(len(given.encode(errors="replace")), "The query", MAX_QUERY_BYTES, "Make a model of it.")
    dialect = catalog.database.warehouse.dialect
    sql = _CALL.sub(lambda call: catalog.find(call[1] or f"{call[2]}.{call[3]}").sql, given.strip().rstrip(";"))
    if fault := not_one_select(sql, dialect):
        return Vetted(
            sql, refusal=Finding("not_a_select", "error", f"The query must be one read-only select, but {fault[0]}.")
        )
    try:
        sql = _with_project_names(catalog, sql)
    except Unreadable as error:
        return Vetted(sql, refusal=_untraceable(str(error)))
    read: dict[str, ExploredTable] = {}

    def tables(name: tuple[str, ...]) -> traces.InputTable | None:
        if not (table := _by_place(catalog, name)):
            return None
        table = read.setdefault(table.sql, table)
        return traces.InputTable(table.sql, [column.name for column in catalog.columns(table)])

    def shown(fields: Iterable[traces.Field]) -> list[tuple[ExploredTable, str]]:
        origins = sorted({origin for made in fields for origin in made.origins})
        return [(read[table], name) for table, name, how in origins if how != "counted" and table in read]

    def personal(fields: Iterable[traces.Field]) -> list[str]:
        return sorted({f"{table.name}.{name}" for table, name in shown(fields) if name in catalog.personal(table)})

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
    if turned := personal(traced.headings):
        message = f"The query would name columns after the values of {', '.join(turned)}, which is personal data."
        return Vetted(sql, refusal=Finding("personal_data", "error", message, "Use `group by`, and count it."))
    if any(made.unknown for made in traced.headings):
        return Vetted(sql, refusal=_untraceable("it is not known what its pivot's columns are named after"))
    if refusal := _screened(catalog, shown(traced.headings), sql) if traced.headings else None:
        return Vetted(sql, refusal=refusal)
    columns = catalog.database.describe(sql)
    outputs = traced.outputs_named([column.name for column in columns])
    for column, made in zip(columns, outputs, strict=True):
        if origins := personal([made]):
            message = f"`{column.name}` would show personal data or a secret, from {', '.join(origins)}."
            fix = f"Count it instead. {CLEAR}"
            return Vetted(sql, refusal=Finding("personal_data", "error", message, fix, column=column.name))
        if made.unknown:
            return Vetted(sql, refusal=_untraceable(f"it is not known what `{column.name}` is made from"))
    sql = with_limit(sql, rows, dialect)
    return Vetted(sql, columns, _screened(catalog, shown(outputs), sql), touched)


def _screened(catalog: Catalog, shown: list[tuple[ExploredTable, str]], sql: str) -> Finding | None:
    """Agree on the cost of the query and of judging the values that it would show, and judge them."""
    columns = {table: catalog.to_screen(table, [name for each, name in shown if each is table]) for table, _ in shown}
    judging = (catalog.screen.queries(table.sql, columns[table], table.node) for table in columns)
    if objection := catalog.project.authorize([sql, *chain.from_iterable(judging)]):
        return objection
    for table in columns:
        for name in catalog.screen.suspects(table.sql, columns[table], table.node):
            message = f"`{table.name}.{name}` may hold personal data: the project's code does not explain its values."
            fix = f"Build `{table.name}` and its parents again, with --full-refresh. " if table.node else ""
            return Finding("personal_data", "error", message, fix + CLEAR, column=name)
    return None


def _untraceable(reason: str) -> Finding:
    message = f"The query may show personal data: {reason}."
    return Finding("personal_data", "error", message, "Select named columns from the warehouse's tables.")


def _by_place(catalog: Catalog, name: tuple[str, ...]) -> ExploredTable | None:
    """The table that the warehouse would resolve a name to, if that is unambiguous."""
    for tables in catalog.searches():
        matches = [table for table in tables if f".{table.relation}".endswith(f".{'.'.join(name)}")]
        if len(name) > 1 and len({table.relation for table in matches}) == 1:
            return matches[-1]
    return None


def _with_project_names(catalog: Catalog, sql: str) -> str:
    """Let `orders` and `shop.orders` mean the model and the source of that name."""
    dialect = catalog.database.warehouse.dialect
    outline = Outline(sql, dialect)
    tokens = outline.tokens
    inputs = (each for block in outline.blocks for each in (block.source, *(join.input for join in block.joins)))
    starts = {each.span[0] for each in inputs if each}
    starts |= {after.start for token, after in pairwise(tokens) if token.key in ("pivot", "unpivot")}
    splices = []
    for at in (at for at, token in enumerate(tokens) if token.start in starts):
        name, end = dotted_name(tokens, at, dialect)
        is_table = peek(tokens, end).key != "(" and tokens[at].key not in _NOT_A_TABLE
        if is_table and 0 < len(name) < 3 and not (len(name) == 1 and name[0] in outline.queries):
            last = sql[tokens[end - 1].start : tokens[end - 1].end]
            alias = "" if is_alias(peek(tokens, end)) else f" as {last}"
            splices.append(Splice(tokens[at].start, tokens[end - 1].end, catalog.find(".".join(name)).sql + alias))
    return splice(sql, splices)
