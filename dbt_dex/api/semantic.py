"""The API's methods for dbt's semantic layer."""

from collections.abc import Sequence

from dbt_dex.commands import explore, semantic
from dbt_dex.edits import Edit
from dbt_dex.report import Report
from dbt_dex.scope import Scope


class Semantic:
    scope: Scope

    def semantic_define(self, intent: str, edits: Sequence[Edit], *, parse: bool = True) -> Report:
        return semantic.author(self.scope, "define", intent, edits, parse=parse)

    def semantic_update(self, intent: str, edits: Sequence[Edit], *, parse: bool = True) -> Report:
        return semantic.author(self.scope, "update", intent, edits, parse=parse)

    def semantic_plan(self, intent: str, edits: Sequence[Edit], *, parse: bool = True) -> Report:
        return semantic.author(self.scope, "plan", intent, edits, parse=parse)

    def semantic_list(self) -> Report:
        return semantic.listing(self.scope)

    def semantic_query(
        self,
        *metrics: str,
        group_by: str | Sequence[str] = (),
        where: str | Sequence[str] = (),
        order_by: str | Sequence[str] = (),
        limit: int = explore.DEFAULT_ROWS,
    ) -> Report:
        groups, filters, order = ([given] if isinstance(given, str) else given for given in (group_by, where, order_by))
        return semantic.query(self.scope, metrics, groups, filters, order, limit)
