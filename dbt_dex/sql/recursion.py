"""For warehouses that take `with recursive` only at the start of a statement. We put selects inside others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dbt_dex.sql.effects.statement import Statement, statement_of
from dbt_dex.sql.queries import is_alias
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.tables import tables_named
from dbt_dex.sql.tokens import Token, Unreadable, peek


@dataclass(frozen=True)
class _Clause:
    """One `with`. Positions are those of tokens."""

    start: int
    definitions: list[tuple[int, int]]
    """The name and the closing bracket of each."""
    end: int
    """Of the query that it belongs to."""
    recursive: bool

    def contains(self, other: "_Clause") -> bool:
        return self.start <= other.start < self.end


def nested_recursion(sql: str, dialect: str | None) -> int | None:
    """The offset of a `with recursive` that does not start the query."""
    tokens = (s := _read(sql, dialect)).tokens
    first = next((at for at, token in enumerate(tokens) if token.key in ("select", "with")), None)
    return next((tokens[each.start].start for each in _clauses(s) if each.recursive and each.start != first), None)


def with_recursion_on_top(sql: str, dialect: str | None) -> str:
    """The same query. Each `with` that is or holds a recursive one moves to the start, under names of its own."""
    if nested_recursion(sql, dialect) is None:
        return sql
    s = _read(sql, dialect)
    tokens, clauses = s.tokens, list(_clauses(s))
    moved = [each for each in clauses if any(other.recursive and each.contains(other) for other in clauses)]
    names = {at: f"dex_with_{at}" for clause in moved for at, _ in clause.definitions}
    edits = [(tokens[at].start, tokens[at].end, name) for at, name in names.items()]
    for at, definition in _readers(sql, dialect, tokens, clauses):
        if definition in names:
            token = tokens[at]
            alias = "" if is_alias(peek(tokens, at + 1)) else f" as {sql[token.start : token.end]}"
            edits.append((token.start, token.end, names[definition] + alias))
    edits += [(tokens[each.start].start, tokens[each.definitions[-1][1]].end, "") for each in moved]

    def text(start: int, end: int) -> str:
        kept, reached = [], start
        for edit in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
            if reached <= edit[0] and edit[1] <= end:
                kept.append(Splice(edit[0] - start, edit[1] - start, edit[2]))
                reached = edit[1]
        return splice(sql[start:end], kept)

    # A definition needs those inside it and those before it, and all of these end earlier.
    spans = sorted((span for clause in moved for span in clause.definitions), key=lambda span: span[1])
    listed = ",\n".join(text(tokens[name].start, tokens[end].end) for name, end in spans)
    query = next(token.start for token in tokens if token.key in ("select", "with", "("))
    return f"{sql[:query]}with recursive {listed}\n{text(query, len(sql))}"


def _read(sql: str, dialect: str | None) -> Statement:
    try:
        return statement_of(sql if "recursive" in sql.lower() else "", dialect)
    except Unreadable:
        return statement_of("", dialect)


def _clauses(s: Statement) -> Iterator[_Clause]:
    tokens, opened = s.tokens, list[int]()
    for start, token in enumerate(tokens):
        opened = [*opened, start] if token.key == "(" else opened[:-1] if token.key == ")" else opened
        if token.key != "with":
            continue
        recursive, definitions = peek(tokens, start + 1).key == "recursive", list[tuple[int, int]]()
        name = start + 1 + recursive
        while not definitions or peek(tokens, name - 1).key == ",":
            at = s.closing(name + 1) + 1 if peek(tokens, name + 1).key == "(" else name + 1
            if (peek(tokens, at).key, peek(tokens, at + 1).key) != ("as", "("):
                break
            definitions.append((name, min(s.closing(at + 1), len(tokens) - 1)))
            name = definitions[-1][1] + 2
        if definitions:
            yield _Clause(start, definitions, s.closing(opened[-1]) if opened else len(tokens), recursive)


def _readers(
    sql: str, dialect: str | None, tokens: Sequence[Token], clauses: Sequence[_Clause]
) -> Iterator[tuple[int, int]]:
    """Each table of one part that means a definition, with that definition's name."""
    starts = {table.start for table in tables_named(sql, dialect, jinja=False, with_ctes=True) if len(table.parts) == 1}
    for at, token in enumerate(tokens):
        visible = (
            name
            for clause in reversed(clauses if token.start in starts else ())
            for name, end in clause.definitions
            if clause.start < at < clause.end and (clause.recursive or end < at)
        )
        if found := next((name for name in visible if tokens[name].text.lower() == token.text.lower()), None):
            yield at, found
