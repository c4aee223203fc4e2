"""Runs a model's own tests against mutants of its SQL. A mutant is only ever a CTE, so no relation is touched."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from dbt_dex.author.fixtures import comparable, fetch, select_of
from dbt_dex.author.questions import Stop
from dbt_dex.author.workbench import Workbench, sql_of
from dbt_dex.base.errors import DexError, QueryError, Unreachable
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.rendering import runnable
from dbt_dex.rows.comparison import Comparison, Side
from dbt_dex.sql.mutants import Mutant, mutants
from dbt_dex.sql.positions import source_line
from dbt_dex.sql.queries import line_at

_SUGGESTIONS = {
    "comparison": "Add a unit test with a row on each side of `{before}`, and one exactly on it.",
    "join": "Add a unit test with a row that has no match in `{before}`, or test the row count against the parent.",
    "filter": "Add a unit test with a row that `{before}` must leave out, or a data test that every row meets it.",
    "aggregate": "Add a unit test whose group has several rows, with a repeated value and a null, for `{before}`.",
    "constant": "Add a unit test whose expected rows depend on `{before}`, or accepted_values on the result.",
}
_MUTANT = "dex_mutant"


@dataclass(frozen=True)
class _UnitTest:
    name: str
    sql: str
    columns: str
    expected: list[str]
    mutants: dict[tuple[object, ...], Mutant]


def measure(bench: Workbench, name: str, most: int) -> dict[str, Any]:
    model = bench.project.node(name, ("model",))
    run = _Run(bench, model)
    possible = mutants(run.sql, bench.dialect)
    chosen: list[tuple[Mutant, tuple[Column, ...]]] = []
    for mutant in _taking_turns(possible):
        if len(chosen) == most:
            bench.notes.append(f"Only {most} of {len(possible)} possible mutants were tried; see --max-mutants.")
            break
        if columns := run.columns_of(mutant):
            chosen.append((mutant, columns))
    chosen.sort(key=lambda pair: (pair[0].shown[0], pair[0].start))
    if chosen:
        run.begin([mutant for mutant, _ in chosen])
    judged = [run.judge(f"m{number:02}", *pair) for number, pair in enumerate(chosen, 1)]
    return {
        "model": model.name,
        "path": model.path,
        "tests": [*run.data_tests, *(test.name for test in run.unit_tests)],
        "has_unit_test": bool(run.unit_tests),
        "mutants": judged,
    }


def _taking_turns(possible: Sequence[Mutant]) -> list[Mutant]:
    """Interleave the kinds of mutant, so that a cap keeps some of each."""
    by_kind = [[mutant for mutant in possible if mutant.operator == kind] for kind in _SUGGESTIONS]
    return [mutant for turn in zip_longest(*by_kind) for mutant in turn if mutant]


class _Run:
    def __init__(self, bench: Workbench, model: Node) -> None:
        self._bench, self._project, self._database, self._model = bench, bench.project, bench.database, model
        self.sql, self._columns = sql_of(bench.project, model)
        self._source = bench.project.read(model.path) if model.package == bench.project.name else model.code
        self.data_tests: dict[str, str] = {}
        """Each test's query for whether it fails."""
        self.unit_tests: list[_UnitTest] = []

    def columns_of(self, mutant: Mutant) -> tuple[Column, ...] | None:
        """`None` for a mutant that is not valid SQL, which no test is needed to find."""
        try:
            return self._database.describe(self._query(mutant))
        except QueryError as error:
            self._stop_unless_its_own(error)
            return None

    def begin(self, chosen: Sequence[Mutant]) -> None:
        """Agree on the cost, and keep the tests that pass on the model as it is."""
        tests = [test for test in self._project.children(self._model) if test.kind in ("test", "unit_test")]
        for test in sorted(tests, key=lambda test: test.name):
            binding = self._project.bind(test)
            if not (binding.sql and binding.columns):
                self._leave_out(test.name, binding.problem.message if binding.problem else str(binding.unchecked))
            elif test.kind == "test":
                self.data_tests[test.name] = self._failing(test, binding.sql)
            else:
                self._add_unit_test(test, binding.sql, binding.columns)
        queries = [self._tests_query(mutant) for mutant in (None, *chosen)]
        queries += [sql for mutant in chosen for sql in self._comparison(mutant).queries()]
        if refusal := self._project.authorize(queries):
            raise Stop(refusal)
        if not self._database.scan(f"select count(*) from ({self._query(None)}) as dex_rows")[0][0]:
            self._bench.notes.append(f"`{self._model.name}` has no rows on this target, so data tests show little.")
        try:
            failing = self._failing_tests(None)
        except QueryError as error:
            self._stop_unless_its_own(error)
            failing = [name for name in self.data_tests if not self._passes_alone(name)]
        for name in failing:
            del self.data_tests[name]
            self._leave_out(name, "it fails on the model as it is")

    def judge(self, number: str, mutant: Mutant, columns: tuple[Column, ...]) -> dict[str, Any]:
        killers = [test.name for test in self.unit_tests if self._fails(test, mutant)]
        killers += ["its contract"] if columns != self._columns and self._model.config["contract"]["enforced"] else []
        differing = None
        try:
            killers += self._failing_tests(mutant)
        except QueryError as error:
            self._stop_unless_its_own(error)
            killers.append("an error in the warehouse")
        if not killers:
            try:
                differing = self._comparison(mutant).unmatched_rows()
            except QueryError as error:
                self._stop_unless_its_own(error)
        before, after = (self._database.redact(_short(text)) for text in mutant.before_and_after(self.sql))
        return {
            "id": number,
            "operator": mutant.operator,
            "line": source_line(self._source, self.sql, line_at(self.sql, mutant.start), None),
            "before": before,
            "after": "(dropped)" if mutant.operator == "filter" else after,
            "status": "killed" if killers else "equivalent" if differing == 0 else "survived",
            "killed_by": killers,
            "rows_differing": differing,
            "suggested_test": None if killers else _SUGGESTIONS[mutant.operator].format(before=before),
        }

    def _query(self, mutant: Mutant | None) -> str:
        return runnable(self._project, self._model, mutant.apply(self.sql) if mutant else self.sql)

    def _failing(self, test: Node, sql: str) -> str:
        """dbt's own verdict: a test at `warn` severity that speaks up counts too."""
        config = test.config
        rows = runnable(self._project, test, sql, {self._model: _MUTANT})
        rows += f" limit {config['limit']}" if config.get("limit") is not None else ""
        limits = [config["warn_if"], *([config["error_if"]] if str(config["severity"]).lower() == "error" else [])]
        fails = " or ".join(f"{config['fail_calc']} {limit}" for limit in dict.fromkeys(limits))
        return f"case when {fails} then 1 else 0 end as dex_fails from ({rows}) as dex_test"

    def _tests_query(self, mutant: Mutant | None, names: Sequence[str] | None = None) -> str:
        tests = [self.data_tests[name] for name in names or self.data_tests]
        selects = [f"select {at} as dex_at, {test}" for at, test in enumerate(tests)]
        selects = selects or [f"select 0, 0 * count(*) from {_MUTANT}"]
        return f"with {_MUTANT} as ({self._query(mutant)})\nselect * from ({' union all '.join(selects)}) as dex_tests"

    def _failing_tests(self, mutant: Mutant | None, names: Sequence[str] | None = None) -> list[str]:
        listed = list(names or self.data_tests)
        rows = self._database.scan(self._tests_query(mutant, listed)) if listed else []
        return [listed[int(at)] for at, fails in sorted(rows) if fails]

    def _passes_alone(self, name: str) -> bool:
        try:
            return not self._failing_tests(None, [name])
        except QueryError as error:
            self._stop_unless_its_own(error)
            return False

    def _comparison(self, mutant: Mutant) -> Comparison:
        old, new = (Side(self._query(side), self._columns) for side in (None, mutant))
        return Comparison(self._database, old, new)

    def _add_unit_test(self, test: Node, sql: str, columns: tuple[Column, ...]) -> None:
        rows = test.manifest_entry["expect"]["rows"]
        if isinstance(rows, list) and rows:
            columns = tuple(column for column in columns if column.name.lower() in map(str.lower, rows[0]))
        listed = ", ".join(self._database.quote(column.name) for column in columns)
        try:
            expected = self._rows(listed, rows if isinstance(rows, str) else select_of(self._database, columns, rows))
            passes = self._rows(listed, sql) == expected
        except QueryError as error:
            self._stop_unless_its_own(error)
            passes = False
        if not passes:
            self._leave_out(test.name, "it fails on the model as it is")
            return
        sites = {mutant.site: mutant for mutant in mutants(sql, self._bench.dialect)}
        self.unit_tests.append(_UnitTest(test.name, sql, listed, expected, sites))

    def _fails(self, test: _UnitTest, mutant: Mutant) -> bool:
        same = test.mutants.get(mutant.site)
        try:
            return bool(same and self._rows(test.columns, same.apply(test.sql)) != test.expected)
        except QueryError as error:
            self._stop_unless_its_own(error)
            return True

    def _rows(self, columns: str, sql: str) -> list[str]:
        return comparable(fetch(self._database, f"select {columns} from ({sql}\n) as dex_rows"))

    def _leave_out(self, test: str, reason: str) -> None:
        where = self._project.locate(self._model, in_yaml=True)
        message = f"The test `{test}` was left out: {reason.rstrip('.')}."
        self._bench.findings.append(Finding("test_left_out", "warning", message, "Make it pass first.", **where))

    def _stop_unless_its_own(self, error: QueryError) -> None:
        """Raise if the error is a spent budget or a lost connection, and so not the mutant's fault."""
        if has_errors(self._project.gate.findings):
            raise Stop(*self._project.gate.findings) from error
        if isinstance(error, Unreachable):
            raise DexError(f"Mutation testing stopped: {error}.") from error


def _short(text: str) -> str:
    return text if len(text) <= 90 else f"{text[:60]} ... {text[-25:]}"
