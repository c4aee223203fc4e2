"""Finds a filter that compares a column with a text that no row has, and the real value nearest to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.screening import Screen
from dbt_dex.sql.blocks import Block, Outline
from dbt_dex.sql.splices import Span
from dbt_dex.sql.type_families import family

MOST_VALUES = 200


@dataclass(frozen=True)
class Miss:
    column: str
    literal: str
    nearest: str | None
    offset: int


def misses(
    origins: Origins, node: Node, outline: Outline, block: Block, term: Span, runnable: Callable[[str], str]
) -> Iterator[Miss]:
    database = origins.project.database
    tokens = outline.tokens_in(term)
    operator = next((at for at, token in enumerate(tokens) if token.key in ("=", "<>", "!=", "in", "not")), 0)
    subject, rest = tokens[:operator], tokens[operator:]
    plain = subject and all(token.kind in ("word", "quoted") or token.key == "." for token in subject)
    literals = [token for token in rest if token.kind == "string"]
    only_literals = all(
        token.kind == "string" or token.key in ("=", "<>", "!=", "in", "not", "(", ")", ",") for token in rest
    )
    if not (plain and literals and only_literals and term in block.filters["where"]):
        return
    column = outline.text((subject[0].start, subject[-1].end))
    select = block.within(f"select {column} as dex_value {outline.text(block.clauses['from'])}")
    rows = f"({runnable(select)}) as dex_values"
    written = [outline.text((token.start, token.end)) for token in literals]
    counts = "".join(f", sum(case when dex_value = {text} then 1 else 0 end)" for text in written)
    try:
        described = database.describe(runnable(select))
        if family(described[0].type) != "text":
            return
        filled, *found = database.scan(f"select count(dex_value){counts} from {rows}")[0]
        absent = [token for token, count in zip(literals, found, strict=True) if filled and not count]
        if not absent or origins.selects_personal(select, node) or Screen(origins).suspects(rows, described, None):
            return
        domain = database.scan(
            f"select distinct dex_value from {rows} where dex_value is not null limit {MOST_VALUES + 1}"
        )
    except QueryError:
        return  # The model's own measurement says what is wrong.
    values = {str(value).strip().lower(): str(value) for (value,) in domain} if len(domain) <= MOST_VALUES else {}
    values = {key: value for key, value in values.items() if database.redact(value) == value}
    for token in absent:
        nearest = get_close_matches(token.text.strip().lower(), values, n=1, cutoff=0.6)
        nearest = [key for key in nearest if values[key] not in (literal.text for literal in literals)]
        # Excluding what is not there is harmless, unless it was meant for something that is.
        if nearest or (rest[0].key in ("=", "in") and len(absent) == len(literals)):
            yield Miss(subject[-1].text, token.text, values[nearest[0]] if nearest else None, token.start)


def miss_finding(project: Project, node: Node, sql: str, miss: Miss) -> Finding:
    message = f"The {node.label} compares `{miss.column}` with '{miss.literal}', which no row has."
    fix = f"Did you mean '{miss.nearest}'?" if miss.nearest else None
    data = {"literal": miss.literal, "nearest": miss.nearest}
    where = project.locate_in_sql(node, sql, miss.offset, miss.literal)
    return Finding("filter_matches_nothing", "warning", message, fix, column=miss.column, data=data, **where)
