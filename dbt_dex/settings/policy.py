"""The guard policy of a project. The rules themselves are the package's macros, which plain dbt uses too."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from math import inf
from typing import Any, Self

from dbt_dex.base.nodes import Node, Relation
from dbt_dex.files.dbt_package import macros

LIMITS = ("statement_seconds", "run_seconds", "statement_bytes", "run_bytes", "max_nodes")


@dataclass(frozen=True)
class Policy:
    dev_targets: tuple[str, ...] | None = None
    protected_schemas: tuple[str, ...] = ()
    writable_sources: tuple[str, ...] = ()
    limits: Mapping[str, float] = field(default_factory=dict)
    """The caps that are set, by their names without `dex_`."""
    invalid: tuple[str, ...] = ()
    """The vars that should hold a cap and do not."""
    protected_paths: tuple[str, ...] = ()

    @classmethod
    def from_vars(cls, variables: Mapping[str, Any]) -> Self:
        def names(key: str) -> tuple[str, ...]:
            return tuple(macros().as_names(variables.get(key)))

        dev_targets = None if variables.get("dex_dev_targets") is None else names("dex_dev_targets")
        given = {name: variables[f"dex_{name}"] for name in LIMITS if variables.get(f"dex_{name}") is not None}
        limits = {name: limit for name, value in given.items() if (limit := macros().as_limit(value))}
        invalid = tuple(f"dex_{name}" for name in given if name not in limits)
        paths = variables.get("dex_protected_paths") or []
        paths = tuple(map(str, paths)) if isinstance(paths, list) else tuple(map(str.strip, str(paths).split(",")))
        return cls(dev_targets, names("dex_protected_schemas"), names("dex_writable_sources"), limits, invalid, paths)

    def why_production(self, target_name: str) -> str | None:
        reason: str | None = macros().why_production(target_name, self.dev_targets)
        return reason

    def too_many(self, nodes: Iterable[Node]) -> int | None:
        """The number of nodes, if it is over `dex_max_nodes`."""
        count: int = macros().count_nodes([node.id for node in nodes]) if "max_nodes" in self.limits else 0
        return count if count > self.limits.get("max_nodes", inf) else None

    def protects(self, relation: Relation) -> bool:
        return _matches((relation.database, relation.schema), self.protected_schemas)

    def may_write(self, source: Node) -> bool:
        """`dex_writable_sources` names a whole source, or one table as `source.table`."""
        name = source.source_name
        tables = tuple(pattern if "." in pattern else f"{pattern}.*" for pattern in self.writable_sources)
        return _matches((name, source.bare_name), tables)

    def loosened_since(self, earlier: "Policy | None") -> list[str]:
        earlier = earlier or Policy()
        changes = [
            f"dex_protected_schemas loses `{n}`" for n in earlier.protected_schemas if n not in self.protected_schemas
        ]
        changes += [
            f"dex_protected_paths loses `{n}`" for n in earlier.protected_paths if n not in self.protected_paths
        ]
        changes += [
            f"dex_writable_sources gains `{n}`" for n in self.writable_sources if n not in earlier.writable_sources
        ]
        changes += [
            f"dex_{n} is raised or removed" for n, old in earlier.limits.items() if self.limits.get(n, inf) > old
        ]
        if earlier.dev_targets is not None:
            if self.dev_targets is None:
                return [*changes, "dex_dev_targets is removed"]
            changes += [f"dex_dev_targets gains `{n}`" for n in self.dev_targets if n not in earlier.dev_targets]
        return changes


@cache
def _matches(parts: tuple[str | None, ...], patterns: tuple[str, ...]) -> bool:
    return bool(patterns and macros().name_matches(parts, patterns))
