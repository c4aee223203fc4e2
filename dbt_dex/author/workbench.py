"""Holds the files that an authoring command is generating, as an overlay on the project."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from sqlglot import Dialect, exp
from sqlglot.dialects import DuckDB

from dbt_dex.author.conventions import Conventions
from dbt_dex.author.questions import Stop
from dbt_dex.base.edits import Edit, FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.files.dbt_package import generic_test_sql
from dbt_dex.files.inputs import load_yaml_mapping, read_text
from dbt_dex.files.layout import Layout
from dbt_dex.plans.payload import resolve
from dbt_dex.plans.states import parse_states
from dbt_dex.sql.tables import as_plain_text
from dbt_dex.yaml.dump import dump
from dbt_dex.yaml.key_edits import append_item, remove_item
from dbt_dex.yaml.writer import merge_items

Entry = dict[str, Any]
_GRAIN_NOTE = "-- Written by dbt-dex: each row is a key that repeats."
_RESERVED = frozenset(
    "user current_user session_user current_role current_date current_time current_timestamp current_schema "
    "current_catalog localtime localtimestamp authorization binary collation concurrently cross freeze full ilike "
    "inner is isnull join left like natural notnull outer overlaps right similar tablesample verbose between by "
    "anti asof at glob lambda positional semi unpack pivot unpivot describe show summarize qualify".split()
)


def parsed(parser: Parser, overlay: Mapping[str, str | None]) -> Project:
    """dbt loads all of a project or none of it, so files that were already broken are set aside."""
    result = parser.parse(overlay)
    project = result.project or parse_states(parser, {}, overlay, set(overlay)).after
    if not project or (result.project and has_errors(f for f in result.findings if f.path in overlay)):
        raise Stop(*result.findings)
    project.activate()
    return project


def sql_of(project: Project, model: Node) -> tuple[str, tuple[Column, ...]]:
    """The compiled select of a model that must bind, and its columns."""
    binding = project.bind(model)
    if not (binding.sql and binding.columns):
        reason = binding.problem.message if binding.problem else binding.unchecked
        raise DexError(f"The {model.label} cannot be tested: {str(reason).rstrip('.')}.")
    return binding.sql, binding.columns


def call(function: str, *names: str) -> str:
    """A Jinja call such as `ref('orders')`, with its arguments safely quoted."""
    return f"{function}({', '.join(map(repr, names))})"


def call_for(node: Node) -> str:
    if node.kind == "source":
        return call("source", node.source_name, node.bare_name)
    return call("ref", node.bare_name) if node.version is None else f"ref({node.bare_name!r}, v={node.version!r})"


class Workbench:
    def __init__(self, parser: Parser) -> None:
        self.parser, self.scope, self.config = parser, parser.session.scope, parser.session.config
        self.texts: dict[str, str | None] = {}
        self.project = parsed(parser, self.texts)
        self.database, self.dialect = self.project.database, self.project.database.warehouse.dialect
        self.warehouse = self.database.warehouse
        self.conventions, self.layout = Conventions(self.project), Layout.at(self.project.root)
        self.text_type = self.type_name(exp.DataType.build("text"))
        self.findings: list[Finding] = []
        self.notes: list[str] = []

    def read(self, path: str) -> str:
        return (self.texts[path] if path in self.texts else read_text(self.project.root, path)) or ""

    def planned(self) -> Project:
        """The project with all that is written so far."""
        project = parsed(self.parser, self.texts)
        project.unbuilt = {node.id for node in project.nodes.values() if node.path in self.texts}
        return project

    def changes(self) -> list[FileChange]:
        edits = [
            Edit(path, text, op="delete" if text is None else "upsert")
            for path, text in self.texts.items()
            if text is not None or (self.project.root / path).exists()
        ]
        files, refusals = resolve(self.project.root, edits)
        if refusals:
            raise Stop(*refusals)
        return files

    def existing(self, name: str) -> Node | None:
        """The node that `ref(name)` already means."""
        nodes = (node for node in self.project.nodes.values() if node.has_columns and node.kind != "source")
        return next((node for node in nodes if node.bare_name.lower() == name.lower()), None)

    def entries(self, path: str, section: str) -> list[Entry]:
        return list(load_yaml_mapping(self.read(path), path).get(section) or ())

    def position(self, path: str, section: str, name: str) -> int | None:
        return next((at for at, entry in enumerate(self.entries(path, section)) if entry.get("name") == name), None)

    def add(self, path: str, keys: Sequence[str | int], item: Any) -> None:
        text = self.read(path)
        self.texts[path] = (
            append_item(text, path, keys, item) if text else self.conventions.yaml_header + dump({keys[0]: [item]})
        )

    def remove_at(self, path: str, keys: Sequence[str | int], at: int) -> None:
        self.texts[path] = remove_item(self.read(path), path, keys, at)

    def remove(self, path: str, section: str, name: str) -> None:
        if (at := self.position(path, section, name)) is not None:
            self.remove_at(path, [section], at)
            left = load_yaml_mapping(self.read(path), path)
            if "#" not in self.read(path) and not any(value for key, value in left.items() if key != "version"):
                self.texts[path] = None

    def describe(self, sql_path: str, entry: Entry) -> str:
        """Put a model's entry where it belongs, and return that file. What a person has added to it stays."""
        earlier, path = self.existing(entry["name"]), self.conventions.yaml_path(sql_path)
        if earlier and earlier.yaml_path != earlier.path:
            path = path if self.position(earlier.yaml_path, "models", entry["name"]) is None else earlier.yaml_path
        self.merge(path, "models", entry)
        return path

    def merge(self, path: str, section: str, entry: Entry) -> None:
        if not (text := self.read(path)):
            self.add(path, [section], entry)
        elif (merged := merge_items(text, path, [section], self.entries(path, section), [entry])) != text:
            self.texts[path] = merged

    def identifier(self, name: str) -> str:
        """A column's name in SQL, quoted only where it must be."""
        written = self.database.identifier(name, self.is_reserved)
        return name.lower() if written == name else as_plain_text(written)

    def type_name(self, kind: exp.DataType) -> str:
        return self.warehouse.spelled_type(kind.sql(self.dialect))

    def is_reserved(self, word: str) -> bool:
        own = Dialect.get_or_raise(self.dialect).generator_class.RESERVED_KEYWORDS
        return any(word.lower() in words for words in (_RESERVED, own, DuckDB.generator_class.RESERVED_KEYWORDS))

    def column(self, name: str, tests: Sequence[Any] = (), *, personal: bool = False, **more: Any) -> Entry:
        quoted = self.identifier(name) != name.lower()
        entry: Entry = {"name": as_plain_text(name) if quoted else name.lower(), **({"quote": True} if quoted else {})}
        entry |= {key: value for key, value in more.items() if value}
        entry |= {"config": {"meta": {"contains_pii": True}}} if personal else {}
        return entry | ({self.conventions.tests_key: list(tests)} if tests else {})

    def test(self, name: str, **arguments: Any) -> Entry:
        flags = load_yaml_mapping(self.read("dbt_project.yml"), "dbt_project.yml").get("flags") or {}
        nested = flags.get("require_generic_test_arguments_property", True)
        return {name: {"arguments": arguments} if nested else arguments}

    def grain_test(self, model: str, columns: Sequence[str], where: str | None = None) -> Entry:
        """The model-level keys that test a composite key. With no package to do it, a singular test is written."""
        names, installed = [self.identifier(column) for column in columns], self.project.packages
        if "dbt_dex" in installed:
            test = self.test("dbt_dex.grain", columns=names)
        elif "dbt_utils" in installed:
            test = self.test("dbt_utils.unique_combination_of_columns", combination_of_columns=names)
        else:
            rows = f"{{{{ {call('ref', model)} }}}}" + (f"\nwhere {where}" if where else "")
            sql = generic_test_sql("grain", "", model=rows, columns=names).strip()
            self.texts[self.grain_test_path(model)] = f"{_GRAIN_NOTE}\n{sql}\n"
            return {}
        for settings in test.values() if where else ():
            settings["config"] = {"where": where}
        return {self.conventions.tests_key: [test]}

    def grain_test_path(self, model: str) -> str:
        """The path for a generated grain test. It never overwrites a test that a person wrote."""
        folder = next(iter(self.layout.folders["test"]), "tests")
        paths = (str(PurePosixPath(folder, f"{model}_grain{f'_{n}' if n > 1 else ''}.sql")) for n in count(1))
        return next(path for path in paths if self.read(path)[: len(_GRAIN_NOTE)] in ("", _GRAIN_NOTE))
