"""Plain views of what dbt parsed and ran, so that no other code depends on dbt's classes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from dbt_dex.base.names import RELATIONS


@dataclass(frozen=True)
class Column:
    name: str
    type: str

    @staticmethod
    def changes(before: Sequence["Column"], after: Sequence["Column"], *, exact: bool = False) -> "ColumnChanges":
        """With `exact`, a name in another letter case is another name."""
        old, new = (
            {column.name if exact else column.name.lower(): column for column in side} for side in (before, after)
        )
        return ColumnChanges(
            [column for key, column in new.items() if key not in old],
            [column for key, column in old.items() if key not in new],
            {column: old[key].type for key, column in new.items() if key in old and old[key].type != column.type},
        )


@dataclass(frozen=True)
class ColumnChanges:
    added: list[Column]
    removed: list[Column]
    retyped: dict[Column, str]
    """Each with the type that it had."""

    def described(self) -> dict[str, list[dict[str, str]]]:
        retyped = [{**asdict(column), "was": was} for column, was in self.retyped.items()]
        return {"added": [*map(asdict, self.added)], "removed": [*map(asdict, self.removed)], "retyped": retyped}


@dataclass(frozen=True)
class Relation:
    """A place in the warehouse, in lower case: guards must never be fooled by letter case."""

    database: str | None
    schema: str | None
    name: str | None = None

    @classmethod
    def of(cls, database: str | None, schema: str | None, name: str | None = None) -> Self:
        database, schema, name = (str(part).strip('"`').lower() if part else None for part in (database, schema, name))
        return cls(database, schema, name)

    @property
    def namespace(self) -> "Relation":
        return Relation(self.database, self.schema)

    def overlaps(self, other: "Relation") -> bool:
        """A part that is missing stands for any."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)

    def __str__(self) -> str:
        return ".".join(part for part in (self.database, self.schema, self.name) if part)


class Place(NamedTuple):
    """Where a node is stored, in the project's own letter case."""

    database: str | None
    schema: str
    name: str


class Macro(NamedTuple):
    name: str
    package: str
    path: str
    code: str
    macros: list[str]
    """The ids of those that dbt saw it call while parsing."""

    @classmethod
    def of(cls, macro: Any) -> Self:
        path = macro.original_file_path.replace("\\", "/")
        return cls(macro.name, macro.package_name, path, macro.macro_sql, macro.depends_on.macros)


