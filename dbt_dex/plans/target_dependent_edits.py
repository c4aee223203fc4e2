"""Finds edits that may have no effect on the review's target, but do have one in production."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.files.inputs import load_yaml_mapping
from dbt_dex.plans.target_dependent_jinja import Macros, depends_on_the_run

_NO_SETTINGS = ("description", "meta", "freshness", "tags", "docs")
_OF_A_TEST = re.compile(r"\S*tests\.\S*\.(enabled|severity|where|warn_if|error_if):")


def code_differs(old: Macros, new: Macros, was: Node, node: Node) -> bool:
    """Whether a part of its code, its macros or its vars that depends on the run is edited, or calls what is."""

    def parts(macros: Macros, code: str) -> tuple[Any, ...]:
        templates = [code, *(macros.code[key] for key in sorted(macros.reached(code)))]
        found = [part for template in templates for part in macros.run_dependent(template)]
        # A part is the text of its syntax tree, where each name that it calls is quoted.
        called = " ".join(f"{word}(" for part in found for word in part.split("'") if word.isidentifier())
        varying = [value for value in macros.vars_in(" ".join(templates)).values() if depends_on_the_run(str(value))]
        return found, {macros.code[key] for key in macros.reached(called)}, macros.vars_in(called), varying

    return parts(old, was.code) != parts(new, node.code)


def settings_differ(before: Project, after: Project, files: Sequence[FileChange]) -> set[str]:
    """The nodes with an edited setting that YAML makes depend on the run. dbt keeps only what it gives here."""
    old, new = _varying_settings(files)
    edited = {names for names, _ in old ^ new}

    def differs(was: Node, node: Node) -> bool:
        entry = (f"{node.kind}s", node.source_name) if node.kind == "source" else (f"{node.kind}s",)
        inherited = node.kind == "source" and entry in edited
        return inherited or (*entry, node.bare_name) in edited or _unrendered(was) != _unrendered(node)

    both = ((before.nodes[key], node) for key, node in after.nodes.items() if node.has_columns and key in before.nodes)
    return {node.id for was, node in both if differs(was, node)} if edited else set()


def tested_by_target(project: Project, files: Sequence[FileChange]) -> Iterator[tuple[Node, str]]:
    """Each node with a test that the change makes depend on the run, and the setting that does so."""
    old, new = _varying_settings(files)
    for names, text in sorted(new - old):
        if (found := _OF_A_TEST.match(text)) and len(names) > 1:
            owners = (node for node in project.nodes.values() if f"{node.kind}s" == names[0] and node.has_columns)
            yield from ((node, found[1]) for node in owners if node.bare_name in names[1:3])


def _varying_settings(files: Sequence[FileChange]) -> list[set[tuple[tuple[str, ...], str]]]:
    """Before and after."""
    documents = [(file.before, file.after) for file in files if file.path.endswith((".yml", ".yaml"))]
    return [{each for texts in documents for each in _varying_in(texts[side])} for side in (0, 1)]


def _unrendered(node: Node) -> set[Any]:
    return set(_varying(node.written_config, ()))


def _varying_in(text: str | None) -> set[tuple[tuple[str, ...], str]]:
    try:
        return set(_varying(load_yaml_mapping(text or "", ""), ()))
    except DexError:
        return set()


def _varying(value: Any, names: tuple[str, ...], setting: str = "") -> Iterator[tuple[tuple[str, ...], str]]:
    """Each such setting, under the file's section and the names of the entries that hold it."""
    if isinstance(value, dict):
        inner = (*names, str(value["name"])) if "name" in value and names else names
        for key, item in value.items():
            if key not in _NO_SETTINGS:
                yield from _varying(item, inner or (str(key),), f"{setting}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _varying(item, names, setting)
    elif isinstance(value, str) and depends_on_the_run(value):
        yield names, f"{setting}: {value}"
