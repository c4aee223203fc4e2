"""Which project, profile and target a command is about."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from dbt_dex.base.errors import DexError

StrPath = str | os.PathLike[str]
Amount = float | str | None


@dataclass(frozen=True)
class Spend:
    """What the caller has agreed to spend. Amounts are numbers in the warehouse's unit, or text such as `5GB`."""

    confirm: bool = False
    budget: float | str | None = None
    session_ceiling: float | str | None = None
    no_session_ceiling: bool = False
    ceiling_confirms: bool = True
    """A committed ceiling is the confirmation, for every command but `transform build`."""
    ask: Callable[[str], str] | None = None
    """Puts a question to the person at the terminal, if there is one."""


@dataclass(frozen=True)
class Scope:
    """The flags that every command shares. What is left out is found as dbt finds it."""

    project_dir: str | None = None
    profiles_dir: str | None = None
    profile: str | None = None
    target: str | None = None
    vars: str | None = None
    spend: Spend = Spend()
    measure: bool | None = None
    """Whether to read rows for verifying and measuring. By default, only where that is free."""
    for_reports: bool = False
    """Whether the answer will be written as reports, which need its graph and column lineage too."""
    state: str | None = None
    """The folder with production's manifest.json. Without one, the profile says where production is."""
    defer: bool = True
    """Whether anything may be read from production."""
    working_dir: str | None = None
    """For a project that borrows another one's profile."""

    def root(self) -> Path:
        given = self.project_dir or dbt_setting("PROJECT_DIR")
        start = Path(given or ".").expanduser().resolve()
        for folder in [start] if given else [start, *start.parents]:
            if (folder / "dbt_project.yml").is_file():
                return folder
        raise DexError(
            f"There is no dbt_project.yml in {start}{'' if given else ' or above it'}.",
            "Run this inside a dbt project, pass --project-dir, or try `dbt-dex demo`.",
        )

    def profiles(self) -> Path:
        if given := self.profiles_dir or dbt_setting("PROFILES_DIR"):
            return Path(given).expanduser().resolve()
        nearby = (folder for folder in (Path.cwd(), self.root()) if (folder / "profiles.yml").is_file())
        return next(nearby, Path.home() / ".dbt")

    def production_state(self) -> Path | None:
        given = self.state or os.environ.get("DBT_DEX_STATE")
        return Path(given).expanduser().absolute() if given else None

    def workdir(self) -> Path:
        """Where a profile's relative paths start: here when the profile is here, otherwise the project."""
        here = Path.cwd()
        if self.working_dir:
            return Path(self.working_dir)
        return here if self.profiles() == here else self.root()

    def with_default_target(self, target: str | None) -> "Scope":
        return self if self.target or dbt_setting("TARGET") else replace(self, target=target)

    def confirming(self, confirm: bool) -> "Scope":
        return replace(self, spend=replace(self.spend, confirm=True)) if confirm else self

    def spending(self, budget: Amount) -> "Scope":
        """Passing a budget counts as confirming it."""
        return self if budget is None else replace(self, spend=replace(self.spend, confirm=True, budget=budget))

    def chooses(self, field: str) -> bool:
        """Whether a flag or dbt's environment variable sets a field."""
        return bool(getattr(self, field) or dbt_setting(field.upper()))

    def dbt_flags(self) -> list[str]:
        chosen = {"--profile": self.profile, "--target": self.target, "--vars": self.vars}
        return [word for flag, value in chosen.items() if value is not None for word in (flag, value)]


def dbt_setting(name: str) -> str | None:
    return os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}")
