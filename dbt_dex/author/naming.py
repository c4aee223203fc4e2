"""Derives model, file and key names by dbt's naming conventions."""

import re
from collections.abc import Iterable

from dbt_dex.base.errors import DexError
from dbt_dex.base.inflection import singular

_PREFIX = re.compile(r"^(raw|src|base|stg|int|dim|fct|fact|bronze|silver|gold|mart|bridge)_+")


def snake(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", text)
    return re.sub(r"\W+", "_", spaced.strip(" ")).lower()


def file_name(text: str) -> str:
    """A name for a model or a source, which must do as a file's name and as a bare identifier."""
    name = re.sub(r"[^a-z0-9_]+", "_", snake(text)).strip("_")
    return name if name[:1].isalpha() else f"t_{name}"


def stem(name: str) -> str:
    """`stg_shop__order_items` gives `order_items`."""
    return _PREFIX.sub("", snake(name)).rpartition("__")[2]


def entity(name: str) -> str:
    """What one row of a table is: `stg_shop__order_items` gives `order_item`."""
    return singular(stem(name))


def own_id_names(table: str) -> list[str]:
    """`<entity>_id` for a table, the fullest first: a name may start with the system that it came from."""
    words = entity(table).split("_")
    return [f"{'_'.join(words[at:])}_id" for at in range(len(words))]


def matching(name: str, names: Iterable[str]) -> str | None:
    """The item of `names` that equals `name` ignoring case, preferring an exact match."""
    spelt = [other for other in names if other.lower() == name.lower()]
    return name if name in spelt else next(iter(spelt), None)


def require_plain(name: str, what: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise DexError(
            f"`{name}` cannot be the name of {what}.",
            f"Use letters, digits and underscores, as in `{file_name(name)}`.",
        )
