"""Compares two built tables of one node, and puts the difference into words."""

from collections.abc import Collection
from dataclasses import dataclass

from dbt_dex.base.nodes import Node
from dbt_dex.ci.stage import Stage
from dbt_dex.lineage.tracing import snapshot_columns
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.comparison import Difference, Side
from dbt_dex.rows.increments import Increments
from dbt_dex.rows.sizes import Size, sizes_of
from dbt_dex.rows.versions import comparison
from dbt_dex.rows.wording import column_change

_MOST_COLUMNS = 3


@dataclass(frozen=True)
class Compared:
    found: Difference
    sizes: dict[str, Size]

    @property
    def rows(self) -> int:
        return max(self.found.added, self.found.removed) + (self.found.changed or 0)

    def __str__(self) -> str:
        found = self.found
        told = [f"it goes from {found.rows_before:,} to {found.rows_after:,} rows."] if found.delta else []
        told += [column_change(name, found, self.sizes.get(name)) for name in list(found.columns)[:_MOST_COLUMNS]]
        return " ".join(told) or f"{found.added:,} of its {found.rows_after:,} rows are replaced by others."


def compared(stage: Stage, origins: Origins, node: Node, old: str, new: str, ignore: Collection[str] = ()) -> Compared:
    """What no two runs share is left out."""
    database = stage.reading(old, new)
    sides = [Side(sql, database.describe(sql)) for sql in (f"select * from {name}" for name in (old, new))]
    unstable = {*ignore, *Increments(origins, node).unstable, *snapshot_columns(node)}
    both = comparison(origins.project, node, sides[0], sides[1], unstable)
    found = both.run()
    return Compared(found, sizes_of(node, both, found, [origins]))
