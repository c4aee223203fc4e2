"""The guard policy of a project. The rules themselves are the package's macros, which plain dbt uses too."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from types import SimpleNamespace
from typing import Any, NoReturn, Self

from jinja2 import Environment

from dbt_dex.nodes import Node, Relation


@dataclass(frozen=True)
class Policy:
    dev_targets: tuple[str, ...] | None = None
    protected_schemas: tuple[str, ...] = ()
    writable_sources: tuple[str, ...] = ()

    @classmethod
    def from_vars(cls, variables: Mapping[str, Any]) -> Self:
        def names(key: str) -> tuple[str, ...]:
            return tuple(_macros().as_names(variables.get(key)))

        dev_targets = None if variables.get("dex_dev_targets") is None else names("dex_dev_targets")
        return cls(dev_targets, names("dex_protected_schemas"), names("dex_writable_sources"))

    def why_production(self, target_name: str) -> str | None:
        reason: str | None = _macros().why_production(target_name, self.dev_targets)
        return reason

    def protects(self, relation: Relation) -> bool:
        return _matches((relation.database, relation.schema), self.protected_schemas)

    def may_write(self, source: Node) -> bool:
        """`dex_writable_sources` names a whole source, or one table as `source.table`."""
        name = source.dbt.source_name
        tables = tuple(pattern if "." in pattern else f"{pattern}.*" for pattern in self.writable_sources)
        return _matches((name, source.dbt.name), tables)

    def loosened_since(self, earlier: "Policy") -> list[str]:
        changes = [
            f"dex_protected_schemas loses `{n}`" for n in earlier.protected_schemas if n not in self.protected_schemas
        ]
        changes += [
            f"dex_writable_sources gains `{n}`" for n in self.writable_sources if n not in earlier.writable_sources
        ]
        if earlier.dev_targets is not None:
            if self.dev_targets is None:
                return [*changes, "dex_dev_targets is removed"]
            changes += [f"dex_dev_targets gains `{n}`" for n in self.dev_targets if n not in earlier.dev_targets]
        return changes


@cache
def _matches(parts: tuple[str | None, ...], patterns: tuple[str, ...]) -> bool:
    return bool(patterns and _macros().name_matches(parts, patterns))


class _Return(Exception):
    """How dbt's `return()` leaves a macro."""


@cache
def _macros() -> SimpleNamespace:
    """Load the policy macros from our own copy, so that no project can override the wrapper's guard."""

    def leave(value: Any) -> NoReturn:
        raise _Return(value)

    def returning(macro: Any) -> Any:
        def call(*args: Any) -> Any:
            try:
                return macro(*args)
            except _Return as returned:
                return returned.args[0]

        return call

    package = SimpleNamespace()
    source = files("dbt_dex.macros").joinpath("guards/policy.sql").read_text(encoding="utf-8")
    context = {"return": leave, "modules": {"re": re}, "dbt_dex": package}
    module = Environment().from_string(source, globals=context).module
    vars(package).update({name: returning(macro) for name, macro in vars(module).items() if callable(macro)})
    return package
