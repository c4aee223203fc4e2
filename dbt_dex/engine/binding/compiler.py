"""Has dbt render a node while its macros see the planned relations in place of the stored ones."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime
from functools import partial
from types import SimpleNamespace
from typing import Any

from dbt.clients.jinja import get_rendered
from dbt.compilation import Compiler as DbtCompiler
from dbt.context.providers import generate_runtime_model_context
from dbt.contracts.graph.nodes import BatchContext
from dbt.flags import get_flags
from dbt.hooks import get_hook_dict
from dbt.materializations.incremental.microbatch import MicrobatchBuilder
from dbt.parser.unit_tests import UnitTestManifestLoader

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node, Relation
from dbt_dex.engine.binding.macro_reads import MacroReads
from dbt_dex.engine.binding.personal import NamedByPersonalData
from dbt_dex.engine.binding.results import Bindings
from dbt_dex.engine.binding.stand_ins import StandIns
from dbt_dex.engine.gate import Refused
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.patches import declared
from dbt_dex.privacy import is_secret_variable
from dbt_dex.sql.effects import Name


def runs_in_batches(project: ProjectGraph, node: Node) -> bool:
    microbatch = node.materialized == "incremental" and node.dbt.config.incremental_strategy == "microbatch"
    return microbatch and bool(project.manifest.use_microbatch_batches(project_name=project.name))


def first_day_redone(node: Node) -> date:
    """By a run of a microbatch model today."""
    config = node.dbt.config
    start: datetime = MicrobatchBuilder.offset_timestamp(datetime.now(UTC), config.batch_size, -config.lookback)
    return start.date()


def _give_batch(draft: Any) -> None:
    """One batch that spans all those of a full refresh."""
    size, begin = draft.config.batch_size, draft.config.begin
    begin = datetime.fromisoformat(begin) if isinstance(begin, str) else begin
    start = MicrobatchBuilder.truncate_timestamp(begin, size)
    end = MicrobatchBuilder.ceiling_timestamp(datetime.now(UTC), size)
    draft.batch = BatchContext(MicrobatchBuilder.batch_id(start, size), start, end)
    draft.config = copy.deepcopy(draft.config)
    draft.config["__dbt_internal_microbatch_event_time_start"] = start
    draft.config["__dbt_internal_microbatch_event_time_end"] = end


class _Environment(dict[str, str]):
    """What `env_var` reads while a node is rendered."""

    def __init__(self, real: Mapping[str, str], compiler: Compiler) -> None:
        super().__init__(real)
        self._compiler = compiler

    def __getitem__(self, name: str) -> str:
        if not is_secret_variable(name):
            return super().__getitem__(name)
        self._compiler.secrets_read.add(name)
        return "dex_secret" if self._compiler.hides_secrets else super().__getitem__(name)


class Compiler:
    def __init__(self, project: ProjectGraph, binder: Bindings, stand_ins: StandIns, macro_reads: MacroReads) -> None:
        self._project, self._binder, self._stand_ins, self._macro_reads = project, binder, stand_ins, macro_reads
        self._adapter = project.database.adapter
        self._dbt = DbtCompiler(project.dbt_config)
        self.asked_warehouse = False
        """Whether the last render looked at relations, so that its result depends on the warehouse."""
        self.last_query = ""
        """The last query that a macro ran in that render."""
        self.secrets_read: set[str] = set()
        self.hides_secrets = False

    def render(self, node: Node, inputs: Mapping[Name, Node], code: str | None = None, *, batched: bool = False) -> str:
        """Render a node's code, or other `code` in its context. An incremental model exists only if in `inputs`.

        A microbatch model always has a `model.batch`, but only when `batched` are its inputs filtered by it.
        """
        draft = copy.copy(node.dbt)
        absent = node.relation if node.materialized == "incremental" else None
        with self._seeing(node, inputs, absent) as context, ExitStack() as stack:
            if runs_in_batches(self._project, node):
                _give_batch(draft)
                if not batched:
                    stack.enter_context(declared.EVENT_TIME_FILTER.applied(lambda _: lambda *_: None))
            if node.kind == "operation":
                context |= self._after_a_run() if "on-run-end" in node.tags else {}
            if code is not None and (node.kind == "seed" or node.is_python):  # dbt compiles neither as SQL.
                whole = generate_runtime_model_context(draft, self._project.dbt_config, self._project.manifest)
                whole.update(context)
                return str(get_rendered(code, whole, draft))
            draft.extra_ctes = []
            if any(each.to for each in getattr(draft, "all_constraints", ())):  # dbt compiles a foreign key in place.
                draft.constraints, draft.columns = copy.deepcopy((draft.constraints, draft.columns))
            if code is not None:
                draft.raw_code = code
            sql = str(self._dbt._compile_code(draft, self._project.manifest, context).compiled_code)
            return str(get_hook_dict(sql)["sql"]) if node.kind == "operation" and sql.startswith('{"') else sql

    def _after_a_run(self) -> dict[str, Any]:
        nodes = self._project.selected or self._project.nodes.values()
        built = (node for node in nodes if node.relation and node.kind != "source")
        places = sorted({(node.place.database or "", node.place.schema) for node in built if node.has_columns})
        return {"schemas": sorted({schema for _, schema in places}), "database_schemas": places, "results": []}

    def render_unit_test(self, test: Node, inputs: Mapping[Name, Node]) -> str:
        """The tested model's SQL over the test's fixtures."""
        with self._seeing(test, inputs, None) as context:
            manifest = UnitTestManifestLoader(self._project.manifest, self._project.dbt_config, {test.id}).load()
            return str(self._dbt.compile_node(manifest.nodes[test.id], manifest, context, write=False).compiled_code)

    @contextmanager
    def _seeing(self, reader: Node, inputs: Mapping[Name, Node], absent: Relation | None) -> Iterator[dict[str, Any]]:
        adapter, binder, database = self._adapter, self._binder, self._project.database
        planned = {node.relation: node for node in inputs.values() if node.relation and binder.bind(node).columns}
        stored_relation, stored_columns = adapter.get_relation, adapter.get_columns_in_relation
        execute = adapter.execute
        unvetted = partial(declared.RUN_QUERY.applied, lambda _: execute, adapter)
        self.asked_warehouse, self.last_query = False, ""

        @contextmanager
        def asking() -> Iterator[None]:
            self.asked_warehouse = True
            database.require_reachable()
            with unvetted(), database.unmetered():
                yield

        def get_relation(database: str, schema: str, identifier: str) -> Any:
            place = Relation.of(database, schema, identifier)
            if node := planned.get(place):
                kind = "view" if node.materialized == "view" else "table"
                return adapter.Relation.create_from(adapter.config, node.dbt, type=kind)
            if place == absent:
                return None
            with asking():
                return stored_relation(database, schema, identifier)

        def get_columns_in_relation(relation: Any) -> Any:
            place = Relation.of(relation.database, relation.schema, relation.identifier)
            if origin := next((binder.bind(n).named_by for n in inputs.values() if n.relation == place), None):
                raise NamedByPersonalData(origin)
            if node := planned.get(place):
                return [database.warehouse.adapter_column(database, column) for column in binder.columns(node) or ()]
            with asking():
                return stored_columns(relation)

        def vet(sql: str) -> None:
            self.asked_warehouse, self.last_query = True, sql
            database.require_reachable()
            followed = {node.id for node in (*inputs.values(), *self._project.parents(reader)) if node.has_columns}
            with unvetted():
                if origin := self._macro_reads.personal_in(sql, followed):
                    raise NamedByPersonalData(origin)

        def vetted(send: Callable[..., Any]) -> Callable[..., Any]:
            def call(sql: str, *args: Any, **kwargs: Any) -> Any:
                if not getattr(self._project.database.thread, "free", False):
                    vet(str(sql))
                return send(sql, *args, **kwargs)

            return call

        def run_query(sql: str, *args: Any, **kwargs: Any) -> Any:
            vet(str(sql))
            if not self._project.may_scan:
                raise Refused([Finding("read_only", "error", "A query would scan before the cost is agreed.")])
            with unvetted():
                sql = database.rewriting.sendable(self._stand_ins.inline(sql, inputs))
            return execute(sql, *args, **kwargs)

        self._project.activate()
        self._project.database.connect()
        with ExitStack() as stack:
            stack.enter_context(declared.GET_RELATION.applied(lambda _: get_relation, adapter))
            stack.enter_context(declared.GET_COLUMNS.applied(lambda _: get_columns_in_relation, adapter))
            stack.enter_context(declared.RUN_QUERY.applied(lambda _: run_query, adapter))
            for patch in declared.BYPASSING_RUN_QUERY:
                stack.enter_context(patch.applied(vetted, adapter))
            stack.enter_context(declared.ENVIRONMENT.applied(self._seen_by_jinja))
            stack.enter_context(declared.QUERY_COMMENT.applied(lambda _: None, adapter.connections))
            # Many macros look at the warehouse only during a run, and a run is what a plan predicts.
            stack.enter_context(declared.COMMAND_NAME.applied(lambda _: "run", get_flags()))
            yield {"get_columns_in_relation": get_columns_in_relation}

    def _seen_by_jinja(self, invocation: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: SimpleNamespace(env=_Environment(invocation().env, self))
