"""Runs `doctor --deep`: tries the features on the user's own warehouse, and leaves nothing there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import which
from typing import Any

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.report import Report
from dbt_dex.engine.cost.ledger import Ledger
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.engine.settings_in_environment import without_dbts_settings
from dbt_dex.engine.throwaway import drop_throwaways
from dbt_dex.runs import throwaways
from dbt_dex.setup import trial_checks
from dbt_dex.setup.trial import Failed, NotTried, Trial

_SMALL_BUDGET = {"seconds": 600.0, "bytes": 10e9}


class Deep:
    def __init__(self, project: Project, folder: Path) -> None:
        """It needs the user's project only here, while that one's session is open."""
        if not which("git"):
            raise DexError("`doctor --deep` needs git.", "Install it.")
        self._root, self._unit, self._prefix = (
            project.root,
            project.database.warehouse.unit,
            throwaways.prefix_for(None),
        )
        self._wanted, self._daily = (None, None)
        if project.database.warehouse.metered:
            self._wanted, self._daily = project.gate.spending.allowance(_SMALL_BUDGET[self._unit])
        self._trial = Trial(project, folder, self._prefix)

    def run(self, report: Report, progress: Callable[[str], None]) -> None:
        trial, passed = self._trial, set[str | None]([None])
        with (
            without_dbts_settings(trial.profile_variables),
            throwaways.in_use(self._root, self._prefix),
            self._spending(report),
            self._cleaning_up(report),
        ):
            for checks in (trial_checks.BEFORE_DEPLOYING, trial_checks.AFTER_DEPLOYING):
                for name, (check, needed) in checks.items():
                    progress(f"Trying {name}")
                    try:
                        if needed not in passed:
                            raise NotTried(f"it needs `{needed}`")
                        status, detail = "ok", check(trial)
                        passed.add(name)
                    except NotTried as reason:
                        status, detail = "warning", f"not tried: {reason}"
                    except Failed as fault:
                        status, detail = "failed", "see below"
                        message, fix = f"`{name}` does not work on this warehouse: {fault}", "Please report it."
                        report.findings.append(Finding("setup_problem", "error", message, fix, data={"check": name}))
                    report.data["checks"].append({"check": name, "status": status, "detail": detail})
                if checks is trial_checks.BEFORE_DEPLOYING and "build" in passed:
                    trial.deploy()

    @contextmanager
    def _spending(self, report: Report) -> Iterator[None]:
        """The trial's own ledger goes with its folder."""
        trial, ledger = self._trial, Ledger(self._root, self._unit)
        if self._wanted is None:
            yield
            return
        trial.budget = ledger.reserve(self._wanted, self._daily)
        try:
            yield
        finally:
            ledger.settle(trial.spent)
            whole: dict[str, Any] = {"budget": trial.budget, "spent": round(trial.spent, 3), "billing": {}}
            whole |= {"estimate": None, "estimate_quality": "unknown"}
            report.cost = trial.last_cost | whole | {"spent_today": ledger.used_today()} if trial.last_cost else None

    @contextmanager
    def _cleaning_up(self, report: Report) -> Iterator[None]:
        try:
            yield
        finally:
            with cancelling.uninterrupted(), Parser.opened(self._trial.scope, "doctor") as parser:
                parser.gate.invocation.read_only = False
                project = parser.parse({}).project
                assert project
                report.findings += drop_throwaways(project, self._prefix)[1]
