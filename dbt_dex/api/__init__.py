"""The Python API: the commands of the command line, as methods that return a `Report`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

from dbt_dex.api.author import Authoring
from dbt_dex.api.ci import Ci
from dbt_dex.api.data import Data
from dbt_dex.api.drift import Maintenance
from dbt_dex.api.layer_formats import LayerFormats
from dbt_dex.api.refactor import Refactoring
from dbt_dex.api.reports import Reports
from dbt_dex.api.runs import Runs
from dbt_dex.api.semantic import Semantic
from dbt_dex.api.worker import Worker
from dbt_dex.commands import apply, declare, demo, doctor, macro, plan, plugins, run, setup
from dbt_dex.edits import Edit
from dbt_dex.report import Report
from dbt_dex.scope import Scope, Spend

StrPath = str | PathLike[str]


class Dex(Authoring, Ci, Data, LayerFormats, Maintenance, Refactoring, Reports, Runs, Semantic, Worker):
    """One project. Calls take turns within a process, and change its working directory while they run."""

    def __init__(
        self,
        project_dir: StrPath | None = None,
        *,
        profiles_dir: StrPath | None = None,
        profile: str | None = None,
        target: str | None = None,
        vars: Mapping[str, Any] | None = None,
        budget: float | str | None = None,
        measure: bool | None = None,
        reports: bool = False,
    ) -> None:
        """`budget` is `--confirm --budget` for each call. `measure` is `--verify` and `--attribute-rows`.

        `reports` keeps the graph that `write_reports` draws.
        """
        project, profiles = (None if path is None else fspath(path) for path in (project_dir, profiles_dir))
        variables = None if vars is None else json.dumps(vars, default=str)
        spend = Spend(confirm=budget is not None, budget=budget, passed_through=False)
        self.scope = Scope(project, profiles, profile, target, variables, spend, measure, for_reports=reports)

    def dbt(self, *args: str) -> Report:
        """Run any dbt command under guard: `dex.dbt("run", "--select", "orders", "--confirm", "--budget", "60")`."""
        return run.dbt(replace(self.scope, spend=replace(self.scope.spend, passed_through=True)), args)

    def build(self, *args: str) -> Report:
        """`transform build`, which on a metered warehouse always needs `--confirm`."""
        return run.dbt(self.scope, ["build", *args])

    def deps(self, *args: str) -> Report:
        return self.dbt("deps", *args)

    def plan(
        self,
        intent: str,
        edits: Sequence[Edit],
        declarations: Sequence[Mapping[str, Any]] = (),
        *,
        confirm: bool = False,
    ) -> Report:
        if declarations:
            spend = replace(self.scope.spend, confirm=confirm or self.scope.spend.confirm)
            return declare.plan(replace(self.scope, spend=spend), intent, edits, declarations)
        return plan.plan(self.scope, intent, edits, confirm=confirm)

    def review(self, base: str | None = None, *, confirm: bool = False) -> Report:
        return plan.review(self.scope, base, confirm=confirm)

    def apply(self, plan_id: str | None = None, *, confirm: bool = False) -> Report:
        return apply.apply(self.scope, plan_id, confirm=confirm)

    def undo(self, plan_id: str | None = None, *, confirm: bool = False) -> Report:
        return apply.undo(self.scope, plan_id, confirm=confirm)

    def plans(self) -> Report:
        return apply.plans(self.scope)

    def show(self, plan_id: str) -> Report:
        return apply.show(self.scope, plan_id)

    def discard(self, plan_id: str) -> Report:
        return apply.discard(self.scope, plan_id)

    def setup(self, git: str | None = None, revision: str | None = None, *, skill: bool = False) -> Report:
        return setup.setup(self.scope, git, revision, skill=skill)

    def macro(self, name: str | None = None) -> Report:
        return macro.copy(self.scope, name) if name else macro.available()

    def doctor(self) -> Report:
        return doctor.doctor(self.scope)

    def plugins(self) -> Report:
        return plugins.plugins(self.scope)

    @staticmethod
    def demo(folder: StrPath | None = None) -> Report:
        return demo.demo(None if folder is None else fspath(folder))
