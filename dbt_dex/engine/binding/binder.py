"""Binds nodes from the sources up, each against its parents' planned columns instead of their stored tables."""

import re
from collections.abc import Mapping
from dataclasses import replace

from dbt_dex.base.errors import Unreachable
from dbt_dex.base.nodes import Column, Node
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.binding.batches import Batches
from dbt_dex.engine.binding.compiler import Compiler, runs_in_batches
from dbt_dex.engine.binding.function_bodies import bind_function
from dbt_dex.engine.binding.macro_reads import MacroReads
from dbt_dex.engine.binding.partition_filters import PartitionFilters
from dbt_dex.engine.binding.personal import Exposure
from dbt_dex.engine.binding.results import Binding, Problem, Stop, withheld
from dbt_dex.engine.binding.seeds import Seeds
from dbt_dex.engine.binding.stand_ins import StandIns
from dbt_dex.engine.binding.steps import Steps
from dbt_dex.engine.binding.surroundings import UNREAD
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name
from dbt_dex.sql.positions import source_line


class Binder:
    def __init__(self, project: ProjectGraph) -> None:
        self.project, self._database = project, project.database
        self.seeds, self.exposure = Seeds(project), Exposure(project, self)
        self.stand_ins, self.macro_reads = StandIns(project, self, self.seeds), MacroReads(project, self, self.exposure)
        self.compiler = Compiler(project, self, self.stand_ins, self.macro_reads)
        self.steps = Steps(project, self, self.compiler, self.stand_ins, self.exposure)
        self.batches = Batches(project, self, self.steps)
        self._filters = PartitionFilters(project, self, self.steps.surroundings)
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
        return None if binding.named_by else binding.columns or self._stored_columns(node)

    def as_query(self, node: Node) -> str:
        sql, inputs = self._reading(node, "*")
        return self.stand_ins.select_from(f"{sql} limit 0", inputs, with_rows=False)[0]

    def probe(self, node: Node, expressions: str) -> Problem | None:
        return self.probe_select(node, self._reading(node, expressions)[0])

    def probe_select(self, node: Node, sql: str) -> Problem | None:
        """Bind a select that reads a node or its parents."""
        own = {self.project.name_in_sql(node): node} if node.has_columns else {}
        try:
            self.steps.describe(node, sql, {**self.stand_ins.inputs(node), **own})
        except Stop as stop:
            if stop.binding.problem is None:
                raise Unreachable(stop.binding.unchecked or "") from None
            return replace(stop.binding.problem, line=None)
        return None

    def compiled(self, node: Node, inputs: Mapping[Name, Node], code: str | None) -> str | None:
        try:
            return self.steps.render(node, inputs, code)
        except Stop:
            return None

    def _stored_columns(self, node: Node) -> tuple[Column, ...] | None:
        supply = self.project.supply
        relation = supply and (supply.moved_source(node) if node.kind == "source" else supply.relation_of(node))
        return self._database.columns_of(relation) if relation else self._database.stored_columns(node)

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
        except Stop as stop:
            return stop.binding

    def _bind(self, node: Node) -> Binding:
        if reason := self.project.why_aside(node):
            return Binding(unchecked=reason)
        if node.kind == "source":
            return self._bind_source(node)
        if node.kind == "seed":
            return self._bind_seed(node)
        if node.is_python:
            return Binding(unchecked="only SQL can be bound, and this is Python")
        if node.kind == "function":
            return bind_function(self.project, self.steps, node, self.stand_ins.inputs(node))
        if node.kind == "unit_test":
            model = self.project.parents(node)[0]
            inputs = {**self.stand_ins.inputs(model), self.project.name_in_sql(model): model}
            sql = self.steps.render(node, inputs)
            return Binding(self.steps.describe(node, sql, {}), sql=sql)
        inputs = self.stand_ins.inputs(node)
        sql = self.steps.render(node, inputs)
        self.steps.surroundings.require_a_select(node)
        # dbt only compiles an analysis, so there a final semicolon does no harm.
        sql = re.sub(r";\s*\Z", "", sql) if node.kind == "analysis" else sql
        sql, columns = self._describe(node, sql, inputs)
        if node.kind == "snapshot":
            sql = self._with_snapshot_columns(node, sql, columns)
            columns = self.steps.describe(node, sql, inputs)
        self._require_no_inherited_values(sql, inputs, columns)
        self._require_distinct_names(node, columns)
        self._require_filters(node, sql, inputs)
        binding = self._bindings[node.id] = Binding(columns, sql=sql)
        if node.materialized == "incremental":
            self._bind_incremental_branch(node, binding, {**inputs, self.project.name_in_sql(node): node})
        return binding

    def _describe(self, node: Node, sql: str, inputs: Mapping[Name, Node]) -> tuple[str, tuple[Column, ...]]:
        self.steps.require_one_select(node, sql)
        surroundings = self.steps.surroundings
        if runs_in_batches(self.project, node):
            sql, columns = self.batches.bind(node, sql, inputs)
        else:
            columns = self.steps.describe(node, surroundings.over_stored_parents(sql, inputs), inputs)
        if problem := surroundings.problem_in(node, sql, columns) or self._filters.problem_in(node, sql, inputs):
            raise self.steps.faults.placed(node, Stop(Binding(problem=problem)))
        return sql, columns

    def _require_filters(self, node: Node, sql: str, inputs: Mapping[Name, Node]) -> None:
        """We add the filter that a table requires to our queries. dbt does not."""
        # A variable counts as a constant there, and the query that we put in its place does not.
        header = self.steps.surroundings.header(node)
        if header and any("select" in value.lower() for value in header.variables.values()):
            return
        if self._database.rewriting.filtered and node.materialized not in UNREAD and node.kind != "analysis":
            query = self.stand_ins.select_from(sql, inputs, with_rows=True)[0]
            if refusal := self._database.why_unfiltered(query):
                raise Stop(Binding(problem=Problem("bind_failed", refusal, "Filter by that column, with a constant.")))

    def _bind_source(self, source: Node) -> Binding:
        if seed := self.project.seed_loading(source):
            return self.bind(seed)
        if columns := self._stored_columns(source):
            return Binding(columns)
        return Binding(unchecked=self._database.why_unreachable() or f"the {source.label} is not in the warehouse")

    def _bind_seed(self, seed: Node) -> Binding:
        try:
            sql = self.seeds.shape(seed)
        except Exception as error:  # agate, the csv module and the adapter each have their own errors
            return Binding(
                problem=Problem("seed_invalid", f"dbt cannot read it: {self._database.redact(str(error), '')}")
            )
        return Binding(self.steps.describe(seed, sql, {}), sql=sql)

    def _bind_incremental_branch(self, node: Node, full_refresh: Binding, inputs: Mapping[Name, Node]) -> None:
        sql = ""
        try:
            sql = self.steps.render(node, inputs)
            if sql != full_refresh.sql:
                self._require_same_columns(node, full_refresh.columns or (), self._describe(node, sql, inputs)[1])
        except Stop as stop:
            if problem := stop.binding.problem:
                problem = self.steps.faults.missing_from_this(node, sql, problem) or problem
                raise Stop(
                    Binding(problem=replace(problem, message=f"on an incremental run, {problem.message}"))
                ) from None
            raise

    def _require_same_columns(self, node: Node, stored: tuple[Column, ...], arriving: tuple[Column, ...]) -> None:
        old, new = ({column.name.lower() for column in side} for side in (stored, arriving))
        policy = node.config.get("on_schema_change") or "ignore"
        if odd := {"ignore": old - new, "fail": old ^ new}.get(policy):
            name = min(odd)
            message = f"it {'lacks' if name in old else 'adds'} `{name}`, unlike a full refresh"
            raise Stop(Binding(problem=Problem("bind_failed", message, "Select the same columns in both.", name)))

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

    def _require_no_inherited_values(self, sql: str, inputs: Mapping[Name, Node], columns: tuple[Column, ...]) -> None:
        for parent in inputs.values():
            if origin := self.bind(parent).named_by:
                stored = {column.name for column in self._database.stored_columns(parent) or ()}
                if any(column.name in stored and column.name.lower() not in sql.lower() for column in columns):
                    raise withheld(origin)

    def _require_distinct_names(self, node: Node, columns: tuple[Column, ...]) -> None:
        names = [column.name for column in columns]
        repeated = next((name for name in names if names.count(name) > 1), None)
        if repeated and node.relation:
            line = source_line(self.steps.faults.own_text(node), None, None, repeated)
            problem = Problem(
                "duplicate_column", f"it has two columns named `{repeated}`", "Rename or drop one.", repeated, line
            )
            raise Stop(Binding(problem=problem))
