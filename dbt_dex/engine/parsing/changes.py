"""Which nodes differ between two states of a project: in themselves, or through something that their Jinja reads."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project

# What dbt notes as it works, and what only repeats another property.
_BOOKKEEPING = frozenset(
    "created_at build_path compiled_path compiled compiled_code extra_ctes extra_ctes_injected root_path defer_relation"
    " defer_function batch previous_batch_results doc_blocks metadata refs sources metrics functions depends_on"
    " unrendered_config unrendered_config_call_dict config_call_dict unrendered_database unrendered_schema contract"
    " primary_key file_key_name".split()
)
# dbt builds nothing from these. Any other property is defining, also one that a later dbt adds.
_DESCRIPTIVE = frozenset(
    "description source_description label docs tags group path original_file_path patch_path fqn deprecation_date"
    " loader freshness loaded_at_field loaded_at_query owner maturity url".split()
)
_WORD = re.compile(r"\w+")
_READS_THE_GRAPH = re.compile(r"\bgraph\s*(?:\.\s*(?:nodes|sources|exposures|metrics|groups|get)\b|[\[|)]|-?%\})")
_READS_ITSELF = re.compile(r"\bmodel\s*[.\[|),]")
_NO_LITERAL = r"""\(\s*+(?:\w+\s*=\s*)?+(?!(['"])[\w.:-]+\1\s*[,)])"""
_DEFINED = re.compile(r"(?i)\b(?:function|macro|procedure|aggregate)\s[^(;]*?(\w+)\W?\s*\(")
SETS_THE_SESSION = re.compile(r"(?i)(^|;|%\})\s*(set|pragma)\s|\balter\s+session\b|\bset_config\b")
_COMPUTED_VAR = re.compile(rf"\b(?:var|has_var){_NO_LITERAL}")


def edited_nodes(before: Project, after: Project) -> set[str]:
    return {node.id for was, node in _parsed_again(before, after) if not was or edited_properties(was, node)}


def edited_properties(was: Node, node: Node) -> set[str]:
    """The defining ones, by dbt's names for them, and `parents`."""
    return _differing(_properties(was, _DESCRIPTIVE), _properties(node, _DESCRIPTIVE))


def nodes_reading_changes(before: Project, after: Project) -> set[str]:
    """The nodes that may compile to something else for an edit to a macro, a var or another node's properties.

    It goes by words, since dbt records only the macros that ran while parsing. Too many is safe; too few is not.
    """
    if before.dispatch != after.dispatch:
        return set(after.nodes)
    macros = {key.rpartition(".")[2] for key in _differing(before.macro_calls.code, after.macro_calls.code)}
    variables, nodes = _differing_vars(before, after), list(after.nodes.values())
    redescribed = [
        node for was, node in _parsed_again(before, after) if not was or _properties(was) != _properties(node)
    ]
    found = _mentioning(after, nodes, macros) | nodes_reading_vars(after, variables)
    if macros or variables:
        found |= _matching(after, nodes, _computed_macro(after))
    if redescribed or before.nodes.keys() - after.nodes.keys():
        found |= _matching(after, [node for node in nodes if node.kind != "operation"], _READS_THE_GRAPH)
    return found | _matching(after, [node for node in redescribed if node.has_columns], _READS_ITSELF)


def nodes_reading_vars(project: Project, names: Collection[str]) -> set[str]:
    nodes = list(project.nodes.values()) if names else []
    return _mentioning(project, nodes, set(names)) | _matching(project, nodes, _COMPUTED_VAR)


def called_by_hooks(before: Project, after: Project) -> set[str]:
    """The nodes that use a function, or a setting of the session, that an edited hook of the whole run makes."""
    old, new = (state.opening_hooks for state in (before, after))
    if not (code := " ; ".join(old ^ new)):
        return set()
    nodes = [node for node in after.nodes.values() if node.kind in ("model", "snapshot", "test")]
    if SETS_THE_SESSION.search(code):
        return {node.id for node in nodes}
    made = "|".join(_DEFINED.findall(re.sub(r"(?s)\{%-?\s*macro\b.*?%\}|\{\{.*?\}\}", "", code)))
    return _matching(after, nodes, re.compile(rf"(?i)\b({made})\W?\s*\(")) if made else set()


def _parsed_again(before: Project, after: Project) -> Iterator[tuple[Node | None, Node]]:
    """A node that partial parsing left alone still has the time at which it was first parsed."""
    for key, node in after.nodes.items():
        if not (was := before.nodes.get(key)) or was.dbt.created_at != node.dbt.created_at:
            yield was, node


def _properties(node: Node, but: Collection[str] = ()) -> dict[str, Any]:
    def of(holder: Any) -> dict[str, Any]:
        names = (each.name for each in fields(holder) if each.name == "_extra" or each.name[0] != "_")
        return {name: getattr(holder, name) for name in names if name not in _BOOKKEEPING and name not in but}

    own = of(node.dbt)
    if node.checksum is not None:  # To dbt, that of a generic test equals nothing, not even itself.
        own["checksum"] = node.checksum
    return own | {"parents": sorted(node.parents), "columns": [*map(of, own.get("columns", {}).values())]}


def _computed_macro(project: Project) -> re.Pattern[str]:
    spaces = "|".join(map(re.escape, sorted({"context", "builtins", project.name, *project.packages})))
    return re.compile(
        rf"\bdispatch{_NO_LITERAL}|\b(?:{spaces})\s*(?:\[|\.\s*get\s*\(|\|\s*attr\b|-?%\}})|(?<!\.)\brender\("
    )


def _code(node: Node) -> str:
    return f"{node.code} {' '.join(node.hooks)} {node.test_arguments or ''}"


def _mentioning(project: Project, nodes: Collection[Node], names: set[str]) -> set[str]:
    if not names:
        return set()
    names = project.macro_calls.mentioning(names, project.vars)
    return {node.id for node in nodes if names.intersection(_WORD.findall(_code(node)))}


def _matching(project: Project, nodes: Collection[Node], pattern: re.Pattern[str]) -> set[str]:
    """The nodes whose code has a pattern, or that may call a macro of the project's or a package's that has it."""
    if not nodes:
        return set()
    calls = project.macro_calls
    own = {key for key, code in calls.own.items() if pattern.search(code)}
    found = {node.id for node in nodes if pattern.search(_code(node))}
    return found | {node.id for node in nodes if own and not own.isdisjoint(calls.reached(_code(node)))}


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> set[str]:
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def _differing_vars(before: Project, after: Project) -> set[str]:
    def differing(*sides: Mapping[str, Any]) -> set[str]:
        # Jinja tells 1 from true, and one order of a mapping from another.
        return _differing(*({name: repr(value) for name, value in side.items()} for side in sides))

    old, new = before.vars, after.vars
    names = differing(old, new)
    for package in names & {*before.packages, *after.packages}:
        names = (names - {package}) | differing(old.get(package) or {}, new.get(package) or {})
    return {_WORD.findall(name)[-1] for name in names if _WORD.search(name)}