class Node:
    """A model, seed, snapshot, test, source or other resource. `dbt` is dbt's own object for it."""

    def __init__(self, resource: Any) -> None:
        self.dbt = resource
        self.id: str = resource.unique_id
        self.kind = str(resource.resource_type)
        self.package: str = resource.package_name
        self.bare_name: str = resource.name
        """Without a source's name or a version."""
        self.source_name: str = getattr(resource, "source_name", "")
        self.version: str | float | None = getattr(resource, "version", None)
        versioned = self.bare_name if self.version is None else f"{self.bare_name}.v{self.version}"
        self.name = f"{self.source_name}.{self.bare_name}" if self.kind == "source" else versioned
        """The name that people use: `shop.orders` for a source, `orders.v2` for a versioned model."""
        self.label = f"{self.kind.replace('_', ' ')} `{self.name}`"
        self.is_latest: bool = self.version is None or getattr(resource, "is_latest_version", False)
        self.has_columns = self.kind in RELATIONS
        """Whether other nodes can select from it."""
        self.path: str = resource.original_file_path.replace("\\", "/")
        patch = getattr(resource, "patch_path", None)
        self.yaml_path: str = patch.split("://", 1)[-1].replace("\\", "/") if patch else self.path
        """The file that describes the node, or its own file when none does."""
        self.is_python = str(getattr(resource, "language", "")) == "python"
        self.fqn: list[str] = resource.fqn
        self.tags: list[str] = getattr(resource, "tags", [])
        self.description: str = getattr(resource, "description", None) or ""
        self.checksum: str | None = getattr(getattr(resource, "checksum", None), "checksum", None)
        self.written_config: dict[str, Any] = getattr(resource, "unrendered_config", {})
        """With its Jinja not rendered."""
        self.inline_config: dict[str, Any] = getattr(resource, "config_call_dict", {})
        """What its own `config()` calls set."""
        self.is_time_spine = bool(getattr(resource, "time_spine", None)) or self.name == "metricflow_time_spine"
        generic = getattr(resource, "test_metadata", None)
        self.test_name: str | None = generic and generic.name
        """Of a generic test, such as `unique`."""
        self.test_arguments: dict[str, Any] = generic.kwargs if generic else {}
        self.tested_node: str | None = getattr(resource, "attached_node", None)
        self.tested_column: str | None = getattr(resource, "column_name", None)

    def __repr__(self) -> str:
        return f"Node({self.id})"

    @property
    def owner_names(self) -> list[str]:
        """What YAML may call it: `orders` is the latest version, and `orders.*` the entry that all versions share."""
        if self.kind == "source" or not self.has_columns:
            return [self.name]
        return list(dict.fromkeys([self.name, f"{self.bare_name}.*", self.bare_name if self.is_latest else self.name]))

    @property
    def call(self) -> str:
        """How YAML refers to it."""
        if self.kind == "source":
            return f"source({self.source_name!r}, {self.bare_name!r})"
        return f"ref({self.bare_name!r})"

    @property
    def code(self) -> str:
        return getattr(self.dbt, "raw_code", None) or ""

    @property
    def compiled_code(self) -> str | None:
        return getattr(self.dbt, "compiled_code", None)

    @property
    def materialized(self) -> str | None:
        return getattr(self.dbt.config, "materialized", None)

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(self.dbt.config.to_dict())

    @property
    def declared_columns(self) -> dict[str, str | None]:
        """The columns that YAML describes, each with its `data_type` if it states one."""
        return {name: column.data_type for name, column in getattr(self.dbt, "columns", {}).items()}

    @property
    def dex_meta(self) -> dict[str, Any]:
        return _dex_meta(self.dbt)

    @property
    def column_meta(self) -> dict[str, dict[str, Any]]:
        """The `dex` meta of the columns that have one, by lower-case name."""
        return {name.lower(): meta for name, column in self.dbt.columns.items() if (meta := _dex_meta(column))}

    @property
    def constraints(self) -> list[dict[str, Any]]:
        """As YAML has them: its own, then its columns', which also have a `column`."""
        columns = self.dbt.columns.items()
        of_columns = [each.to_dict() | {"column": name} for name, column in columns for each in column.constraints]
        return [each.to_dict() for each in getattr(self.dbt, "constraints", ())] + of_columns

    @cached_property
    def manifest_entry(self) -> dict[str, Any]:
        """As in manifest.json, for what only one kind has, such as a metric's `type_params`. Do not change it."""
        return dict(self.dbt.to_dict())

    @property
    def macros(self) -> list[str]:
        """The ids of those that dbt saw it call while parsing."""
        return list(self.dbt.depends_on.macros)

    @property
    def parents(self) -> list[str]:
        return list(getattr(getattr(self.dbt, "depends_on", None), "nodes", ()))

    @property
    def hooks(self) -> list[str]:
        config = self.dbt.config
        return [hook.sql for hook in (*getattr(config, "pre_hook", ()), *getattr(config, "post_hook", ()))]

    @property
    def place(self) -> Place:
        name = self.dbt.identifier if self.kind == "source" else self.dbt.alias
        return Place(self.dbt.database, self.dbt.schema, name)

    @property
    def relation_name(self) -> str:
        """How SQL names it; empty when it has no relation."""
        return getattr(self.dbt, "relation_name", None) or ""

    @property
    def source_settings(self) -> dict[str, Any]:
        """A source's meta and config together, as adapters read `external_location` from them."""
        return {**self.dbt.source_meta, **self.dbt.meta, **self.config}

    @cached_property
    def relation(self) -> Relation | None:
        """Where it lives in the warehouse; `None` for ephemeral models, plain tests and files read in place."""
        if self.kind == "source":
            return None if "external_location" in self.source_settings else Relation.of(*self.place)
        stored = self.kind == "function" or getattr(self.dbt, "is_relational", False)
        return Relation.of(*self.place) if stored and self.materialized != "ephemeral" else None


def _dex_meta(holder: Any) -> dict[str, Any]:
    found = (getattr(holder.config, "meta", None) or {}).get("dex") or (holder.meta or {}).get("dex")
    return found if isinstance(found, dict) else {}


@dataclass(frozen=True)
class NodeResult:
    """How one node fared in a dbt command. The message is already free of secrets and row values."""

    node: Node
    status: str
    message: str
    failures: int | None
    seconds: float
