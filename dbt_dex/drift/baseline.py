"""`.dex/snapshot.json`: the project's definitions and the warehouse's shape, with no row values and no clock."""

import json
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from dbt_dex.base.errors import DexError
from dbt_dex.files import state

PATH = ".dex/snapshot.json"
OLD_DAYS = 30


class Joined(BaseModel):
    """Measurements of how a foreign key matches the table that it references."""

    column: str
    to: str
    key: str
    declared: bool
    keyed_rows: int
    orphans: int
    cardinality: str


class TableState(BaseModel):
    columns: dict[str, str]
    """The type of each."""
    order: list[str]
    rows: int | None = None
    nulls: dict[str, int] = Field(default_factory=dict)
    """Of the columns that have any."""
    domains: dict[str, int] = Field(default_factory=dict)
    """How many values each column with a few of them has."""
    scales: dict[str, float] = Field(default_factory=dict)
    """The base 10 logarithm of each measure's mean size, to one decimal."""
    repeats: dict[str, int] = Field(default_factory=dict)
    """For each key, with commas between its columns, how many duplicate rows it has at least."""
    joins: list[Joined] = Field(default_factory=list)
    scanned: bool = False
    stored_as: str | None = None
    """Its name in the warehouse, where that is not its name in the project."""


class Evidence(BaseModel):
    adapter: str
    target: str
    tables: dict[str, TableState]


class LayerState(BaseModel):
    format: str
    definitions: dict[str, dict[str, Any]]
    unread: dict[str, str]
    """A digest of each file that could not be read."""


class Definitions(BaseModel):
    models: dict[str, dict[str, Any]]
    declarations: dict[str, dict[str, Any]]
    layers: dict[str, LayerState]


class Baseline(BaseModel):
    project: Definitions
    warehouse: Evidence | None = None
    plugins: dict[str, Any] = Field(default_factory=dict)


def load(root: Path) -> Baseline | None:
    file = root / PATH
    if not file.exists():
        return None
    try:
        return Baseline.model_validate(state.load(file))
    except (DexError, ValidationError) as error:
        if isinstance(error, DexError) and "newer" in str(error):
            raise
        fix = "If a merge left it so, take either side; or restore it from git; or run `dbt-dex maintain snapshot`."
        raise DexError(f"{PATH} is not a whole baseline.", fix) from error


def save(root: Path, baseline: Baseline) -> None:
    record = {"format": state.FORMAT, **baseline.model_dump(mode="json", exclude_defaults=True)}
    state.state_dir(root)
    state.replace_file(root / PATH, f"{json.dumps(record, indent=1, sort_keys=True)}\n".encode())


def age_in_days(root: Path) -> int:
    return int((time.time() - (root / PATH).stat().st_mtime) / 86400)
