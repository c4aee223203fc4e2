"""Generates a passing dbt unit test: synthetic input rows, and the rows that the model returns for them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Any

from dbt_dex.author.fixtures import Row, comparable, fetch, for_yaml, kind_of, select_of
from dbt_dex.author.naming import own_id_names
from dbt_dex.author.workbench import Entry, Workbench, call_for, sql_of
from dbt_dex.base.errors import DexError, QueryError, Unreachable
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.rendering import asks_warehouse, reading, render
from dbt_dex.model_tests.synthetic_rows import STYLES, MadeUp, guessed_demands
from dbt_dex.sql.input_requirements import Demands, demands
from dbt_dex.sql.tables import as_plain_text, tables_named
from dbt_dex.yaml.dump import OneLine

MOST_ROWS = 200
_MACRO_CALL = re.compile(r"\{\{-?\s*([\w.]+)\s*\(.*?\)\s*-?\}\}", re.DOTALL)
_SET = re.compile(r"\{%-?\s*set\s+\w+\s*=.*?%\}", re.DOTALL)
_REVIEW = "Scaffolded by dbt-dex. The inputs are made up, and the expected rows are what the model gave: review them."


@dataclass(frozen=True)
class _Input:
    columns: tuple[Column, ...]
    node: Node | None = None
    macro: str | None = None
    """A macro that makes rows, such as a date spine. The test overrides it."""

    @property
    def label(self) -> str:
        return call_for(self.node) if self.node else str(self.macro)


@dataclass(frozen=True)
class _Trial:
    given: dict[str, list[Row]]
    rows: list[tuple[Any, ...]]


def write(bench: Workbench, name: str) -> dict[str, Any]:
    model = bench.project.node(name, ("model",))
    if model.package != bench.project.name:
        raise DexError(f"The {model.label} belongs to the package {model.package}, and dbt tests only your own.")
    subject = _Subject(bench, model)
    trial = subject.best_trial()
    if (len(trial.rows) > MOST_ROWS or not subject.inputs) and subject.take_generators():
        trial = subject.best_trial()
    if len(trial.rows) > MOST_ROWS:
        raise DexError(
            f"The {model.label} makes {len(trial.rows):,} rows from almost none, and a unit test must list them all.",
            "Test it with data tests, or move what generates the rows into a model of its own.",
        )
    if not trial.rows:
        message = f"No made-up rows got through the conditions of `{model.name}`, so the test expects none."
        fix = "Edit the inputs until a row gets through, and list it under `expect`."
        bench.findings.append(Finding("expects_nothing", "warning", message, fix, model.path, node=model.id))
    taken = {node.bare_name for node in bench.project.nodes.values() if node.kind == "unit_test"}
    first = f"test_{model.name.replace('.', '_')}"
    entry: Entry = {
        "name": next(n for n in (first, *(f"{first}_{i}" for i in range(2, len(taken) + 2))) if n not in taken)
    }
    entry |= {"description": _REVIEW, "model": model.bare_name, "config": {"meta": {"needs_review": True}}}
    entry |= {"versions": {"include": [model.version]}} if model.version is not None else {}
    entry |= subject.fixtures(trial)
    path = model.yaml_path if model.yaml_path != model.path else bench.conventions.yaml_path(model.path)
    path = next((n.path for n in bench.project.children(model) if n.kind == "unit_test"), path)
    bench.add(path, ["unit_tests"], entry)
    inputs = {each.label: len(trial.given[key]) for key, each in subject.inputs.items()}
    return {"unit_test": {"name": entry["name"], "path": path, "inputs": inputs, "expected_rows": len(trial.rows)}}


class _Subject:
    """The model's SQL, reading CTEs in place of its inputs."""

    def __init__(self, bench: Workbench, model: Node) -> None:
        self._bench, self._project, self._database, self._model = bench, bench.project, bench.database, model
        sql, self._columns = sql_of(bench.project, model)
        parents = [parent for parent in dict.fromkeys(bench.project.parents(model)) if parent.has_columns]
        self.inputs = {f"dex_given_{at}": _Input(self._columns_of(parent), parent) for at, parent in enumerate(parents)}
        self._overrides: Entry = {"is_incremental": False} if model.materialized == "incremental" else {}
        self._override_introspection()
        self._read(sql)

    def best_trial(self) -> _Trial:
        """The first style of rows that gets a row through the model."""
        columns = {name: each.columns for name, each in self.inputs.items()}
        best, failure = None, None
        for style in STYLES if self.inputs else STYLES[:1]:
            given = MadeUp(columns, self._demands, style).rows
            try:
                trial = _Trial(given, self._run(given))
            except Unreachable:
                raise
            except QueryError as error:
                failure = failure or str(error).splitlines()[0].rstrip(".!") + "."
                continue
            if trial.rows:
                return trial
            best = best or trial
        if not best:
            raise DexError(f"The {self._model.label} fails on made-up rows: {failure}", "Write this test by hand.")
        return best

    def take_generators(self) -> bool:
        """Treat each macro call that is a whole select as one more input."""
        code, numbers = self._model.code, count()
        for text, macro in self._single_calls().items():
            sql = render(self._project, self._model, self._alone(text)) or ""
            if re.search(r"(?i)\bselect\b", sql) and not tables_named(sql, self._bench.dialect, jinja=False):
                try:
                    columns = self._database.describe(sql)
                except QueryError:
                    continue
                self.inputs[name := f"dex_made_{next(numbers)}"] = _Input(columns, macro=macro)
                code = code.replace(text, f" select * from {name} ")
        changed = render(self._project, self._model, code) if code != self._model.code else None
        if changed:
            self._read(changed)
        return bool(changed)

    def fixtures(self, trial: _Trial) -> Entry:
        given, overrides = list[Entry](), dict(self._overrides)
        for name, each in self.inputs.items():
            rows, node = trial.given[name], each.node
            if node and node.materialized != "ephemeral" and node.relation:
                given.append({"input": call_for(node), "rows": [_written(row) for row in rows]})
                continue
            # dbt has no relation to take the types from.
            sql = as_plain_text(select_of(self._database, each.columns, rows)) + "\n"
            if node:
                given.append({"input": call_for(node), "format": "sql", "rows": sql})
            else:
                overrides[each.label] = sql
        steady = self._steady_columns(trial)
        expected = [_written({self._columns[at].name: for_yaml(row[at]) for at in steady}) for row in trial.rows]
        expected.sort(key=lambda row: [(value is None, str(value).zfill(12)) for value in row.values()])
        return ({"overrides": {"macros": overrides}} if overrides else {}) | {
            "given": given,
            "expect": {"rows": expected},
        }

    def _steady_columns(self, trial: _Trial) -> list[int]:
        """The columns that a test can pin: of simple type, and not time-, random- or order-dependent."""
        again = self._run({name: rows[::-1] for name, rows in trial.given.items()})
        steady = [
            at
            for at, column in enumerate(self._columns)
            if column.name.lower() not in self._demands.volatile and kind_of(column.type) not in ("json", "other")
            if comparable([row[at : at + 1] for row in trial.rows]) == comparable([row[at : at + 1] for row in again])
        ]
        if not steady:
            raise DexError(f"No column of the {self._model.label} has a value that a unit test could pin.")
        if left_out := [column.name for at, column in enumerate(self._columns) if at not in steady]:
            self._bench.notes.append(f"The test does not check {', '.join(left_out)}: not steady, or not a plain type.")
        return steady

    def _run(self, given: dict[str, list[Row]]) -> list[tuple[Any, ...]]:
        ctes = [f"{name} as ({select_of(self._database, self.inputs[name].columns, given[name])})" for name in given]
        head = f"with {', '.join(ctes)} " if ctes else ""
        return fetch(self._database, f"{head}select * from ({self._sql}\n) as dex_model limit {MOST_ROWS * 100}")

    def _read(self, sql: str) -> None:
        """Refuse SQL through which a warehouse row could get into the test."""
        nodes = {each.node: name for name, each in self.inputs.items() if each.node}
        self._sql = reading(self._project, sql, nodes)
        dialect = self._bench.dialect
        if table := next((t for t in tables_named(self._sql, dialect, jinja=False) if str(t) not in self.inputs), None):
            raise DexError(
                f"The {self._model.label} reads `{table}` directly, and a unit test cannot stand in for that.",
                "Read it through ref() or source().",
            )
        columns = {name: each.columns for name, each in self.inputs.items()}
        names = {name: [column.name for column in listed] for name, listed in columns.items()}
        clock = [str(datetime.now(UTC).date()), str(datetime.now().date())]
        clock += re.findall(r"[0-9a-f]{8}-[0-9a-f-]{27}", sql) if "invocation_id" in self._macro_text() else []
        self._demands: Demands = demands(self._sql, dialect, names, clock) or guessed_demands(columns)
        self._demands.unique = {(name, column) for node, name in nodes.items() for column in self._unique_in(node)}

    def _unique_in(self, parent: Node) -> set[str]:
        unique = [test for test in self._project.children(parent) if test.test_name == "unique"]
        return {str(test.tested_column).lower() for test in unique} or {"id", own_id_names(parent.bare_name)[0]}

    def _columns_of(self, parent: Node) -> tuple[Column, ...]:
        stored = None if self._database.warehouse.exact_types else self._database.catalog([parent]).get(parent.id)
        if columns := stored or self._project.columns(parent):
            return tuple(columns)
        raise DexError(f"The columns of the {parent.label} are unknown.", "Build or load it first.")

    def _single_calls(self) -> dict[str, str]:
        """The text of each macro call that can be overridden: an override gives every call the same result."""
        code = re.sub(r"(?s)\{#.*?#\}", "", self._model.code)
        calls = {found[0]: found[1] for found in _MACRO_CALL.finditer(code)}
        own = {text: name for text, name in calls.items() if name.rpartition(".")[2] in self._project.macro_names}
        return {text: name for text, name in own.items() if list(own.values()).count(name) == 1}

    def _alone(self, call: str) -> str:
        """A macro call with the variables that are set above it."""
        return "".join(_SET.findall(self._model.code.partition(call)[0])) + call

    def _override_introspection(self) -> None:
        """Override macros that inspect an input: in a unit test it is a CTE, which they cannot look up."""
        code = self._model.code
        for text, macro in self._single_calls().items():
            if (
                re.search(r"\b(ref|source)\s*\(", text)
                and asks_warehouse(self._project, self._model, self._alone(text)) == "columns"
            ):
                sql = render(self._project, self._model, self._alone(text)) or ""
                if not re.search(r"(?i)\bfrom\b", sql):
                    self._overrides[macro] = as_plain_text(" ".join(sql.split()))
                    code = code.replace(text, " ")
        if asked := asks_warehouse(self._project, self._model, code):
            raise DexError(
                f"The {self._model.label} asks the warehouse for the {asked} of an input while it compiles, "
                "which dbt cannot do in a unit test.",
                "Write this test by hand, with that macro under `overrides`.",
            )

    def _macro_text(self) -> str:
        macros = self._project.macros
        return self._model.code + "".join(macros[key].code for key in self._model.macros)


def _written(row: Row) -> OneLine:
    return OneLine({name: as_plain_text(value) if isinstance(value, str) else value for name, value in row.items()})
