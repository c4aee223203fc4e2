"""The API's methods for lineage and refactoring."""

from dbt_dex.commands import lineage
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
