"""Lets nodes compile with other code in a macro's place, which spares parsing the project again."""

from contextlib import AbstractContextManager

from dbt_dex.base.swapping import swapped
from dbt_dex.engine.graph import ProjectGraph


def macro_replaced(project: ProjectGraph, key: str, code: str) -> AbstractContextManager[None]:
    """A binding is kept for good, so bind a node before this, and only render it within."""
    return swapped(project.manifest.macros[key], "macro_sql", code)
