"""Which nodes differ between two states of a project: in themselves, or through a macro or a var that they use."""

import re
from collections.abc import Mapping
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project

_DEFINING = (
    *("raw_code", "config", "relation_name", "constraints", "time_spine", "test_metadata"),
    *("given", "expect", "overrides", "entities", "dimensions", "measures", "node_relation", "type_params", "filter"),
    *("defaults", "primary_entity", "type", "time_granularity"),
)
_WORD = re.compile(r"\w+")


def edited_nodes(before: Project, after: Project) -> set[str]:
    def definition(node: Node) -> list[Any]:
        # dbt's own comparison of two empty hashes, which generic tests have, is always false.
        checksum = getattr(getattr(node.dbt, "checksum", None), "checksum", None)
        fields = (getattr(node.dbt, name, None) for name in _DEFINING)
        return [sorted(node.parents), node.declared_columns, checksum, *fields]

    def differ(old: Node, new: Node) -> bool:
        # A node that partial parsing left alone still has the time at which it was first parsed.
        return old.dbt.created_at != new.dbt.created_at and definition(old) != definition(new)

    return {key for key, node in after.nodes.items() if key not in before.nodes or differ(before.nodes[key], node)}


def nodes_using_changed_names(before: Project, after: Project) -> set[str]:
    """Goes by words, since dbt records only the macros that ran while parsing. Too many is safe; too few is not."""
    if before.dbt_config.dispatch != after.dbt_config.dispatch:
        return set(after.nodes)
    old, new = ({key: macro.macro_sql for key, macro in state.manifest.macros.items()} for state in (before, after))
    names = {key.rpartition(".")[2] for key in _differing(old, new)} | _differing_vars(before, after)
    if not names:
        return set()
    macros = {key: set(_WORD.findall(code)) for key, code in new.items() if ".materialization_" not in key}
    # A var's value is rendered where it is read, so it can use other vars and macros.
    for name, value in after.dbt_config.vars.to_dict().items():
        for key, inner in [(name, value), *(value.items() if isinstance(value, dict) else ())]:
            macros[f"var.{name}.{key}"] = set(_WORD.findall(str(inner))) if "{{" in str(inner) else set()
    while True:
        # `duckdb__cents` is reached through `adapter.dispatch('cents')`, and `test_positive` as `positive`.
        names |= {name.partition("__")[2] for name in names} - {""}
        callers = {key.rpartition(".")[2] for key, words in macros.items() if words & names} - names
        if not callers:
            break
        names |= callers

    def words(node: Node) -> set[str]:
        arguments = getattr(getattr(node.dbt, "test_metadata", None), "kwargs", "")
        return set(_WORD.findall(f"{node.code} {' '.join(node.hooks)} {arguments}"))

    return {key for key, node in after.nodes.items() if words(node) & names}


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> set[str]:
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def _differing_vars(before: Project, after: Project) -> set[str]:
    old, new = before.dbt_config.vars.to_dict(), after.dbt_config.vars.to_dict()
    names = _differing(old, new)
    for package in names & {*before.dbt_config.dependencies, *after.dbt_config.dependencies}:
        names = (names - {package}) | _differing(old.get(package) or {}, new.get(package) or {})
    return {_WORD.findall(name)[-1] for name in names if _WORD.search(name)}
