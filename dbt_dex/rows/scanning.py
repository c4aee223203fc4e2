"""Decides whether checks may scan rows without being asked to, and for how long."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dbt_dex.base.findings import Finding
from dbt_dex.engine.project import Project

UNASKED_SECONDS = 20.0


class Scanning:
    """Free warehouses are scanned unasked, within a time limit. Metered ones only with `flag`, and under a budget."""

    def __init__(self, project: Project, flag: str, *, asked: bool = False) -> None:
        self._project, self._flag = project, flag
        wanted = project.session.scope.measure
        self._asked = wanted is not False and (asked or bool(wanted))
        self.why_not: str | None = None
        self.objection: Finding | None = None
        """From the cost handshake: it needs confirmation, or is over budget."""
        if wanted is False:
            self.why_not = "scanning was switched off"
        elif project.database.warehouse.metered and not self._asked:
            self.why_not = f"it would scan, which on {project.database.type} needs {flag}"

    def authorize(self, queries: Callable[[], Sequence[str]]) -> bool:
        if not self.why_not and self._project.database.warehouse.metered:
            self.objection = self._project.authorize(queries())
            self.why_not = "its cost was not agreed" if self.objection else None
        return not self.why_not

    @contextmanager
    def limited(self) -> Iterator[None]:
        database = self._project.database
        if not self._asked:
            database.deadline = (
                time.monotonic() + UNASKED_SECONDS,
                f"it takes over {UNASKED_SECONDS:.0f} s; {self._flag} lifts that limit",
            )
        try:
            yield
        finally:
            database.deadline = None
