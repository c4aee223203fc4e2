"""Which vars would make a place in a file run. Its answer is only a guess, which parsing with those vars tests."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice, product
from typing import Any

from jinja2.sandbox import SandboxedEnvironment

from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.jinja_flow import returns_before
from dbt_dex.sql.templates import Piece, Template, Word, expression_at, whole_word

Condition = tuple[str, bool]
"""A Jinja expression, and whether it must hold."""

_VAR = re.compile(r"""\bvar\s*\(\s*['"]([^'"]+)['"]""")
_STRING = re.compile(r"""['"]([^'"]*)['"]""")
_MOST_TRIES = 500


def _var_conditions(template: Template, offset: int) -> list[Condition]:
    """The conditions on vars that decide whether a place in a template runs."""
    piece = template.piece_at(offset)
    around = [*piece.branches, *_inline(piece, offset)] if piece else []
    leaving = (each.branches for each in returns_before(template, piece)) if piece else ()
    around += [(branches[-1][0], not branches[-1][1]) for branches in leaving]
    spelled = ((_without_variables(template, condition), holds) for condition, holds in around)
    return [(condition, holds) for condition, holds in spelled if _VAR.search(condition)]


def vars_that_run(draft: Draft, path: str, offset: int) -> dict[str, Any] | None:
    """The fewest vars to set differently, with their values."""
    project, template = draft.project, Template(draft.read(path))
    conditions = _var_conditions(template, offset) + [(each, True) for each in _enabling(draft, path, template)]
    text = " ".join(condition for condition, _ in conditions)
    names = list(dict.fromkeys(_VAR.findall(text)))
    values = [True, False, *(each for each in dict.fromkeys(_STRING.findall(text)) if each not in names)]
    lists = set(re.findall(rf"{_VAR.pattern}\s*,\s*(?:default\s*=\s*)?\[", text))
    current = {**project.vars, **(project.vars.get(project.name) or {}), **project.cli_vars}
    tries = (
        dict(zip(chosen, given, strict=True))
        for count in range(1, len(names) + 1)
        for chosen in combinations(names, count)
        for given in product(*([["dex_item"], []] if name in lists else values for name in chosen))
    )
    if _hold(conditions, current):
        return None
    return next((each for each in islice(tries, _MOST_TRIES) if _hold(conditions, current | each)), None)


def _hold(conditions: Sequence[Condition], variables: dict[str, Any]) -> bool:
    jinja = SandboxedEnvironment()
    jinja.filters["as_bool"] = bool

    def var(name: str, default: object = None) -> object:
        return variables.get(name, default)

    with suppress(Exception):  # It may call anything of dbt's, which is not here.
        known = {"var": var, "execute": True, "is_incremental": lambda: True}
        return all(bool(jinja.compile_expression(text)(**known)) == holds for text, holds in conditions)
    return False


def _enabling(draft: Draft, path: str, template: Template) -> Iterator[str]:
    """What the `enabled` config of a file's node says, in the file or in YAML."""
    for words in (piece.words for piece in template.pieces if piece.words and piece.words[0].text == "config"):
        for at in (at for at, word in enumerate(words) if word.text == "enabled"):
            yield _without_variables(template, _expression(words[at + 2 :]))
            return
    for node in (node for node in draft.project.disabled if draft.project.path_of(node) == path):
        yield from re.findall(r"(?s)\{\{(.*?)\}\}", str(node.written_config.get("enabled")))


def _inline(piece: Piece, offset: int) -> Iterator[Condition]:
    """The condition of the first `a if b else c` in a tag."""
    at = next((at for at, word in enumerate(piece.words) if at and word.text == "if"), None)
    if at is not None:
        yield _expression(piece.words[at + 1 :]), offset < piece.words[at].start


def _expression(words: Sequence[Word]) -> str:
    """The expression that these words start with."""
    return " ".join(word.text for word in expression_at(words, 0))


def _without_variables(template: Template, condition: str) -> str:
    """With what `{% set %}` gives a name in that name's place."""
    for piece in reversed(template.pieces):
        if piece.kind == "set" and len(piece.words) > 3 and piece.words[2].text == "=" and not piece.branches:
            named = re.compile(rf"""(?<!['"]){whole_word(piece.words[1].text).pattern}""")
            condition = f"({_expression(piece.words[3:])})".join(named.split(condition))
    return condition
