"""Renders a project's Jinja as it would be under another target, without that target's secrets or a connection."""

import copy
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from dbt.clients.jinja import MacroGenerator, get_rendered
from dbt.context.configured import generate_schema_yml_context
from dbt.context.providers import generate_generate_name_macro_context, generate_parser_model_context
from dbt_common.exceptions import DbtBaseException, DbtRuntimeError

from dbt_dex.base.nodes import Node
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.targets.profiles import OtherTarget


@dataclass(frozen=True)
class Guess:
    value: Any
    certain: bool = True
    """Whether it is free of vars and environment variables, which may be different in production."""


class TargetJinja:
    """For one thread. `--vars` is left out, so that no flag can move production."""

    def __init__(self, project: ProjectGraph, target: OtherTarget) -> None:
        self._project, self._certain = project, True
        self.config = copy.copy(project.dbt_config)
        self.config.cli_vars, self.config.to_target_dict = {}, as_jinja_sees(project, target).copy
        self._rendered: dict[tuple[str, str], Guess | None] = {}
        self._rules: dict[tuple[str, str], tuple[Callable[..., Any], Collection[str]]] = {}
        self._names: dict[tuple[str, str, str], Guess | None] = {}
        self.variables_read: set[str] = set()

    def yaml_value(self, package: str, value: Any) -> Guess | None:
        """`None` if it cannot be rendered here."""
        if not (isinstance(value, str) and "{" in value):
            return Guess(value)
        if (package, value) not in self._rendered:
            self._rendered[package, value] = None
            with self._trying():
                context = self._watching(generate_schema_yml_context(self.config, package))
                self._rendered[package, value] = Guess(get_rendered(value, context, native=True), self._certain)
        return self._rendered[package, value]

    def name(self, part: str, node: Node, custom: Any) -> Guess | None:
        """What `generate_<part>_name` gives."""
        if (part, node.package) not in self._rules:
            self._rules[part, node.package] = self._rule(part, node.package)
        rule, attributes = self._rules[part, node.package]
        key = (part, node.package, repr([custom, *(getattr(node.dbt, name, None) for name in attributes)]))
        if key not in self._names:
            self._names[key] = None
            with self._trying():
                name = rule(custom, node.dbt)
                self._names[key] = Guess(None if name is None else str(name).strip(), self._certain)
        return self._names[key]

    def config_calls(self, node: Node, code: str) -> Guess | None:
        """The settings that some of a node's code gives to `config()`."""
        given, certain = dict[str, Any](), True

        def record(settings: Mapping[str, Any]) -> None:
            nonlocal certain
            given.update(settings)
            certain = self._certain

        with self._trying():
            get_rendered(
                code, self._node_context(node, record, {"alias": node.bare_name}), node.dbt, capture_macros=True
            )
            return Guess(given, certain)
        return None

    def statements(self, node: Node, code: str, place: Mapping[str, Any]) -> Guess:
        """What a hook would send, as far as that does not depend on what the warehouse answers."""
        sent: list[str] = []

        def send(*_: Any, caller: Callable[[], str], **__: Any) -> str:
            sent.append(caller())
            return ""

        with self._trying():
            context = self._node_context(node, lambda _: None, place)
            offline = SimpleNamespace(
                **{name: getattr(context["adapter"], name) for name in ("dispatch", "quote", "type")}
            )
            context.update(execute=True, adapter=offline, run_query=sent.append, statement=send)
            context["dbt"] = {**context["dbt"], "run_query": sent.append, "statement": send}
            sent.append(get_rendered(code, context, node.dbt, capture_macros=True))
        return Guess([str(sql) for sql in sent], self._certain)

    def _rule(self, part: str, package: str) -> tuple[Callable[..., Any], Collection[str]]:
        """A naming macro, and what it reads of the node. To call it for every node would be slow."""
        project, find = self._project, self._project.manifest.find_generate_macro_by_name
        macro = find(part, project.name, package) or find(part, project.name)
        context = generate_generate_name_macro_context(macro, self.config, project.manifest)
        calls = project.macro_calls
        only_dbts = macro.unique_id in calls.built_in and calls.reached(macro.macro_sql) <= calls.built_in
        uses = re.findall(r"\bnode\b(?:\.(?!get\b|to_dict\b)(\w+))?", macro.macro_sql)
        attributes = set(uses[1:]) if uses and all(uses[1:]) else ["unique_id"]
        return MacroGenerator(macro, self._watching(context)), () if only_dbts and part != "alias" else attributes

    def _node_context(
        self, node: Node, record: Callable[[Mapping[str, Any]], None], place: Mapping[str, Any]
    ) -> dict[str, Any]:
        # While it parses, dbt notes on the node what its Jinja refers to.
        draft = copy.copy(node.dbt)
        for name in ("refs", "sources", "metrics", "functions", "depends_on"):
            if name in vars(draft):
                setattr(draft, name, copy.deepcopy(getattr(draft, name)))
        # Until its config is known, a node is where its target is.
        target = self.config.to_target_dict()
        vars(draft).update({"database": target.get("database"), "schema": target["schema"], **place})
        calls = SimpleNamespace(add_config_call=record, add_unrendered_config_call=lambda _: None)
        return self._watching(generate_parser_model_context(draft, self.config, self._project.manifest, calls))

    def _watching(self, context: dict[str, Any]) -> dict[str, Any]:
        project_var = context["var"]

        def var(*args: Any, **kwargs: Any) -> Any:
            self._certain = False
            return project_var(*args, **kwargs)

        def env_var(var: str, default: str | None = None) -> str:
            self._certain = False
            self.variables_read.add(var)
            if (value := os.environ.get(var, default)) is None:
                raise DbtRuntimeError(f"{var} is not set")
            return value

        vars(var).update(has_var=project_var.has_var)
        context.update(var=var, env_var=env_var, log=_quiet, print=_quiet)
        return context

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """A project's macros may raise anything under a target that they were not written to run under here."""
        self._certain = True
        with suppress(Exception):
            yield


def _quiet(*_: Any, **__: Any) -> str:
    return ""


def as_jinja_sees(project: ProjectGraph, target: OtherTarget) -> dict[str, Any]:
    """What is not known of the other target stays as it is in this one."""
    seen: dict[str, Any] = project.dbt_config.to_target_dict()
    placed = vars(target.destination.namespace) if target.destination else {}
    for key in seen:
        (plain,) = project.dbt_config.credentials.translate_aliases({key: None})
        with suppress(DbtBaseException):
            seen[key] = target.profile.get(plain) or placed.get(plain) or seen[key]
    return seen | {"name": target.name, "target_name": target.name}
