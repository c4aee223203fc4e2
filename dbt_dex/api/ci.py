"""The API's methods for `ci`."""

from os import PathLike, fspath

from dbt_dex.commands import ci
from dbt_dex.report import Report
from dbt_dex.scope import Scope


class Ci:
    scope: Scope

    def ci(
        self, base: str, state: str | PathLike[str] | None = None, fail_on: str = "error", *, confirm: bool = False
    ) -> Report:
        """Review the working tree against a git ref. `confirm` agrees to a loosened guard."""
        return ci.ci(self.scope, base, None if state is None else fspath(state), fail_on, confirm=confirm)
