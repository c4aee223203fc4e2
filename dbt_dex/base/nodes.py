"""Plain views of what dbt parsed and ran, so that no other code depends on dbt's classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self


@dataclass(frozen=True)
class Column:
    name: str
    type: str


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


class Node:
    """A model, seed, snapshot, test, source or other resource. `dbt` is dbt's own object for it."""

    def __init__(self, resource: Any) -> None:
        self.dbt = resource
        self.id: str = resource.unique_id
        self.kind = str(resource.resource_type)

    def __repr__(self) -> str:
        return f"Node({self.id})"

    @property
    def name(self) -> str:
        """The name that people use: `shop.orders` for a source, `orders.v2` for a versioned model."""
        if self.kind == "source":
            return f"{self.dbt.source_name}.{self.dbt.name}"
        version = getattr(self.dbt, "version", None)
        return str(self.dbt.name) if version is None else f"{self.dbt.name}.v{version}"

    @property
    def label(self) -> str:
        return f"{self.kind.replace('_', ' ')} `{self.name}`"

    @property
    def call(self) -> str:
        """How YAML refers to it."""
        if self.kind == "source":
            return f"source({self.dbt.source_name!r}, {self.dbt.name!r})"
        return f"ref({self.dbt.name!r})"

    @property
    def package(self) -> str:
        return str(self.dbt.package_name)

    @property
    def path(self) -> str:
        return str(self.dbt.original_file_path).replace("\\", "/")

    @property
    def yaml_path(self) -> str:
        """The file that describes the node, or its own file when none does."""
        patch = getattr(self.dbt, "patch_path", None)
        return patch.split("://", 1)[-1].replace("\\", "/") if patch else self.path

    @property
    def code(self) -> str:
        return getattr(self.dbt, "raw_code", None) or ""

    @property
    def is_python(self) -> bool:
        return str(getattr(self.dbt, "language", "")) == "python"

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
    def parents(self) -> list[str]:
        return list(getattr(getattr(self.dbt, "depends_on", None), "nodes", ()))

    @property
    def hooks(self) -> list[str]:
        config = self.dbt.config
        return [hook.sql for hook in (*getattr(config, "pre_hook", ()), *getattr(config, "post_hook", ()))]

    @property
    def has_columns(self) -> bool:
        """Whether other nodes can select from it."""
        return self.kind in ("model", "seed", "snapshot", "source")

    @cached_property
    def relation(self) -> Relation | None:
        """Where it lives in the warehouse; `None` for ephemeral models, plain tests and files read in place."""
        resource = self.dbt
        if self.kind == "source":
            in_a_file = "external_location" in {**resource.source_meta, **resource.meta, **self.config}
            return None if in_a_file else Relation.of(resource.database, resource.schema, resource.identifier)
        stored = self.kind == "function" or getattr(resource, "is_relational", False)
        if stored and self.materialized != "ephemeral":
            return Relation.of(resource.database, resource.schema, resource.alias)
        return None


@dataclass(frozen=True)
class NodeResult:
    """How one node fared in a dbt command. The message is already free of secrets and row values."""

    node: Node
    status: str
    message: str
    failures: int | None
    seconds: float
