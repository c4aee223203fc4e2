"""`.dex/config.yml`: optional, committed, and strict about its keys."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from dbt_dex.inputs import explain_invalid, load_yaml_mapping

CONFIG_PATH = ".dex/config.yml"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_are_unset(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}
        return given


class PiiOverride(Section):
    """A column that a person has cleared: `table.column`, where `*` matches anything."""

    column: str
    reason: str = ""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str) else given


class Budget(Section):
    """Amounts are read where the warehouse's unit is known."""

    ceiling: Any = None
    session_ceiling: Any = None
    """`false` records that a daily limit was declined."""


class Pinned(Section):
    """Where dev builds are expected to go. A profile that says otherwise is refused."""

    path: str | None = None
    project: str | None = None
    warehouse: str | None = None
    dev_catalog: str | None = None
    dev_database: str | None = None
    dev_dataset: str | None = None
    dev_schema: str | None = None


class Config(Section):
    connector: str | None = None
    dbt_target: str | None = None
    budget: Budget = Budget()
    layers: Any = None
    """Read by the layers plugin."""
    bigquery: Pinned | None = None
    clickhouse: Pinned | None = None
    databricks: Pinned | None = None
    duckdb: Pinned | None = None
    postgres: Pinned | None = None
    redshift: Pinned | None = None
    snowflake: Pinned | None = None
    trino: Pinned | None = None
    semantic_folders: dict[str, list[str]] = {}
    """For each of `ossie`, `slayer` and `cube`, where its files are, in place of the usual folders."""
    plugins: list[str] = []
    disabled_plugins: list[str] = []
    pii_overrides: list[PiiOverride] = []

    @classmethod
    def load(cls, root: Path) -> Self:
        path = root / CONFIG_PATH
        given = load_yaml_mapping(path.read_bytes(), CONFIG_PATH) if path.exists() else {}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            known = [key for section in Section.__subclasses__() for key in section.model_fields]
            raise explain_invalid(CONFIG_PATH, error.errors(), known) from error

    def clears(self, table: str, column: str) -> bool:
        """Whether `pii_overrides` says that this column holds no personal data."""
        patterns = (".".join(override.column.lower().split(".")[-2:]) for override in self.pii_overrides)
        return any(fnmatchcase(f"{table}.{column}".lower(), pattern) for pattern in patterns)
