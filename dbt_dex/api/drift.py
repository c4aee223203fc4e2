"""The API's methods for drift."""

from dbt_dex.commands import drift
from dbt_dex.report import Report
from dbt_dex.scope import Scope


class Maintenance:
    scope: Scope

    def snapshot(self, *, project_only: bool = False) -> Report:
        """Take the baseline. For dbt's own snapshots, use `dbt("snapshot")`."""
        return drift.snapshot(self.scope, project_only=project_only)

    def check(self, *objects: str) -> Report:
        return drift.check(self.scope, objects)

    def schema(self, *objects: str) -> Report:
        return drift.check(self.scope, objects, "schema")

    def volume(self, *objects: str) -> Report:
        return drift.check(self.scope, objects, "volume")

    def grain(self, *objects: str) -> Report:
        return drift.check(self.scope, objects, "grain")

    def semantic(self, *objects: str) -> Report:
        return drift.check(self.scope, objects, "semantic")

    def reconcile(self, axis: str | None = None) -> Report:
        return drift.reconcile(self.scope, axis)
