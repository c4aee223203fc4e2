"""One statement's tokens, with the means to move through them and to record what they change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dbt_dex.sql.effects.model import Effects, Level, Name, Write
from dbt_dex.sql.effects.names import UNKNOWN, read_name
from dbt_dex.sql.tokens import Token, peek, tokenize

SPARK = ("databricks", "spark")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass
class Statement:
    sql: str
    """The whole script, which the tokens' positions refer to."""
    tokens: Sequence[Token]
    dialect: str | None
    effects: Effects
    procedural: bool = False
    """Whether it stands in a block of code, where there are variables."""

    def __post_init__(self) -> None:
        self.keys = [token.key for token in self.tokens]
        self.verb = self.key(0)

    def __len__(self) -> int:
        return len(self.keys)

    def part(self, start: int, end: int | None = None) -> Statement:
        return replace(self, tokens=self.tokens[start:end])

    def token(self, at: int) -> Token:
        return peek(self.tokens, at)

    def key(self, at: int) -> str:
        return self.keys[at] if 0 <= at < len(self.keys) else ""

    def is_name(self, at: int) -> bool:
        return self.token(at).kind in ("word", "quoted")

    def says(self, at: int, phrase: str) -> bool:
        """Whether these keywords stand here, rather than a name that starts with them."""
        expected = phrase.split()
        end = at + len(expected)
        return self.keys[at:end] == expected and "." not in (self.key(at - 1), self.key(end))

    def past(self, at: int, *phrases: str) -> int:
        """Step over each of these that is there, in this order. The last word of a statement is never skipped."""
        for phrase in phrases:
            if self.says(at, phrase) and (end := at + len(phrase.split())) < len(self):
                at = end
        return at

    @cached_property
    def _closing(self) -> dict[int, int]:
        closing, opened = {}, []
        for at, key in enumerate(self.keys):
            if key == "(":
                opened.append(at)
            elif key == ")" and opened:
                closing[opened.pop()] = at
        return closing

    def closing(self, at: int) -> int:
        """Where the parenthesis that opens here is closed."""
        return self._closing.get(at, len(self))

    def outer(self, start: int = 0, end: int | None = None) -> Iterator[int]:
        """The positions that are in no further parentheses."""
        at, end = start, len(self) if end is None else min(end, len(self))
        while at < end:
            yield at
            at = self.closing(at) + 1 if self.keys[at] == "(" else at + 1

    def after(self, phrase: str, start: int = 0, end: int | None = None) -> int | None:
        """The position after the first outer occurrence of a phrase."""
        first, *rest = phrase.split()
        found = (at for at in self.outer(start, end) if self.keys[at] == first and self.says(at, phrase))
        return next((at + 1 + len(rest) for at in found), None)

    def items(self, start: int, end: int, separator: str = ",") -> list[tuple[int, int]]:
        """The start and end of each item of a list."""
        cuts = [at for at in self.outer(start, end) if self.keys[at] == separator]
        return list(zip([start, *(at + 1 for at in cuts)], [*cuts, end], strict=True))

    def arguments(self, at: int) -> list[tuple[int, int]]:
        return self.items(at + 1, self.closing(at)) if self.key(at) == "(" else []

    def name(self, at: int) -> tuple[Name, int]:
        return read_name(self.sql, self.tokens, at, self.dialect)

    def literal(self, at: int) -> str | None:
        """The string here, unless it is only the start of an expression."""
        continues = self.token(at + 1).kind == "string" or self.key(at + 1) in ("||", "+", ".", "[", "::")
        return self.token(at).text if self.token(at).kind == "string" and not continues else None

    def unspaced(self, at: int) -> str:
        """The text from here to the next white space, for a path without quotes."""
        end = at
        while self.token(end + 1).start == self.token(end).end >= 0 and self.key(end + 1) not in ("(", ")", ","):
            end += 1
        return self.sql[self.token(at).start : self.token(end).end]

    def cascades(self, start: int) -> bool:
        # `on delete cascade` only defines a key.
        return any(self.keys[at] == "cascade" and not self._in_key_action(at) for at in self.outer(start))

    def _in_key_action(self, at: int) -> bool:
        return self.key(at - 2) == "on" and self.key(at - 1) in ("delete", "update")

    def opaque(self, what: str = "") -> None:
        self.effects.opaque.append(what or self.verb or "an unknown statement")

    def harmless(self, verb: str = "") -> None:
        """Record a statement that is not a read, but changes no relation or file."""
        self.effects.writes.append(Write(verb or self.verb))

    def record(self, write: Write) -> None:
        if write.name:
            self.effects.writes.append(write)
        else:
            self.opaque(write.verb)

    def file(self, verb: str, path: str | None) -> None:
        if path and UNKNOWN not in path:
            self.effects.writes.append(Write(verb, level="file", path=path))
        else:
            self.opaque(verb)

    def write(self, verb: str, at: int, level: Level = "relation") -> tuple[Name, int]:
        return self.write_like(Write(verb, level=level), at)

    def write_like(self, write: Write, at: int) -> tuple[Name, int]:
        """Record a write to what is named here. Return that name, and the position after it."""
        if self.dialect in SPARK:  # A table may be given by its folder: '/data/t', or delta.`/data/t`.
            if self.token(at).kind == "string":
                self.file(write.verb, self.literal(at))
                return (), at + 1
            if self.key(at + 1) == "." and "/" in (path := self.token(at + 2).text) and len(path) > 1:
                self.file(write.verb, path)
                return (), at + 3
        wrapped = self.key(at) == "(" and self.key(at - 1) == "only"
        name, end = self.name(at + wrapped)
        temporary = write.temporary or (self.dialect == "redshift" and len(name) == 1 and name[0].startswith("#"))
        self.record(replace(write, name=name, temporary=temporary))
        return name, end + wrapped

    def write_each(self, write: Write, at: int) -> None:
        """Record a write to each name of a list, where a function may have its arguments."""
        while True:
            at = self.write_like(write, self.past(at, "only"))[1]
            at = self.closing(at) + 1 if self.key(at) == "(" else at + (self.key(at) == "*")
            if self.key(at) != ",":
                return
            at += 1


def statement_of(sql: str, dialect: str | None) -> Statement:
    """All of a text, to look around in. It may raise `Unreadable`."""
    return Statement(sql, tokenize(sql, dialect), dialect, Effects())
