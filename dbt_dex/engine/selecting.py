"""dbt's own node selection, on a parsed project."""

from collections.abc import Sequence

from dbt.compilation import Linker
from dbt.graph import NodeSelector, parse_difference
from dbt_common.exceptions import DbtBaseException

from dbt_dex.base.errors import DexError
from dbt_dex.engine.dbt_errors import dbt_message
from dbt_dex.engine.project import Project


def selected(project: Project, selectors: Sequence[str]) -> set[str]:
    try:
        selector = NodeSelector(Linker().get_graph(project.manifest), project.manifest)
        found = {str(key) for key in selector.get_selected(parse_difference(list(selectors), None))}
    except DbtBaseException as error:
        raise DexError(f"--select cannot be read: {dbt_message(error)}") from None
    if not found:
        raise DexError(f"--select {' '.join(selectors)} matches no node.", "`dbt-dex ls` lists them.")
    return found
