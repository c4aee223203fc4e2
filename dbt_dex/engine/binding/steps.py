"""The two steps of binding any SQL: dbt renders it, and the warehouse describes it. Each stops with a `Binding`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext

from dbt_dex.base.errors import QueryError, Unreachable
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.compiler import Compiler
from dbt_dex.engine.binding.diagnosis import diagnose
from dbt_dex.engine.binding.faults import Faults
from dbt_dex.engine.binding.function_calls import FunctionCalls
from dbt_dex.engine.binding.personal import Exposure, NamedByPersonalData
from dbt_dex.engine.binding.results import Binding, Bindings, Problem, Stop, withheld
from dbt_dex.engine.binding.stand_ins import STAND_IN_PREFIX, StandIns
from dbt_dex.engine.binding.surroundings import Surroundings
from dbt_dex.engine.dbt_errors import dbt_message, jinja_line
from dbt_dex.engine.gate import Refused
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.patches.patch import Misfit
from dbt_dex.engine.warehouse.masking import silenced
from dbt_dex.sql.effects import Name
from dbt_dex.sql.positions import source_line
from dbt_dex.sql.queries import not_one_select

_SHAPED_BY_DATA = re.compile(r"\bpivot(_wider)?\b", re.IGNORECASE)
_UNDEFINED = re.compile(r"'(\w+)' is undefined|has no attribute '(\w+)'|No macro named '(\w+)'")


class Steps:
    def __init__(
        self, project: ProjectGraph, binder: Bindings, compiler: Compiler, stand_ins: StandIns, exposure: Exposure
    ) -> None:
        self._project, self._database, self._binder = project, project.database, binder
        self._compiler, self._stand_ins, self._exposure = compiler, stand_ins, exposure
        self.surroundings, self.calls = Surroundings(project, binder), FunctionCalls(project)
        self.faults = Faults(project, binder, compiler, self.surroundings)

    def render(self, node: Node, inputs: Mapping[Name, Node], code: str | None = None, *, batched: bool = False) -> str:
        # A unit test compiles its model too.
        compiled = [] if code else [node, *(self._project.parents(node)[:1] if node.kind == "unit_test" else ())]
        if reason := next(filter(None, map(self._project.why_aside, compiled)), None):
            raise Stop(Binding(unchecked=reason))
        sql = self._render(node, inputs, code, batched)
        return self.surroundings.standing_alone(node, sql, inputs) if code is None else sql

    def _render(self, node: Node, inputs: Mapping[Name, Node], code: str | None, batched: bool) -> str:
        compiler = self._compiler
        try:
            if node.kind == "unit_test":
                return compiler.render_unit_test(node, inputs)
            return compiler.render(node, inputs, code, batched=batched)
        except Misfit:
            raise
        except NamedByPersonalData as found:
            raise withheld(found.msg) from None
        except Refused as refusal:
            finding = refusal.findings[0]
            if finding.code in ("budget_spent", "statement_cap"):
                raise Stop(Binding(unchecked=f"a macro's query was stopped. {finding.message.rstrip('.')}")) from None
            if finding.code == "read_only":
                raise Stop(Binding(unchecked="it writes while it compiles, which a plan never allows")) from None
            raise Stop(Binding(problem=Problem(finding.code, finding.message, finding.fix))) from None
        except Exception as error:
            message = self._database.redact(
                dbt_message(error), f"{node.code} {compiler.last_query}" if compiler.last_query else None
            )
            # In a hook, what only the run provides is `None`, and what that lacks is no macro.
            undefined = None if code and "'None' has no attribute" in message else _UNDEFINED.search(message)
            if not undefined and compiler.asked_warehouse and (reason := self.faults.blind_spot(node)):
                raise Stop(Binding(unchecked=reason)) from None
            name = next(filter(None, undefined.groups())) if undefined else None
            text = self.faults.own_text(node)
            line = source_line(text, None, None, name) or (jinja_line(error, node.code, text) if text else None)
            if name:
                fix = did_you_mean(name, self._project.macro_names) or "Define the macro, or install its package."
                raise Stop(
                    Binding(problem=Problem("unknown_macro", f"`{name}` is not defined", fix, name, line))
                ) from None
            raise Stop(Binding(problem=Problem("compile_failed", message, line=line))) from None

    def require_one_select(self, node: Node, sql: str) -> None:
        if fault := not_one_select(sql, self._database.warehouse.dialect):
            if not sql.strip() and self._compiler.asked_warehouse and (reason := self.faults.blind_spot(node)):
                raise Stop(Binding(unchecked=reason))
            if self.surroundings.own_materialization(node):
                raise self.surroundings.no_select(node)
            line = source_line(self.faults.own_text(node), sql, fault[1], None) if self.faults.own_text(node) else None
            message = f"it must be one read-only select, but {fault[0]}"
            raise Stop(Binding(problem=Problem("not_a_select", message, line=line)))

    def describe(
        self, node: Node, sql: str, inputs: Mapping[Name, Node], *, of_hook: bool = False
    ) -> tuple[Column, ...]:
        """Bind against typed nulls. If that fails, try the real inputs before blaming the SQL."""
        self._project.activate()
        if _SHAPED_BY_DATA.search(sql) and (origin := self._exposure.in_pivots(node, sql)):
            raise withheld(origin)
        failure: tuple[str, int] | None = None
        tried = ""
        # The warehouse answers a misspelt column with the names that there are.
        hidden = next(filter(None, (self._binder.bind(parent).named_by for parent in inputs.values())), None)
        for with_rows, query, lines_before in self._readings(sql, inputs):
            if query == tried:
                break
            try:
                with silenced(self._database.thread) if hidden else nullcontext():
                    return self.calls.describe(tried := query)
            except Stop as stop:
                raise self.faults.placed(node, stop) from None
            except Unreachable as error:
                raise Stop(Binding(unchecked=str(error))) from None
            except QueryError as error:
                if isinstance(error.__cause__, Refused):
                    raise Stop(Binding(unchecked="it calls a function that may write")) from None
                if failure and diagnose(failure[0]).kind == "unknown_relation" and STAND_IN_PREFIX.search(failure[0]):
                    failure = None
                failure = failure or (self._database.redact(str(error), query if with_rows else None), lines_before)
        assert failure
        if hidden:
            raise withheld(hidden)
        raise Stop(self.faults.explain(node, sql, inputs, *failure, of_hook=of_hook))

    def _readings(self, sql: str, inputs: Mapping[Name, Node]) -> Iterator[tuple[bool, str, int]]:
        pivots = bool(_SHAPED_BY_DATA.search(sql))
        for with_rows in (True,) if pivots else (False, True):
            yield with_rows, *self._stand_ins.select_from(sql, inputs, with_rows=with_rows)
        if pivots:  # While DuckDB looks for a pivot's values, one CTE cannot see those of an outer query.
            query = self._stand_ins.inline(sql, inputs)
            yield True, query, query.count("\n") - sql.count("\n")
