"""DuckDB's `columns(...)`, which repeats the expression around it for each column that it picks."""

import re
from collections.abc import Sequence

from sqlglot import exp

from dbt_dex.sql.traces import Field


def patterns_in(value: exp.Expr) -> list[exp.Columns]:
    """Those that repeat this expression: not one that is unpacked into arguments, or is in a subquery."""
    parts = value.walk(prune=lambda part: isinstance(part, exp.Query))
    return [part for part in parts if isinstance(part, exp.Columns) and not part.args.get("unpack")]


def picked(pattern: exp.Columns, visible: Sequence[Field]) -> list[Field] | None:
    """`None` when only the warehouse can tell."""
    chooser = pattern.this
    if chooser.is_string:
        try:
            # Python reads a POSIX class as a set of its characters.
            return None if "[:" in chooser.name else [each for each in visible if re.search(chooser.name, each.name)]
        except re.error:
            return None
    if isinstance(chooser, exp.Array) and all(part.is_string for part in chooser.expressions):
        names = {part.name.lower() for part in chooser.expressions}
        return [each for each in visible if each.name.lower() in names]
    return None


def aliased(alias: str, pattern: exp.Columns, name: str) -> str:
    r"""The name of one repetition. In an alias, `\0` is the column's name and `\1` a group of the pattern."""
    match = re.search(pattern.this.name, name) if pattern.this.is_string else None
    parts = dict(enumerate([name, *(match.groups("") if match else ())]))
    return re.sub(r"\\(\d)", lambda found: parts.get(int(found[1]), ""), alias)
