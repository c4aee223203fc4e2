"""The places where Jinja looks a macro or a var up by a name that it computes, and which names that could be."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dbt_dex.sql.templates import Template, Word, expression_at, expression_end

_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[sd]|\{\w*\}")
_JOINING = ("~", "+")
_KEYWORDS = frozenset("if else in not and or is set do return for".split())


class Text(NamedTuple):
    """A string that Jinja makes."""

    offset: int
    parts: list[str | None]
    """`None` stands for a part that is not written out."""

    @property
    def written(self) -> str:
        return "".join(filter(None, self.parts))

    def may_be(self, name: str) -> bool:
        pattern = "".join(".*" if part is None else re.escape(part) for part in self.parts)
        return bool(re.fullmatch(re.sub(r"(\.\*)+", ".*", pattern), name, re.IGNORECASE))


def tags(template: Template) -> Iterator[list[Word]]:
    """The words of each tag, also of those inside a string, as hooks have them."""
    for words in (piece.words for piece in template.pieces if piece.words):
        yield words
        for word in words:
            if word.kind == "string" and re.search(r"\{[{%]", word.text):
                yield from tags(Template(template.text, (word.start + 1, word.end - 1)))


def lookups(words: Sequence[Word], packages: Collection[str] = ()) -> Iterator[tuple[str, Text]]:
    """Each lookup of a `macro` or a `var` by a string, with that string."""
    spelled, spaces = [word.text for word in words], {"context", "builtins", *packages}
    for at in (at for at in range(1, len(words) - 1) if spelled[at] in ("(", "[")):
        function, owner = spelled[at - 1], spelled[at - 3] if at > 2 and spelled[at - 2] == "." else ""
        start = at + 3 if spelled[at + 2 : at + 3] == ["="] else at + 1
        if spelled[at] == "[":
            end = expression_end(words, start)
            kind = "macro" if function in spaces or spelled[end : end + 2] == ["]", "("] else ""
        elif (owner, function) in (("", "var"), ("var", "has_var")):
            kind = "var"
        else:
            kind = "macro" if function in ("dispatch", "attr") or (function == "get" and owner in spaces) else ""
        if kind and (argument := expression_at(words, start)):
            yield kind, _text(argument)


def texts(words: Sequence[Word]) -> Iterator[Text]:
    """Each string in a tag, with whatever it is joined to."""
    for at in (at for at, word in enumerate(words) if word.kind == "string"):
        before: list[str | None] = [None] if at and words[at - 1].text in _JOINING else []
        joined = at + 1 < len(words) and words[at + 1].text in _JOINING
        yield Text(words[at].start, [*before, *_parts(words[at]), *([None] if joined else [])])


def _text(words: Sequence[Word]) -> Text:
    operands: list[list[Word]] = [[]]
    depth = 0
    for word in words:
        depth += (word.text in ("(", "[", "{")) - (word.text in (")", "]", "}"))
        if not depth and word.text in _KEYWORDS:
            return Text(words[0].start, [None])
        if not depth and word.text in _JOINING:
            operands.append([])
        else:
            operands[-1].append(word)
    return Text(words[0].start, [part for operand in operands for part in _operand(operand)])


def _operand(words: Sequence[Word]) -> list[str | None]:
    formats = len(words) > 2 and (words[1].text == "%" or words[2].text == "format")
    return _parts(words[0]) if (len(words) == 1 or formats) and words[0].kind == "string" else [None]


def _parts(string: Word) -> list[str | None]:
    return [part for written in _PLACEHOLDER.split(string.text[1:-1]) for part in (None, written)][1:]
