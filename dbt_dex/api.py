"""The Python API: the commands of the command line, as methods that return a `Report`."""

import json
from collections.abc import Callable, Mapping
from functools import wraps
from inspect import signature
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Amount, Scope, Spend, StrPath
from dbt_dex.command import commands

if TYPE_CHECKING:
    from dbt_dex.api_methods import Methods
else:
    Methods = object

_COMMAND_OF_VIEW = {"plan": "transform plan", "verify": "maintain verify", "drift": "maintain check"}


class Dex(Methods):
    """One project. Calls take turns within a process, and change its working directory while they run."""

    def __init__(
        self,
        project_dir: StrPath | None = None,
        *,
        profiles_dir: StrPath | None = None,
        profile: str | None = None,
        target: str | None = None,
        vars: Mapping[str, Any] | None = None,
        budget: Amount = None,
        measure: bool | None = None,
        reports: bool = False,
        state: StrPath | None = None,
        defer: bool = True,
    ) -> None:
        """`budget` is `--confirm --budget` for each call. `measure` is `--verify` and `--attribute-rows`.

        `reports` keeps the graph that `write_reports` draws. `state` and `defer` are `--state` and `--no-defer`.
        """
        project, profiles = (None if path is None else fspath(path) for path in (project_dir, profiles_dir))
        variables = None if vars is None else json.dumps(vars, default=str)
        spend = Spend(confirm=budget is not None, budget=budget)
        self.scope = Scope(
            project,
            profiles,
            profile,
            target,
            variables,
            spend,
            measure,
            reports,
            str(Path(state).absolute()) if state else None,
            defer,
        )

    def write_reports(self, report: Report, folder: StrPath) -> Path:
        """`--report-dir`. Returns the page's path, and raises `DexError` if it cannot be written."""
        from dbt_dex.reports.files import PAGE, prepare
        from dbt_dex.reports.writing import write_reports

        where, command = prepare(folder), report.data.get("command") or _COMMAND_OF_VIEW.get(report.view, report.view)
        write_reports(self.scope, report, where, command)
        return where / PAGE


def _method(function: Callable[..., Report]) -> object:
    @wraps(function)
    def method(self: Dex, /, *args: Any, **kwargs: Any) -> Report:
        return function(self.scope, *args, **kwargs)

    return method if "scope" in signature(function).parameters else staticmethod(function)


for _declared in commands():
    if _declared.method:
        setattr(Dex, _declared.method, _method(_declared.function))
