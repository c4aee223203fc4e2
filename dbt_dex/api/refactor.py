"""The API's methods for lineage and refactoring."""

from collections.abc import Sequence

from dbt_dex.commands import lineage, refactor
from dbt_dex.edits import Edit
from dbt_dex.report import Report
from dbt_dex.scope import Scope


class Refactoring:
    scope: Scope

    def references(self, *names: str, kind: str | None = None, usage: bool = False, refresh: bool = False) -> Report:
        return lineage.references(self.scope, names, kind=kind, usage=usage, refresh=refresh)

    def lineage(
        self,
        name: str,
        *,
        direction: str | None = None,
        depth: int | None = None,
        mermaid: bool = False,
        refresh: bool = False,
    ) -> Report:
        """`direction` is `upstream` or `downstream`; both by default."""
        return lineage.lineage(self.scope, name, direction=direction, depth=depth, mermaid=mermaid, refresh=refresh)

    def dependencies(self, model: str, *, refresh: bool = False) -> Report:
        return lineage.dependencies(self.scope, model, refresh=refresh)

    def rename(self, kind: str, old: str, new: str, *, confirm: bool = False) -> Report:
        return refactor.rename(self.scope, kind, old, new, confirm=confirm)

    def remove(self, kind: str, name: str, edits: Sequence[Edit] = (), *, confirm: bool = False) -> Report:
        """`edits` remove what still reads it, in the same plan."""
        return refactor.remove(self.scope, kind, name, edits, confirm=confirm)

    def place(
        self, column: str, targets: Sequence[str], expr: str, *, explain: bool = False, confirm: bool = False
    ) -> Report:
        return refactor.place(self.scope, column, targets, expr, explain=explain, confirm=confirm)
