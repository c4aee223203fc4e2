"""What a statement needs in order to run, and the steps that the readers of statements share."""

from dataclasses import dataclass, field

from dbt_dex.sql.calls import text_of
from dbt_dex.sql.effects import Name
from dbt_dex.sql.effects.statement import Statement


@dataclass
class Assignment:
    """The columns of `source` are stored in those of `target`."""

    target: str
    source: str
    literals: list[str | None] | None
    """For each value, its SQL if it is a string or a null, which takes the column's type. `None` if not known."""
    may_be_short: bool = False
    by_name: bool = False
    has_rows: bool = False
    """Whether it stores a row whatever the tables hold."""


@dataclass
class Needs:
    verb: str
    sql: str
    table: Name = ()
    """What it works on."""
    written: str = ""
    """That name as SQL."""
    kind: str = ""
    """`table` or `view`, where the other will not do."""
    selects: list[str] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    privileges: str = ""
    roles: str = ""
    schemas: list[Name] = field(default_factory=list)
    creates: str | None = None
    """A select with the columns of the `table` that it makes."""
    not_null: list[str] = field(default_factory=list)
    """Those of them that take no null, in lower case."""
    keeps: bool = False
    """Whether it leaves a `table` that is there as it is."""
    temporary: bool = False
    keys: str | None = None
    """A select of the columns that it indexes, where only their types tell whether it can."""
    claims: Name = ()
    """The name that it creates, if it fails where that is taken."""
    unknown: str | None = None
    """What only running it can show."""


class UnknownForm(Exception):
    """The statement has a form that is not known here. What was found so far still holds."""


def require(condition: object) -> None:
    if not condition:
        raise UnknownForm


def clause_at(s: Statement, start: int, *keywords: str) -> int:
    """Where the first of these clauses starts, or the statement ends."""
    found = (at for at in s.outer(start) if any(s.says(at, word) for word in keywords))
    return next((at for at in found if s.key(at - 1) not in ("distinct", "as")), len(s))


def read_table(s: Statement, at: int, needs: Needs) -> tuple[str, int]:
    needs.table, end = s.name(at)
    require(needs.table)
    needs.written = text_of(s, at, end)
    return needs.written, end


def distinct_names(s: Statement, items: list[tuple[int, int]]) -> str:
    """The columns with which the items of a list start."""
    names = [text_of(s, first, first + 1) for first, _ in items]
    require(len({s.token(first).text.lower() for first, _ in items}) == len(names))
    return ", ".join(names)
