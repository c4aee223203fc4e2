"""Which macros a piece of Jinja may run, and which edits of it cannot show on the review's target."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from dbt_dex.engine.project import Project
from dbt_dex.engine.throwaway import internal_packages

_OF_THE_RUN = re.compile(r"\b(target\s*(\.(?!type\b)|\[)|env_var\b|flags\.(?!WHICH\b))")
_SAME_EVERYWHERE = ("type", "WHICH")
_CALLED = re.compile(r"""(\w+)\s*\(|dispatch\(\s*(?:macro_name\s*=\s*)?['"](\w+)""")
_JINJA = Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])


class Macros:
    """The macros and vars of one state. It goes by names, since dbt records only what ran while parsing."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.code: dict[str, str] = {key: macro.macro_sql for key, macro in project.manifest.macros.items()}
        self._calls: dict[str, set[str]] = {}
        self._varies: dict[str, bool] = {}
        self.run_dependent = cache(self._run_dependent)

    def reached(self, code: str) -> set[str]:
        """The ids of the macros that this code calls, directly or not."""
        return self._closure(self._called(code))

    def materializing(self, materialized: str | None, strategy: str | None) -> set[str]:
        names = (f"materialization_{materialized}_", f"get_incremental_{strategy}_sql")
        return self._closure(key for key in self.code if any(name in key for name in names))

    def vars_in(self, code: str) -> dict[str, Any]:
        """The values, as written, of the vars that this code names."""
        given, words = self._project.dbt_config.vars.to_dict(), set(re.findall(r"\w+", code))
        scopes = {"": given} | {name: given[name] for name in self._packages if isinstance(given.get(name), dict)}
        return {
            f"{scope}.{name}": value
            for scope, values in scopes.items()
            for name, value in values.items()
            if name in words and name not in scopes
        }

    def _run_dependent(self, code: str) -> list[str]:
        """The parts of a template whose outcome depends on the target or the environment, and what they read."""
        varying = {name for found in _CALLED.findall(code) for name in found if name and self._name_varies(name)}
        if not (varying or depends_on_the_run(code)):
            return []
        try:
            tree = _JINJA.parse(code)
        except TemplateSyntaxError:  # It has one of dbt's own tags.
            return code.split()
        parts = list(_varying_parts(tree, varying))
        read = {name.name for part in parts for name in part.find_all(nodes.Name)}
        parts += [each for each in tree.find_all((nodes.Assign, nodes.AssignBlock)) if _assigned(each) & read]
        return [" ".join(repr(part).replace("\\n", " ").split()) for part in parts]

    def _name_varies(self, name: str) -> bool:
        if name not in self._varies:
            own = self._closure(self._named.get(name, ())) - self._built_in
            self._varies[name] = any(depends_on_the_run(self.code[key]) for key in own)
        return self._varies[name]

    def _called(self, code: str) -> set[str]:
        return {key for found in _CALLED.findall(code) for name in found for key in self._named.get(name, ())}

    def _closure(self, start: Iterable[str]) -> set[str]:
        found = set(start)
        queue = list(found)
        while queue:
            key = queue.pop()
            if key not in self._calls:
                called = self._called(self.code[key])
                # dbt's own macros find only each other and the root project's overrides.
                root = f"macro.{self._project.name}."
                self._calls[key] = {
                    each for each in called if key not in self._built_in or each in self._built_in or root in each
                }
            queue += self._calls[key] - found
            found |= self._calls[key]
        return found

    @cached_property
    def _packages(self) -> set[str]:
        return set(self._project.dbt_config.dependencies or ())

    @cached_property
    def _built_in(self) -> set[str]:
        adapters = internal_packages(self._project)
        return {key for key in self.code if key.split(".")[1] in adapters}

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        """`duckdb__cents` is called as `cents`."""
        named: dict[str, list[str]] = {}
        for key in self.code:
            name = key.rpartition(".")[2]
            for each in {name, name.partition("__")[2]} - {""}:
                named.setdefault(each, []).append(key)
        return named


def depends_on_the_run(code: str) -> bool:
    return ("{{" in code or "{%" in code) and bool(_OF_THE_RUN.search(code))


def _varying_parts(tree: nodes.Node, names: set[str]) -> Iterator[nodes.Node]:
    """`names` gains each variable that is set from such a part."""
    for node in tree.iter_child_nodes():
        if isinstance(node, nodes.If):
            deciding: list[nodes.Node] = [node.test, *(branch.test for branch in node.elif_)]
        elif isinstance(node, nodes.For):
            deciding = [node.iter]
        else:
            deciding = [node] if isinstance(node, nodes.Expr | nodes.Assign | nodes.AssignBlock) else []
        if any(_varies(each, names) for each in deciding):
            names |= _assigned(node)
            yield node
        else:
            yield from _varying_parts(node, names)


def _varies(node: nodes.Node, names: set[str]) -> bool:
    if isinstance(node, nodes.Name):
        return node.name in names or node.name in ("target", "env_var", "flags")
    if isinstance(node, nodes.Getattr) and node.attr in (*_SAME_EVERYWHERE, *names):
        return node.attr not in _SAME_EVERYWHERE
    if isinstance(node, nodes.Const):  # A hook in `config()` is Jinja in a string.
        return isinstance(node.value, str) and (node.value in names or depends_on_the_run(node.value))
    return any(_varies(child, names) for child in node.iter_child_nodes())


def _assigned(node: nodes.Node) -> set[str]:
    return {name.name for name in node.find_all(nodes.Name) if name.ctx == "store"}
