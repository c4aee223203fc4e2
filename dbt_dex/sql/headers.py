"""Makes a BigQuery select stand without the script around it: variables and temporary functions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from hashlib import sha256

from dbt_dex.sql.calls import lone_columns, text_of
from dbt_dex.sql.effects.statement import Statement, statement_of
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.tokens import Unreadable, split_statements

_DIALECT = "bigquery"
# Two versions of a model meet in one query, so a function is named after its definition. Hence one list serves all.
_DEFINITIONS: dict[str, str] = {}


@dataclass
class Header:
    variables: dict[str, str] = field(default_factory=dict)
    """An expression for each."""
    functions: dict[str, str] = field(default_factory=dict)
    """Our name for each."""

    def applied(self, sql: str, free: Collection[int]) -> str:
        """A column wins over a variable, so only the names that start at the `free` offsets are taken for variables."""
        return with_names_replaced(sql, self.variables, self.functions, free)

    @property
    def trial(self) -> str:
        """A select that binds if the header runs."""
        values = [f"{value} as v{at}" for at, value in enumerate(self.variables.values())]
        return f"select {', '.join(['1 as one', *values])} /* {' '.join(self.functions.values())} */"


def read_header(text: str) -> Header | None:
    """`None` if it does more than declare."""
    header = Header()
    try:
        whole = statement_of(text, _DIALECT)
    except Unreadable:
        return None
    for s in (Statement(text, tokens, _DIALECT, whole.effects) for tokens in split_statements(whole.tokens)):
        at = s.past(1, "or replace")
        if s.verb == "declare" and not header.functions:
            named = {token.text.lower() for token in s.tokens[2:]}
            if "from" in named and not named.isdisjoint(header.variables):
                return None  # That name may be a column's.
            _declare(header, s)
        elif s.verb == "create" and s.key(at) in ("temp", "temporary") and (name := s.after("function", at)):
            name = s.past(name, "if not exists")
            rest = header.applied(text_of(s, name + 1), ())
            ours = f"dex_{sha256(rest.encode()).hexdigest()[:12]}__{s.token(name).text}"
            _DEFINITIONS[ours] = f"{text_of(s, 0, name)} {ours}{rest}"
            header.functions[s.token(name).text.lower()] = ours
        else:
            return None
    return header


def _declare(header: Header, s: Statement) -> None:
    last = next(at for at in range(1, len(s) + 2, 2) if s.key(at + 1) != ",")
    default = s.after("default", last)
    value = with_names_replaced(text_of(s, default), header.variables) if default else "null"
    kind = text_of(s, last + 1, default - 1 if default else None)
    for at in range(1, last + 1, 2):
        header.variables[s.token(at).text.lower()] = f"cast({value} as {kind})" if kind else f"({value})"


def with_names_replaced(
    sql: str, values: Mapping[str, str], functions: Mapping[str, str] | None = None, only: Collection[int] | None = None
) -> str:
    """Put expressions in place of bare names, or of those at some offsets `only`; and call other functions."""
    try:
        s = statement_of(sql, _DIALECT)
    except Unreadable:
        return sql
    splices, alone = [], lone_columns(s)
    for at, token in enumerate(s.tokens):
        name = token.text.lower() if s.is_name(at) and s.key(at - 1) not in (".", "as") else ""
        is_call, is_free = s.key(at + 1) == "(", only is None or token.start in only or token.start + 1 in only
        if new := (functions or {} if is_call else values if is_free else {}).get(name):
            splices.append(Splice(token.start, token.end, f"{new} as `{token.text}`" if alone(at, at) else new))
    return splice(sql, splices)


def definitions_for(sql: str) -> str:
    """The statements that must come before a query, for the functions that it calls."""
    needed: list[str] = []
    for name in reversed(list(_DEFINITIONS)):
        if any(name in text for text in (sql, *needed)):
            needed.insert(0, _DEFINITIONS[name])
    return "".join(f"{each};\n" for each in needed)
