"""Writes `from a, b where a.k = b.k` as a join with a condition, which can then be measured as any other."""

from collections.abc import Callable, Sequence

from dbt_dex.sql.blocks import Outline
from dbt_dex.sql.splices import Span, Splice, splice
from dbt_dex.sql.traces import Use


def with_explicit_joins(outline: Outline, uses: Callable[[], Sequence[Use]]) -> str:
    """The `where` stays as it is, and so does each line's number."""
    blocks = [b for b in outline.blocks if b.filters["where"] and any(join.kind == "cross" for join in b.joins)]
    found, splices = uses() if blocks else (), []

    def tables(term: Span) -> set[str]:
        return {_bare(use.field.qualifier) for use in found if term[0] <= use.span[0] < term[1]}

    for block in blocks:
        terms = {term: tables(term) for term in block.filters["where"] if "select" not in outline.words(term)}
        seen = {_bare(block.source.alias)} if block.source else set()
        for join in block.joins:
            seen.add(own := _bare(join.input.alias))
            if join.kind != "cross" or not own:
                continue
            mine = [term for term, read in terms.items() if own in read and read <= seen]
            if not any(len(terms[term]) > 1 for term in mine):
                break  # What follows would be measured against a cross product.
            written = (_on_one_line(outline, term, found) for term in mine)
            condition = " and ".join(f"({text})" if " or " in text.lower() else text for text in written)
            splices += [Splice(*join.words, " inner join "), Splice(join.span[1], join.span[1], f" on {condition} ")]
    return splice(outline.sql, splices)


def _on_one_line(outline: Outline, term: Span, uses: Sequence[Use]) -> str:
    """Without comments, and with each column's table in front of it."""
    tables = {use.span[0]: f"{use.field.qualifier}." for use in uses if use.field.qualifier and not use.qualified}
    text, end = "", term[0]
    for token in outline.tokens_in(term):
        if token.start >= end:  # The words of one keyword share a place.
            text += " " if token.start > end else ""
            text += tables.get(token.start, "") + outline.text((token.start, token.end))
            end = token.end
    return text


def _bare(alias: str) -> str:
    return alias.strip('"`').lower()
