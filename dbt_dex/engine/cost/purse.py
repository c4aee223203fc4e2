"""One budget for a command of several steps."""

from dataclasses import replace
from typing import Any

from dbt_dex.engine.session import Session

_LEAST_BUDGET = 1e-6  # No budget at all would mean no limit.


class Purse:
    """Each step is metered separately, and gets what the earlier ones left."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.cost: dict[str, Any] | None = None

    def add(self, cost: dict[str, Any] | None) -> None:
        if not cost:
            return
        earlier = self.cost or {}
        known = [key for key in ("spent", "estimate") if earlier.get(key) is not None]
        sums = {key: round(earlier[key] + (cost.get(key) or 0), 3) for key in known}
        self.cost = total = earlier | cost | sums | {"budget": earlier.get("budget") or cost["budget"]}
        if total["budget"] and total.get("spent"):
            scope, left = self._session.scope, max(total["budget"] - total["spent"], _LEAST_BUDGET)
            self._session.scope = replace(scope, spend=replace(scope.spend, budget=left))
