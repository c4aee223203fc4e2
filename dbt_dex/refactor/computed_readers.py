"""Refuses to rename or remove a macro or a var that Jinja may reach by a name that it computes.

The proof compiles such code with today's vars only, and a computed name is there to differ with others.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile

from dbt_dex.lineage.computed_names import Text, lookups, tags, texts
from dbt_dex.refactor.draft import Draft, Place
from dbt_dex.sql.templates import Template, Word
from dbt_dex.yaml.document import Document


def refuse_computed_readers(draft: Draft, code: str, kind: str, names: Collection[str], known: set[Place]) -> bool:
    """`known` are the places that name it plainly. Returns whether anything computes such a name in full."""
    packages, subject = {draft.project.name, *draft.project.packages}, f"the {kind} `{min(names, key=len)}`"
    fix = f"Name the {kind} outright there, in a branch for each case, or write the edits for `dbt-dex transform plan`."
    paths = [path for path in draft.paths if path.endswith((".sql", ".yml", ".yaml"))]
    looking_up = re.compile(
        rf"\]\s*\(|\b(?:var|has_var|dispatch|attr|get)\s*\(|\b(?:context|builtins|{'|'.join(packages)})\s*\["
    )
    open_ended: list[str] = []
    for path in (path for path in paths if not path.startswith(f"{draft.layout.packages}/dbt_dex/")):
        found = _tags(draft, path) if looking_up.search(draft.read(path)) else []
        for text in (text for tag in found for of, text in lookups(tag, packages) if of == kind):
            if not _is_telling(text):
                open_ended.append(path)
            elif any(map(text.may_be, names)) and (path, text.offset + 1) not in known:
                draft.refuse(code, f"This computes a name, which may be that of {subject}.", fix, path, text.offset)
    for path in filter(draft.is_own, paths):
        named = kind == "macro" and any(name in draft.read(path) for name in names)
        for offset in _as_value(_tags(draft, path), names, packages) if named else ():
            draft.refuse(code, f"This hands {subject} on without calling it.", "Call it outright.", path, offset)
        for offset in _strings(draft, path, names) if open_ended else ():
            if not known & {(path, offset), (path, offset + 1)}:
                message = f"{open_ended[0]} computes the name of a {kind}, and this string may be used for {subject}."
                draft.refuse(code, message, fix, path, offset)
    return bool(open_ended)


def _tags(draft: Draft, path: str) -> list[list[Word]]:
    return list(tags(Template(draft.read(path))))


def _is_telling(text: Text) -> bool:
    """Whether enough of it is written out to tell one name from another."""
    return bool(text.written.strip("_. "))


def _strings(draft: Draft, path: str, names: Collection[str]) -> Iterator[int]:
    made = (text for tag in _tags(draft, path) for text in texts(tag) if _is_telling(text))
    yield from (text.offset for text in made if any(map(text.may_be, names)))
    if not path.endswith(".sql") and any(name in draft.read(path) for name in names):
        values = (each for each in Document(draft.read(path)).root.scalars() if each.name not in ("name", "identifier"))
        yield from (each.span[0] for each in values if each.value in names)


def _as_value(found: list[list[Word]], names: Collection[str], packages: Collection[str]) -> Iterator[int]:
    """As in `{% set format = cents %}`, unless the file has a variable of that name."""
    local = {word.text for tag in found for word in _bound_by(tag)}
    for tag in found:
        for at, word in enumerate(tag):
            following = tag[at + 1].text if at + 1 < len(tag) else ""
            owner = tag[at - 2].text if at > 1 and tag[at - 1].text == "." else ""
            is_macro = owner in ("context", *packages) if owner else word.text not in local
            if word.text in names and following not in ("(", "=") and is_macro:
                yield word.start


def _bound_by(tag: list[Word]) -> Iterable[Word]:
    if tag[0].text in ("macro", "test"):
        return tag[2:]
    return takewhile(lambda word: word.text not in ("=", "in"), tag) if tag[0].text in ("set", "for") else ()
