"""A small project of our own that builds on the user's target, in throwaway schemas and on one budget."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import as_file, files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope, Spend
from dbt_dex.files import git
from dbt_dex.files.inputs import read_leniently
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.settings.dbt_program import LIBRARY

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project

_OUT_OF_BUDGET = ("over_budget", "budget_spent", "statement_cap")


class Failed(Exception):
    """dbt-dex gave a wrong answer, or none."""


class NotTried(Exception):
    """What the check needs is not there."""


class Trial:
    def __init__(self, project: "Project", root: Path, prefix: str) -> None:
        """`project` is the user's. It lends its profile, its quoting and its guards' settings."""
        self.root, self.prefix, self.spent = root, prefix, 0.0
        self.budget: float | None = None
        self.last_cost: dict[str, Any] = {}
        session = project.session
        self.scope = Scope(
            str(root),
            str(session.profiles_dir),
            project.profile_name,
            project.target,
            measure=True,
            working_dir=str(session.scope.workdir()),
        )
        self.profile_variables = re.findall(r"DBT_\w+", read_leniently(session.profiles_dir / "profiles.yml"))
        settings = {"name": "dex_trial", "vars": project.policy_vars, **project.adapter_settings}
        with as_file(files("dbt_dex.setup") / "trial_project") as template:
            shutil.copytree(template, root, dirs_exist_ok=True)
        self._write("dbt_project.yml", json.dumps(settings, default=str))
        self._write(CONFIG_PATH, f"dbt: {LIBRARY}")  # What is tried is our own use of the warehouse.
        self._write(".gitignore", "target/\nlogs/\nstate/\n")
        self._build_in(f"{prefix}_prod")

    def run(self, command: Callable[..., Report], *args: Any, **options: Any) -> Report:
        """Anything that it leaves unchecked is a failure: most often the warehouse refused a query of ours."""
        left = None if self.budget is None else self.budget - self.spent
        if left is not None and left <= 0:
            raise NotTried("the budget is spent")
        report = command(replace(self.scope, spend=Spend(confirm=True, budget=left)), *args, **options)
        if "spent" in (report.cost or {}):
            self.last_cost = report.cost or {}
            self.spent += self.last_cost["spent"]
        if report.canceled:
            raise KeyboardInterrupt
        if any(f.code in _OUT_OF_BUDGET or "limit for bytes billed" in f.message for f in report.findings):
            raise NotTried("the budget is spent")
        if faults := [*report.errors, *(f.message for f in report.findings if f.code == "unchecked")]:
            raise Failed(faults[0])
        return report

    def deploy(self) -> None:
        """From here on, what is built stands for production, and dev is empty."""
        state = self.root / "state"
        state.mkdir()
        shutil.copy(self.root / "target/manifest.json", state)
        self._build_in(self.prefix)
        git.commit_all(self.root, "Start the trial")
        self.scope = replace(self.scope, state=str(state))

    @contextmanager
    def editing(self, path: str, old: str, new: str) -> Iterator[None]:
        text = (self.root / path).read_text(encoding="utf-8")
        self._write(path, text.replace(old, new))
        try:
            yield
        finally:
            self._write(path, text)

    def _build_in(self, schema: str) -> None:
        """The guard would refuse a schema that a production target builds in too."""
        name = f"{{{{ '{schema}' if target.name == {json.dumps(self.scope.target)} else target.schema }}}}"
        self._write("macros/schema.sql", f"{{% macro generate_schema_name(name, node) %}}{name}{{% endmacro %}}")

    def _write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")
