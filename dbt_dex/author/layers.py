"""The layers of a project and what each may do: `layers` in the config, read by the layers plugin and by authoring."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Column, Node
from dbt_dex.files.inputs import explain_invalid
from dbt_dex.files.layout import CONFIG_PATH

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project

PRESETS: dict[str, dict[str, Any]] = {
    "medallion": {
        "yaml_file": "schema.yml",
        "rules": {
            "bronze": {"sql": False, "purpose": "declarations of raw tables"},
            "silver": {"source": True, "ref": ["silver"], "purpose": "cleaned data, read from raw tables"},
            "gold": {"ref": ["silver", "gold"], "timestamp": True, "purpose": "ready for reporting"},
        },
    },
    "staging": {
        "rules": {
            "staging": {"source": True, "ref": ["staging"], "purpose": "one cleaned model for each raw table"},
            "intermediate": {"ref": ["staging", "intermediate"], "purpose": "steps that marts share"},
            "marts": {"ref": ["staging", "intermediate", "marts"], "purpose": "ready for reporting"},
        },
    },
}
# The best first: when a row was loaded, when it changed, when it was made.
_TIMESTAMPS = (
    r"_\w*(extracted|emitted|synced|batched)(_at)?|\w*(loaded|ingested)_at",
    r"(\w+_)?(updated|modified)_at",
    r"(\w+_)?created_at",
)


class Layer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    folder: str = ""
    purpose: str = ""
    sql: bool = True
    source: bool = False
    ref: list[str] | None = None
    """The layers whose models it may read; any, if left out."""
    timestamp: bool = False


class Layers(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    rules: dict[str, Layer]
    yaml_file: str | Literal[False] = False
    inherit_materialization: bool = True

    @classmethod
    def of(cls, setting: Any, models_folder: str) -> Self:
        """`setting` is a preset's name, or a mapping that may start from one."""
        given = dict(setting) if isinstance(setting, dict) else {"preset": setting}
        preset = given.pop("preset", None)
        by_name = PRESETS | {"/".join(each["rules"]): each for each in PRESETS.values()}
        if preset is not None and str(preset) not in by_name:
            hint = did_you_mean(str(preset), by_name) or f"The presets are {' and '.join(PRESETS)}."
            raise DexError(f"{CONFIG_PATH}: `{preset}` is not a preset for `layers`.", hint)
        base = by_name.get(str(preset), {})
        rules = given.get("rules") or {}
        if isinstance(rules, dict):
            known = base.get("rules", {})
            rules = {name: rules.get(name) or {} for name in (*known, *rules)}
            rules = {
                name: {"folder": f"{models_folder}/{name}", **known.get(name, {}), **own}
                if isinstance(own, dict)
                else own
                for name, own in rules.items()
            }
        try:
            layers = cls.model_validate({**base, **given, "rules": rules})
        except ValidationError as error:
            keys = ["preset", *cls.model_fields, *Layer.model_fields]
            raise explain_invalid(f"`layers` in {CONFIG_PATH}", error.errors(), keys) from error
        if not layers.with_sql:
            raise DexError(f"`layers` in {CONFIG_PATH} has no layer that holds SQL.", "Give a `preset` or `rules`.")
        for name, layer in layers.rules.items():
            if unknown := next((other for other in layer.ref or () if other not in layers.rules), None):
                hint = did_you_mean(unknown, layers.rules) or f"The layers are {', '.join(layers.rules)}."
                raise DexError(f"`layers` in {CONFIG_PATH}: {name} may read `{unknown}`, which is no layer.", hint)
        return layers

    @classmethod
    def configured(cls, project: Project) -> Self | None:
        setting = project.session.config.layers
        return cls.of(setting, models_folder(project)) if setting else None

    @property
    def with_sql(self) -> list[str]:
        return [name for name, layer in self.rules.items() if layer.sql]

    @property
    def reading_sources(self) -> str:
        return next((name for name in self.with_sql if self.rules[name].source), self.with_sql[0])

    @property
    def declaring_sources(self) -> str | None:
        """The layer that holds no SQL, and so is there for source declarations."""
        return next((name for name, layer in self.rules.items() if not layer.sql), None)

    def at(self, path: str) -> str | None:
        inside = [name for name, layer in self.rules.items() if PurePosixPath(path).is_relative_to(layer.folder)]
        return max(inside, key=lambda name: len(self.rules[name].folder), default=None)

    def yaml_path(self, name: str) -> str | None:
        return str(PurePosixPath(self.rules[name].folder, self.yaml_file)) if self.yaml_file else None


class Timestamps:
    """Which column tells downstream caches that a model's rows have changed."""

    NONE_AVAILABLE = "-- no timestamp column available from source"

    @staticmethod
    def best(columns: Iterable[Column]) -> str | None:
        names = [column.name for column in columns]
        return next((name for form in _TIMESTAMPS for name in names if re.fullmatch(form, name.lower())), None)

    @classmethod
    def carried(cls, columns: tuple[Column, ...]) -> bool:
        return bool(cls.best(columns)) or any(re.search("(?i)timestamp|datetime", column.type) for column in columns)

    @classmethod
    def upstream(cls, project: Project, node: Node) -> tuple[Node, str] | None:
        """The nearest ancestor with such a timestamp, and the column's name there."""
        for parent in reachable([node], lambda child: [each for each in project.parents(child) if each.has_columns])[
            1:
        ]:
            if name := cls.best(project.columns(parent) or ()):
                return parent, name
        return None


def models_folder(project: Project) -> str:
    return str(PurePosixPath(next(iter(project.model_paths), "models").replace("\\", "/")))
