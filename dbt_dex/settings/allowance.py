"""What a person allows a coding agent. It is passed in the environment, which the agent's arguments cannot set."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Self

from dbt_dex.base.errors import DexError

VARIABLE = "DBT_DEX_AGENT"


@dataclass(frozen=True)
class Allowance:
    budget: float | str | None = None
    """For one command. Without it, the committed ceiling."""
    folders: list[str] = field(default_factory=list)
    """Where files may be read, besides the project."""
    unchecked: bool = False
    """Whether builds may run what the guard cannot read. Such code can open any file, so then DuckDB may too."""

    @classmethod
    def current(cls) -> Self | None:
        """`None` unless this command runs for an agent."""
        if not (given := os.environ.get(VARIABLE)):
            return None
        try:
            return cls(**json.loads(given))
        except (ValueError, TypeError) as error:
            raise DexError(f"{VARIABLE} is set, but not by `dbt-dex mcp`.", "Unset it.") from error

    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}
