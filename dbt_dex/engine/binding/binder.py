"""Binds nodes from the sources up, each against its parents' planned columns instead of their stored tables."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace

from dbt_dex.base.errors import QueryError, Unreachable
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.nodes import Column, Node
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.binding.compiler import Compiler
from dbt_dex.engine.binding.diagnosis import diagnose
from dbt_dex.engine.binding.faults import Faults
from dbt_dex.engine.binding.macro_reads import MacroReads
from dbt_dex.engine.binding.personal import Exposure, NamedByPersonalData
from dbt_dex.engine.binding.results import Binding, Problem
from dbt_dex.engine.binding.seeds import Seeds
from dbt_dex.engine.binding.stand_ins import STAND_IN_PREFIX, StandIns
from dbt_dex.engine.dbt_errors import dbt_message, jinja_line
from dbt_dex.engine.gate import Refused
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.patches.patch import Misfit
from dbt_dex.engine.warehouse.masking import silenced
from dbt_dex.sql.effects import Effects, Name, read_effects
from dbt_dex.sql.positions import source_line
from dbt_dex.sql.queries import not_one_select

_SHAPED_BY_DATA = re.compile(r"\bpivot(_wider)?\b", re.IGNORECASE)
_UNDEFINED = re.compile(r"'(\w+)' is undefined|has no attribute '(\w+)'|No macro named '(\w+)'")


class _Stop(Exception):
    def __init__(self, binding: Binding) -> None:
        self.binding = binding


def _withheld(origin: str) -> _Stop:
    reason = f"its SQL or its columns may be made from the values of `{origin}`, which may be personal data"
    return _Stop(Binding(unchecked=reason, named_by=origin))


class Binder:
    def __init__(self, project: ProjectGraph, opinions: Callable[[str, Node, Effects], list[Finding]]) -> None:
        self.project, self._database, self._opinions = project, project.database, opinions
        self.seeds, self.exposure = Seeds(project), Exposure(project, self)
        self.stand_ins, self.macro_reads = StandIns(project, self, self.seeds), MacroReads(project, self, self.exposure)
        self.compiler = Compiler(project, self, self.stand_ins, self.macro_reads)
        self._faults = Faults(project, self, self.compiler)
        self._bindings: dict[str, Binding] = {}
        self.blind_sql: dict[str, str] = {}
        """For the bound nodes that read a secret: their SQL with another value for it, in lower case."""

    def bind(self, node: Node) -> Binding:
        pending = [node]
        while node.id not in self._bindings:  # Parents first, without recursion: a chain may be very long.
            unbound = [
                parent for parent in self.stand_ins.inputs(pending[-1]).values() if parent.id not in self._bindings
            ]
            if unbound:
                pending.append(unbound[0])
                continue
            current = pending.pop()
            self._bindings[current.id] = self._without_secrets(current)
        return self._bindings[node.id]

    def columns(self, node: Node) -> tuple[Column, ...] | None:
        binding = self.bind(node)
        return None if binding.named_by else binding.columns or self._database.stored_columns(node)

    def as_query(self, node: Node) -> str:
        sql, inputs = self._reading(node, "*")
        return self.stand_ins.select_from(f"{sql} limit 0", inputs, with_rows=False)[0]

    def probe(self, node: Node, expressions: str) -> Problem | None:
        return self.probe_select(node, self._reading(node, expressions)[0])

    def probe_select(self, node: Node, sql: str) -> Problem | None:
        """Bind a select that reads a node or its parents."""
        own = {self.project.name_in_sql(node): node} if node.has_columns else {}
        try:
            self._describe(node, sql, {**self.stand_ins.inputs(node), **own})
        except _Stop as stop:
            if stop.binding.problem is None:
                raise Unreachable(stop.binding.unchecked or "") from None
            return replace(stop.binding.problem, line=None)
        return None

    def compiled(self, node: Node, inputs: Mapping[Name, Node], code: str | None) -> str | None:
        try:
            return self._render(node, inputs, code)
        except _Stop:
            return None

    def check_hooks(self, node: Node) -> Problem | None:
        if node.is_python or node.kind == "seed":
            return None
        own = {} if node.kind == "operation" else {self.project.name_in_sql(node): node}
        inputs = {**self.stand_ins.inputs(node), **own}
        for hook in node.hooks if own else [node.code]:
            try:
                with swapped(self.compiler, "hides_secrets", True):
                    sql = self._render(node, inputs, hook)
            except _Stop as stop:
                # A hook's macro may expect what only the run provides; a missing macro is certain.
                if (problem := stop.binding.problem) and problem.code != "compile_failed":
                    return problem
                continue
            for finding in self._opinions(sql, node, read_effects(sql, self._database.warehouse.dialect)):
                if finding.severity == "error":
                    return Problem(finding.code, finding.message, finding.fix)
        return None

    def _reading(self, node: Node, expressions: str) -> tuple[str, dict[Name, Node]]:
        name = self.project.name_in_sql(node)
        return f"select {expressions}\nfrom {node.relation_name or name[0]}", {name: node}

    def _without_secrets(self, node: Node) -> Binding:
        """Jinja can disguise a secret, so report only what stays the same when the secret is changed."""
        with swapped(self.compiler, "secrets_read", secrets := set[str]()):
            binding = self._attempt(node)
        if not secrets:
            return binding
        with swapped(self.compiler, "hides_secrets", True), swapped(self.compiler, "secrets_read", set()):
            blind = self._attempt(node)
            blind_sql = (blind.sql or self.compiled(node, self.stand_ins.inputs(node), None) or "").lower()
        self.blind_sql[node.id] = blind_sql
        if binding.problem and binding.problem != blind.problem:
            message = f"its error may quote the secret `{min(secrets)}`, and is withheld"
            fix = "Compile it with plain dbt to see the error."
            return Binding(problem=Problem(binding.problem.code, message, fix, line=binding.problem.line))
        if binding.columns and binding.columns != blind.columns:
            written = (column.name.lower() for column in binding.columns)
            if blind.columns or any(name in (binding.sql or "").lower() and name not in blind_sql for name in written):
                reason = f"its columns depend on the secret `{min(secrets)}`"
                return Binding(unchecked=reason, named_by=min(secrets))
        return binding

    def _attempt(self, node: Node) -> Binding:
        try:
            return self._bind(node)
        except _Stop as stop:
            return stop.binding

    def _bind(self, node: Node) -> Binding:
        if node.kind == "source":
            return self._bind_source(node)
        if node.kind == "seed":
            return self._bind_seed(node)
        if node.is_python:
            return Binding(unchecked="only SQL can be bound, and this is Python")
        if node.kind == "unit_test":
            model = self.project.parents(node)[0]
            inputs = {**self.stand_ins.inputs(model), self.project.name_in_sql(model): model}
            sql = self._render(node, inputs)
            return Binding(self._describe(node, sql, {}), sql=sql)
        inputs = self.stand_ins.inputs(node)
        sql = self._render(node, inputs)
        # dbt only compiles an analysis, so there a final semicolon does no harm.
        sql = re.sub(r";\s*\Z", "", sql) if node.kind == "analysis" else sql
        self._require_one_select(node, sql)
        columns = self._describe(node, sql, inputs)
        if node.kind == "snapshot":
            sql = self._with_snapshot_columns(node, sql, columns)
            columns = self._describe(node, sql, inputs)
        self._require_no_inherited_values(sql, inputs, columns)
        self._require_distinct_names(node, columns)
        binding = self._bindings[node.id] = Binding(columns, sql=sql)
        if node.materialized == "incremental":
            self._bind_incremental_branch(node, binding, {**inputs, self.project.name_in_sql(node): node})
        return binding

    def _bind_source(self, source: Node) -> Binding:
        if seed := self.project.seed_loading(source):
            return self.bind(seed)
        if columns := self._database.stored_columns(source):
            return Binding(columns)
        return Binding(unchecked=self._database.why_unreachable() or f"the {source.label} is not in the warehouse")

    def _bind_seed(self, seed: Node) -> Binding:
        try:
            sql = self.seeds.shape(seed)
        except Exception as error:  # agate, the csv module and the adapter each have their own errors
            return Binding(
                problem=Problem("seed_invalid", f"dbt cannot read it: {self._database.redact(str(error), '')}")
            )
        return Binding(self._describe(seed, sql, {}), sql=sql)

    def _bind_incremental_branch(self, node: Node, full_refresh: Binding, inputs: Mapping[Name, Node]) -> None:
        sql = ""
        try:
            sql = self._render(node, inputs)
            if sql != full_refresh.sql:
                self._require_one_select(node, sql)
                self._require_same_columns(node, full_refresh.columns or (), self._describe(node, sql, inputs))
        except _Stop as stop:
            if problem := stop.binding.problem:
                problem = self._faults.missing_from_this(node, sql, problem) or problem
                raise _Stop(
                    Binding(problem=replace(problem, message=f"on an incremental run, {problem.message}"))
                ) from None
            raise

    def _require_same_columns(self, node: Node, stored: tuple[Column, ...], arriving: tuple[Column, ...]) -> None:
        old, new = ({column.name.lower() for column in side} for side in (stored, arriving))
        policy = node.config.get("on_schema_change") or "ignore"
        if odd := {"ignore": old - new, "fail": old ^ new}.get(policy):
            name = min(odd)
            message = f"it {'lacks' if name in old else 'adds'} `{name}`, unlike a full refresh"
            raise _Stop(Binding(problem=Problem("bind_failed", message, "Select the same columns in both.", name)))

    def _with_snapshot_columns(self, node: Node, sql: str, columns: tuple[Column, ...]) -> str:
        config = node.config
        moment = self._database.warehouse.typed_null("timestamp")
        if any(column.name.lower() == str(config.get("updated_at")).lower() for column in columns):
            moment = config["updated_at"]
        added = {"dbt_scd_id": "''", "dbt_updated_at": moment, "dbt_valid_from": moment, "dbt_valid_to": moment}
        if config.get("hard_deletes") == "new_record":
            added["dbt_is_deleted"] = "'False'"
        names = config.get("snapshot_meta_column_names") or {}
        listed = ", ".join(f"{value} as {names.get(name) or name}" for name, value in added.items())
        return f"select *, {listed} from ({sql}\n) as dex_snapshot"

    def _render(self, node: Node, inputs: Mapping[Name, Node], code: str | None = None) -> str:
        compiler = self.compiler
        try:
            if node.kind == "unit_test":
                return compiler.render_unit_test(node, inputs)
            return compiler.render(node, inputs, code)
        except Misfit:
            raise
        except NamedByPersonalData as found:
            raise _withheld(found.msg) from None
        except Refused as refusal:
            finding = refusal.findings[0]
            if finding.code in ("budget_spent", "statement_cap"):
                raise _Stop(Binding(unchecked=f"a macro's query was stopped. {finding.message.rstrip('.')}")) from None
            if finding.code == "read_only":
                raise _Stop(Binding(unchecked="it writes while it compiles, which a plan never allows")) from None
            raise _Stop(Binding(problem=Problem(finding.code, finding.message, finding.fix))) from None
        except Exception as error:
            message = self._database.redact(
                dbt_message(error), f"{node.code} {compiler.last_query}" if compiler.last_query else None
            )
            undefined = _UNDEFINED.search(message)
            if not undefined and compiler.asked_warehouse and (reason := self._faults.blind_spot(node)):
                raise _Stop(Binding(unchecked=reason)) from None
            name = next(filter(None, undefined.groups())) if undefined else None
            text = self._faults.own_text(node)
            line = source_line(text, None, None, name) or (jinja_line(error, node.code, text) if text else None)
            if name:
                fix = did_you_mean(name, self.project.macro_names) or "Define the macro, or install its package."
                raise _Stop(
                    Binding(problem=Problem("unknown_macro", f"`{name}` is not defined", fix, name, line))
                ) from None
            raise _Stop(Binding(problem=Problem("compile_failed", message, line=line))) from None

    def _require_one_select(self, node: Node, sql: str) -> None:
        if fault := not_one_select(sql, self._database.warehouse.dialect):
            if not sql.strip() and self.compiler.asked_warehouse and (reason := self._faults.blind_spot(node)):
                raise _Stop(Binding(unchecked=reason))
            line = (
                source_line(self._faults.own_text(node), sql, fault[1], None) if self._faults.own_text(node) else None
            )
            message = f"it must be one read-only select, but {fault[0]}"
            raise _Stop(Binding(problem=Problem("not_a_select", message, line=line)))

    def _require_no_inherited_values(self, sql: str, inputs: Mapping[Name, Node], columns: tuple[Column, ...]) -> None:
        for parent in inputs.values():
            if origin := self.bind(parent).named_by:
                stored = {column.name for column in self._database.stored_columns(parent) or ()}
                if any(column.name in stored and column.name.lower() not in sql.lower() for column in columns):
                    raise _withheld(origin)

    def _require_distinct_names(self, node: Node, columns: tuple[Column, ...]) -> None:
        names = [column.name for column in columns]
        repeated = next((name for name in names if names.count(name) > 1), None)
        if repeated and node.relation:
            line = source_line(self._faults.own_text(node), None, None, repeated)
            problem = Problem(
                "duplicate_column", f"it has two columns named `{repeated}`", "Rename or drop one.", repeated, line
            )
            raise _Stop(Binding(problem=problem))

    def _describe(self, node: Node, sql: str, inputs: Mapping[Name, Node]) -> tuple[Column, ...]:
        """Bind against typed nulls. If that fails, try the real inputs before blaming the SQL."""
        self.project.activate()
        if _SHAPED_BY_DATA.search(sql) and (origin := self.exposure.in_pivots(node, sql)):
            raise _withheld(origin)
        failure: tuple[str, int] | None = None
        tried = ""
        # The warehouse answers a misspelt column with the names that there are.
        hidden = next(filter(None, (self.bind(parent).named_by for parent in inputs.values())), None)
        for with_rows, query, lines_before in self._readings(sql, inputs):
            if query == tried:
                break
            try:
                with silenced(self._database.thread) if hidden else nullcontext():
                    return self._database.describe(tried := query)
            except Unreachable as error:
                raise _Stop(Binding(unchecked=str(error))) from None
            except QueryError as error:
                if isinstance(error.__cause__, Refused):
                    raise _Stop(Binding(unchecked="it calls a function that may write")) from None
                if failure and diagnose(failure[0]).kind == "unknown_relation" and STAND_IN_PREFIX.search(failure[0]):
                    failure = None
                failure = failure or (self._database.redact(str(error), query if with_rows else None), lines_before)
        assert failure
        if hidden:
            raise _withheld(hidden)
        raise _Stop(self._faults.explain(node, sql, inputs, *failure))

    def _readings(self, sql: str, inputs: Mapping[Name, Node]) -> Iterator[tuple[bool, str, int]]:
        pivots = bool(_SHAPED_BY_DATA.search(sql))
        for with_rows in (True,) if pivots else (False, True):
            yield with_rows, *self.stand_ins.select_from(sql, inputs, with_rows=with_rows)
        if pivots:  # While DuckDB looks for a pivot's values, one CTE cannot see those of an outer query.
            query = self.stand_ins.inline(sql, inputs)
            yield True, query, query.count("\n") - sql.count("\n")
