"""`.dex/config.yml`: optional, committed, and strict about its keys."""

import re
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError, field_validator, model_validator

from dbt_dex.files.inputs import explain_invalid, load_yaml_mapping, read_file
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.privacy import is_personal

BUILT_IN_JOBS = {"hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * 0", "monthly": "0 0 1 * *"}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_are_unset(cls, given: Any) -> Any:
        return cls.without_empty_keys(given)

    @classmethod
    def without_empty_keys(cls, given: Any) -> Any:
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


class Job(Section):
    schedule: str
    tags: list[str]
    timezone: str | None = None
    """Without one, the schedule follows the clock of the machine that runs it, as cron's do."""
    active: bool = True
    description: str = ""

    @field_validator("schedule")
    @classmethod
    def _is_cron(cls, given: str) -> str:
        from cronsim import CronSim, CronSimError

        schedule = BUILT_IN_JOBS.get(given.strip().removeprefix("@")) or " ".join(given.split())
        if len(schedule.split()) != 5:
            raise ValueError("write five cron fields (minute, hour, day, month, weekday), such as `30 5 * * MON-FRI`")
        try:
            next(CronSim(schedule, datetime(2000, 1, 1)))
        except CronSimError as error:
            raise ValueError(f"this is not a cron schedule ({str(error).lower()})") from error
        except StopIteration:
            raise ValueError("this schedule never comes") from None
        return schedule

    @field_validator("tags", mode="before")
    @classmethod
    def _as_dbt_takes_tags(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("tags")
    @classmethod
    def _can_be_selected(cls, tags: list[str]) -> list[str]:
        if not tags or not all(tag.isprintable() and re.fullmatch(r"[^\s,+*?\[\]]+", tag) for tag in tags):
            raise ValueError("list one or more dbt tags, with no spaces and none of , + * ? [ ] in them")
        return tags

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, given: str) -> str:
        try:
            return ZoneInfo(given).key
        except (KeyError, ValueError, OSError) as error:
            raise ValueError("name a time zone such as `UTC` or `Europe/Amsterdam`") from error


class Config(Section):
    connector: str | None = None
    dbt: str | None = None
    """The program of dbt 2, or `library`."""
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
    plugin_seconds: Annotated[float, Field(gt=0, strict=True)] = 60
    """How long one call of a plugin that is not built in may spend in its own code."""
    pii_overrides: list[PiiOverride] = []
    jobs: dict[str, Job] = {}
    jobs_active: bool = True
    keep_runs: Annotated[int, Field(gt=0, strict=True)] = 2000
    _root: Path | None = PrivateAttr(None)

    @field_validator("plugins")
    @classmethod
    def _files_with_slashes(cls, paths: list[str]) -> list[str]:
        return [path.replace("\\", "/") for path in paths]

    @field_validator("semantic_folders")
    @classmethod
    def _folders_with_slashes(cls, given: dict[str, list[str]]) -> dict[str, list[str]]:
        return {layer: cls._files_with_slashes(paths) for layer, paths in given.items()}

    @field_validator("jobs", mode="before")
    @classmethod
    def _with_what_a_name_implies(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("put each job under its name, as in `jobs: {nightly: {schedule: 0 2 * * *}}`")
        if not all(isinstance(name, str) and re.fullmatch(r"\w[\w-]{0,59}", name, re.ASCII) for name in given):
            raise ValueError("a job's name is text of up to 60 letters, digits, `_` and `-`")
        return {
            name: {"schedule": BUILT_IN_JOBS.get(name), "tags": [name]} | Job.without_empty_keys(job or {})
            if isinstance(job, dict | None)
            else job
            for name, job in given.items()
        }

    @classmethod
    def load(cls, root: Path) -> Self:
        path = root / CONFIG_PATH
        given = load_yaml_mapping(read_file(path, CONFIG_PATH), CONFIG_PATH, unique_keys=True) if path.exists() else {}
        try:
            config = cls.model_validate(given)
        except ValidationError as error:
            known = [key for section in Section.__subclasses__() for key in section.model_fields]
            raise explain_invalid(CONFIG_PATH, error.errors(), known) from error
        config._root = root
        return config

    @property
    def root(self) -> Path | None:
        """The folder whose `.dex/` it was read from, and which holds the rest of the policy. In `ci`, the base's."""
        return self._root

    def is_personal(
        self, column: str, *tables: str, data_type: str = "", stored_as: str = "", declared: bool = False
    ) -> bool:
        """Whether a column is personal by its name, its type or its `meta` (`declared`), and no override clears it.

        An override may name any of `tables`. `stored_as`, the table's name in the warehouse, can only flag it.
        """
        members = re.findall(r"\w+", data_type) if re.search(r"(?i)struct|row\(|tuple\(", data_type) else []
        flagged = (
            declared
            or any(is_personal(column, table) for table in (*tables, stored_as))
            or any(is_personal(member, column) for member in members)
            or data_type.lower() in ("inet", "ipv4", "ipv6")
        )
        return flagged and not any(self.clears(table, column) for table in tables)

    def clears(self, table: str, column: str) -> bool:
        """Whether `pii_overrides` says that this column holds no personal data."""
        patterns = (".".join(override.column.lower().split(".")[-2:]) for override in self.pii_overrides)
        return any(fnmatchcase(f"{table}.{column}".lower(), pattern) for pattern in patterns)
