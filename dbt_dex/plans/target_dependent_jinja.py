"""Finds the parts of Jinja that depend on the target or the environment, where a review cannot see an edit."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from dbt_dex.engine.macro_calls import MacroCalls, names_called
from dbt_dex.engine.project import Project

_OF_THE_RUN = re.compile(r"\b(target\s*(\.(?!type\b)|\[)|env_var\b|flags\.(?!WHICH\b))")
# These matter only where they decide which code runs.
_OF_THE_MOMENT = frozenset({"this", "run_started_at", "modules", "should_full_refresh", "invocation_args_dict"})
_SAME_EVERYWHERE = ("type", "WHICH")
_BY_NAME = re.compile(r"name='target', ctx='load'\), attr='name'|name='env_var'")
_JINJA = Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])


class Macros(MacroCalls):
    """The macros and vars of one state."""

    def __init__(self, project: Project) -> None:
        super().__init__(project.macros, project.name, project.database.type)
        self._project = project
        self._varies: dict[str, bool] = {}
        self.run_dependent = cache(self._run_dependent)

    def materializing(self, materialized: str | None, strategy: str | None) -> set[str]:
        names = (f"materialization_{materialized}_", f"get_incremental_{strategy}_sql")
        return self._closure(key for key in self.code if any(name in key for name in names))

    def vars_in(self, code: str) -> dict[str, Any]:
        """The values, as written, of the vars that this code names."""
        given, words = self._project.vars, set(re.findall(r"\w+", code))
        scopes = {"": given} | {
            name: given[name] for name in self._project.packages if isinstance(given.get(name), dict)
        }
        return {
            f"{scope}.{name}": repr(value)
            for scope, values in scopes.items()
            for name, value in values.items()
            if name in words and name not in scopes
        }

    def branches_on_the_target(self, code: str) -> bool:
        """Whether the target's name or the environment decides which SQL this code, or a macro of it, gives."""
        templates = [code, *(self.code[key] for key in self.reached(code) - self.built_in)]
        parts = [part for template in templates for part in self.run_dependent(template) if "'config'" not in part]
        named = any(_BY_NAME.search(part) for part in parts)
        return named and any(part.startswith("If(") or "CondExpr(" in part for part in parts)

    def _run_dependent(self, code: str) -> list[str]:
        """The parts of a template whose outcome depends on the target or the environment, and what they read."""
        varying = set(filter(self._name_varies, names_called(code)))
        if not (varying or depends_on_the_run(code) or _OF_THE_MOMENT.intersection(re.findall(r"\w+", code))):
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
            own = self._closure(self._named.get(name, ())) - self.built_in
            self._varies[name] = any(depends_on_the_run(self.code[key]) for key in own)
        return self._varies[name]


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
        moment = set() if isinstance(node, nodes.Expr) and not isinstance(node, nodes.CondExpr) else _OF_THE_MOMENT
        if any(_varies(each, names | moment) for each in deciding):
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
