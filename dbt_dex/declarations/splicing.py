"""Writes declarations into the YAML that describes each model, changing only what they say."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import yaml

from dbt_dex.declaration import Declaration
from dbt_dex.declarations.tests import NAME_PREFIX, declared_tests, standalone_tests
from dbt_dex.engine.project import Project
from dbt_dex.findings import Finding, did_you_mean
from dbt_dex.layout import Layout
from dbt_dex.lineage.yaml_text import Document, Entry
from dbt_dex.nodes import Node
from dbt_dex.refactor.yaml_edits import SharedEntry, add_item, add_key, remove, written
from dbt_dex.sql.splices import Splice, line_end, line_start, splice

Finder = Callable[[Entry], Entry]


def spliced(project: Project, declarations: Sequence[Declaration]) -> tuple[dict[str, str], list[Finding]]:
    """The new text of each file, and the declarations that cannot be written."""
    texts: dict[str, str] = {}
    refusals: list[Finding] = []
    own = {node.name: node for node in project.nodes.values() if node.kind == "model" and node.package == project.name}
    prefix = "dbt_dex." if "dbt_dex" in project.dbt_config.dependencies else "dex_"
    for declared in declarations:
        node = own.get(declared.model)
        faults = (
            _faults(project, node, declared)
            if node
            else [(f"there is no model `{declared.model}`", did_you_mean(declared.model, own))]
        )
        if node and not faults:
            path = node.yaml_path if node.yaml_path != node.path else f"{node.path.rpartition('.')[0]}.yml"
            try:
                texts[path] = _Writer(texts.get(path) or project.read(path), project, node, declared, prefix).write()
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
    return next((node for node in project.nodes.values() if node.has_columns and node.name == name), None)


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

    if node.dbt.version is not None:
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
    """dbt renders YAML as Jinja, and these are a person's words."""
    if isinstance(value, dict):
        return {key: _inert(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_inert(inner) for inner in value]
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", value) if isinstance(value, str) else value


class _Writer:
    def __init__(self, text: str, project: Project, node: Node, declared: Declaration, prefix: str) -> None:
        self._text, self._declared, self._name = text, declared, node.dbt.name
        parent = (
            declared.population and declared.population.parent and _named(project, declared.population.parent.model)
        )
        call = parent and (
            f"source({parent.dbt.source_name!r}, {parent.dbt.name!r})"
            if parent.kind == "source"
            else f"ref({parent.dbt.name!r})"
        )
        filtered = [rule.column for rule in declared.population.filters] if declared.population else []
        selected = [column.name for column in project.columns(node) or ()] or filtered
        self._tests = list(declared_tests(declared, prefix, set(map(str.lower, selected)), call or None))

    def write(self) -> str:
        declared = self._declared
        if not Document(self._text).root.pairs():
            self._text += "\n" * bool(self._text and not self._text.endswith("\n")) + "version: 2\n"
        model = self._item(lambda root: root, "models", self._name)
        if declared.description:
            self._set(model, ["description"], _inert(declared.description))
        for key, value in declared.meta().items():
            self._set(model, [*self._meta_path(model), "dex", key], _inert(value))
        for name, meaning in declared.columns.items():
            column = self._item(model, "columns", name)
            if meaning.description:
                self._set(column, ["description"], _inert(meaning.description))
            if said := meaning.model_dump(exclude={"description"}, exclude_none=True):
                self._set(column, [*self._meta_path(column), "dex"], _inert(said))
        self._drop_earlier_tests(model)
        for under, test in self._tests:
            holder = self._item(model, "columns", under) if under else model
            key = "tests" if self._find(holder)["tests"] else "data_tests"
            listed = {item.value or item.pairs()[0].name for item in self._find(holder)[key]}
            if not listed & {"unique", "not_null"} & test.keys():
                self._append(holder, key, _inert(test))
        return self._text

    def _drop_earlier_tests(self, model: Finder) -> None:
        """What is declared again replaces the tests that were written for it before."""
        declared = self._declared
        topics = ["grain(_filled)?"] * bool(declared.grain) + [r"population_\d+|parent"] * bool(declared.population)
        topics += [f"{re.escape(name)}_unit" for name in declared.columns]
        outdated = re.compile(f"{NAME_PREFIX}{re.escape(declared.model)}_({'|'.join(topics)})")
        while True:
            holders = [self._find(model), *self._find(model)["columns"]]
            items = (item for holder in holders for key in ("tests", "data_tests") for item in holder[key])
            stale = next(
                (item for item in items if any(outdated.fullmatch(body["name"].value) for body in item.pairs())), None
            )
            if not stale:
                return
            self._apply(remove(stale))

    def _meta_path(self, holder: Finder) -> list[str]:
        """dbt refuses `meta` in both its old and its new place."""
        return ["meta"] if self._find(holder)["meta"] else ["config", "meta"]

    def _find(self, finder: Finder) -> Entry:
        return finder(Document(self._text).root)

    def _apply(self, *splices: Splice) -> None:
        self._text = splice(self._text, splices)

    def _item(self, holder: Finder, key: str, name: str) -> Finder:
        """The entry of that name in a list, made if it is not there."""

        def finder(root: Entry) -> Entry:
            listed = holder(root)[key]
            return next((item for item in listed if item["name"].value.lower() == name.lower()), listed["absent"])

        if not self._find(finder):
            self._append(holder, key, {"name": name})
        return finder

    def _append(self, holder: Finder, key: str, item: Any) -> None:
        listed = self._find(holder)[key]
        if list(listed) or listed.is_flow:
            self._apply(self._as_block(add_item(listed, item), listed, [item]))
        else:
            self._set(holder, [key], [item])

    def _set(self, holder: Finder, keys: Sequence[str], value: Any) -> None:
        mapping, keys = self._find(holder), list(keys)
        while len(keys) > 1 and isinstance(mapping[keys[0]].node, yaml.MappingNode):
            mapping = mapping[keys.pop(0)]
        for key in reversed(keys[1:]):
            value = {key: value}
        existing = mapping[keys[0]]
        if not existing or not existing.key or existing.parent is not mapping:
            after = "name" if keys[0] == "description" else None
            self._apply(self._as_block(add_key(mapping, keys[0], value, after=after), mapping, {keys[0]: value}))
        elif existing.is_shared or mapping.is_shared:
            raise SharedEntry
        elif existing.node and yaml.constructor.SafeConstructor().construct_document(existing.node) != value:
            start, end = existing.key.span[0], max(existing.span[1], existing.key.span[1] + 1)
            if mapping.is_flow or not isinstance(value, dict | list):
                self._apply(Splice(start, end, f"{keys[0]}: {written(value)}"))
            else:
                self._apply(
                    Splice(
                        start,
                        line_end(self._text, end),
                        _block({keys[0]: value}, start - line_start(self._text, start)).lstrip(),
                    )
                )

    def _as_block(self, one_line: Splice, collection: Entry, value: Any) -> Splice:
        """Spread what would be one long line, unless its surroundings are in flow style."""
        if collection.is_flow:
            return one_line
        indent = len(one_line.text) - len(one_line.text.lstrip()) - 1
        return one_line._replace(text=f"\n{_block(value, indent)}")


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, not any(isinstance(item, dict) for item in data))


_Dumper.add_representer(list, _Dumper.represent_list)


def _block(value: Any, indent: int) -> str:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=100_000, allow_unicode=True)
    return re.sub(r"(?m)^(?=.)", " " * indent, text.rstrip("\n"))
