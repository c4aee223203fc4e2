"""The API's methods for the commands that read rows."""

from dataclasses import replace

from dbt_dex.commands import diff, explore, verify
from dbt_dex.report import Report
from dbt_dex.scope import Scope


class Data:
    scope: Scope

    def diff(self, model: str, *, base: str | None = None, against: str | None = None, sample: int = 0) -> Report:
        return diff.diff(self.scope, model, base, against, sample)

    def verify(self, *objects: str) -> Report:
        return verify.verify(self.scope, objects)

    def map(self, *, full: bool = False, refresh: bool = False) -> Report:
        return explore.warehouse_map(self.scope, full=full, refresh=refresh)

    def profile(self, *objects: str, refresh: bool = False) -> Report:
        return explore.profile(self.scope, objects, refresh=refresh)

    def relationships(self, *, verify: bool = False) -> Report:
        return explore.relationships(replace(self.scope, measure=verify or None))

    def diagram(self, *, full: bool = False) -> Report:
        return explore.diagram(self.scope, full=full)

    def query(self, sql: str, limit: int = explore.DEFAULT_ROWS) -> Report:
        return explore.query(self.scope, sql, limit)
