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
        fields = (getattr(node.dbt, name, None) for name in _DEFINING)
        return [sorted(node.parents), node.declared_columns, node.checksum, *fields]

    def differ(old: Node, new: Node) -> bool:
        # A node that partial parsing left alone still has the time at which it was first parsed.
        return old.dbt.created_at != new.dbt.created_at and definition(old) != definition(new)

    return {key for key, node in after.nodes.items() if key not in before.nodes or differ(before.nodes[key], node)}


def nodes_using_changed_names(before: Project, after: Project) -> set[str]:
    """Goes by words, since dbt records only the macros that ran while parsing. Too many is safe; too few is not."""
    if before.dispatch != after.dispatch:
        return set(after.nodes)
    old, new = before.macro_calls.code, after.macro_calls.code
    names = {key.rpartition(".")[2] for key in _differing(old, new)} | _differing_vars(before, after)
    if not names:
        return set()
    names = after.macro_calls.mentioning(names, after.vars)
    code = {key: f"{node.code} {' '.join(node.hooks)} {node.test_arguments}" for key, node in after.nodes.items()}
    return {key for key in code if names.intersection(_WORD.findall(code[key]))}


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> set[str]:
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def _differing_vars(before: Project, after: Project) -> set[str]:
    old, new = before.vars, after.vars
    names = _differing(old, new)
    for package in names & {*before.packages, *after.packages}:
        names = (names - {package}) | _differing(old.get(package) or {}, new.get(package) or {})
    return {_WORD.findall(name)[-1] for name in names if _WORD.search(name)}
