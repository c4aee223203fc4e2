"""Writes declarations into the YAML that describes each model, changing only what they say."""

import re
from collections.abc import Sequence
from typing import Any

from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.nodes import Node
from dbt_dex.declarations.tests import NAME_PREFIX, declared_tests, standalone_tests
from dbt_dex.engine.project import Project
from dbt_dex.files.layout import Layout
from dbt_dex.lineage.tracing import Tracer
from dbt_dex.plans.declaration_schema import Declaration
from dbt_dex.refactor.sql_edits import identifier
from dbt_dex.yaml.key_edits import Keys, UnsafeEdit
from dbt_dex.yaml.splices import SharedEntry
from dbt_dex.yaml.writer import YamlWriter


def spliced(project: Project, declarations: Sequence[Declaration]) -> tuple[dict[str, str], list[Finding]]:
    """The new text of each file, and the declarations that cannot be written."""
    texts: dict[str, str] = {}
    refusals: list[Finding] = []
    own = {node.name: node for node in project.nodes.values() if node.kind == "model" and node.package == project.name}
    prefix = "dbt_dex." if "dbt_dex" in project.packages else "dex_"
    for declared in declarations:
        node = _named(project, declared.model)
        node = node if node in own.values() else None
        faults = (
            _faults(project, node, declared)
            if node
            else [(f"there is no model `{declared.model}`", did_you_mean(declared.model, own))]
        )
        if node and not faults:
            declared = declared.model_copy(update={"model": node.name})  # Its tests are named after it.
            path = node.yaml_path if node.yaml_path != node.path else f"{node.path.rpartition('.')[0]}.yml"
            try:
                writer = _Writer(texts.get(path) or project.read(path), project, node, declared, prefix, path)
                texts[path] = writer.write()
            except UnsafeEdit as unsafe:
                faults = [(unsafe.reason, unsafe.fix)]
            except SharedEntry:
                faults = [
                    (f"its entry in {path} is shared through a YAML anchor", "Write that entry out in full first.")
                ]
        for message, fix in faults:
            where = project.locate(node) if node else {}
            refusals.append(
                Finding(
                    "invalid_declaration", "error", f"The declaration of `{declared.model}`: {message}.", fix, **where
                )
            )
    if (
        any(
            re.search(r"\bdex_(grain|population_filter|parent_population|unit_range)\b", text)
            for text in texts.values()
        )
        and "test_dex_grain" not in project.macro_names
    ):
        texts[f"{Layout.of(project.read('dbt_project.yml')).folders['macro'][0]}/dbt_dex_tests.sql"] = (
            standalone_tests()
        )
    return texts, refusals


def _named(project: Project, name: str) -> Node | None:
    return project.node(name) if project.names.find(name) else None


def _faults(project: Project, node: Node, declared: Declaration) -> list[tuple[str, str | None]]:
    faults: list[tuple[str, str | None]] = []

    def require(holder: Node, names: Sequence[str | None]) -> None:
        # A model that does not build has its own finding, and its stored columns may be out of date.
        known = [] if project.bind(holder).problem else [column.name for column in project.columns(holder) or ()]
        missing = (name for name in names if name and known and name.lower() not in map(str.lower, known))
        faults.extend((f"`{holder.name}` has no column `{name}`", did_you_mean(name, known)) for name in missing)

    def related(name: str) -> Node | None:
        if not (found := _named(project, name)):
            known = (other.name for other in project.nodes.values() if other.has_columns)
            faults.append((f"there is no `{name}` in the project", did_you_mean(name, known)))
        return found

    if node.version is not None:
        return [("it is versioned", "Write its meta and tests under the version by hand.")]
    parent, history = declared.population and declared.population.parent, declared.history
    require(
        node,
        [
            *declared.grain,
            *declared.columns,
            *(parent.key if parent else ()),
            *((history.entity, history.at) if history else ()),
        ],
    )
    if parent and (other := related(parent.model)):
        require(other, list(parent.key.values()))
    if history and (other := related(history.snapshot)):
        require(other, [history.entity, history.status])
    return faults


def _inert(value: Any) -> Any:
    """Escape Jinja in a person's free text, since dbt renders YAML values."""
    if isinstance(value, dict):
        return {key: _inert(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_inert(inner) for inner in value]
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", value) if isinstance(value, str) else value


class _Writer(YamlWriter):
    def __init__(
        self, text: str, project: Project, node: Node, declared: Declaration, prefix: str, path: str = "its YAML"
    ) -> None:
        super().__init__(text, path)
        self._declared, self._node = declared, node
        parent = (
            declared.population and declared.population.parent and _named(project, declared.population.parent.model)
        )
        filtered = [rule.column for rule in declared.population.filters] if declared.population else []
        selected = [column.name for column in project.columns(node) or ()] or filtered
        theirs = project.columns(parent) if parent else None
        names = [*selected, *(column.name for column in theirs or ())]
        self._quoted = {name: spelled for name in names if (spelled := identifier(Tracer(project), name)) != name}
        call = parent.call if parent else None
        self._tests = list(declared_tests(declared, prefix, set(map(str.lower, selected)), call, self._quoted))

    def write(self) -> str:
        declared = self._declared
        model = self.entry_of(self._node)
        if declared.description:
            self.set(model, ["description"], _inert(declared.description))
        for key, value in declared.meta().items():
            self.set(model, [*self._meta_path(model), "dex", key], _inert(value))
        for name, meaning in declared.columns.items():
            column = self.item(model, "columns", name)
            if meaning.description:
                self.set(column, ["description"], _inert(meaning.description))
            if said := meaning.model_dump(exclude={"description"}, exclude_none=True):
                self.set(column, [*self._meta_path(column), "dex"], _inert(said))
        self._drop_earlier_tests(model)
        for under, test in self._tests:
            holder = self.item(model, "columns", under) if under else model
            if under in self._quoted:
                self.set(holder, ["quote"], True)
            self.add_test(holder, _inert(test), once=("unique", "not_null"))
        return self.text

    def _drop_earlier_tests(self, model: Keys) -> None:
        """What is declared again replaces the tests that were written for it before."""
        declared = self._declared
        topics = [f"{re.escape(name)}_unit" for name in declared.columns]
        if declared.grain:
            topics.append("grain(_filled)?")
        if declared.population:
            topics.append(r"population_\d+|parent")
        self.remove_tests(model, re.compile(f"{NAME_PREFIX}{re.escape(declared.model)}_({'|'.join(topics)})"))

    def _meta_path(self, holder: Keys) -> list[str]:
        """dbt refuses `meta` in both its old and its new place."""
        return ["meta"] if self.find(holder)["meta"] else ["config", "meta"]
