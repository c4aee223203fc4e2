"""Has dbt render a node while its macros see the planned relations in place of the stored ones."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from dbt.compilation import Compiler as DbtCompiler
from dbt.context import providers
from dbt.flags import get_flags
from dbt.parser.unit_tests import UnitTestManifestLoader

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node, Relation
from dbt_dex.engine import swapped
from dbt_dex.engine.binding.macro_reads import MacroReads
from dbt_dex.engine.binding.personal import NamedByPersonalData
from dbt_dex.engine.binding.results import Bindings
from dbt_dex.engine.binding.stand_ins import StandIns
from dbt_dex.engine.gate import Refused
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.privacy import is_secret_variable
from dbt_dex.sql.effects import Name

_BYPASSING_EXECUTE = ("add_query", "run_sql_for_tests", "get_column_schema_from_query")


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

    def render(self, node: Node, inputs: Mapping[Name, Node], code: str | None = None) -> str:
        """Render a node's code, or other `code` in its context. An incremental model exists only if in `inputs`."""
        draft = copy.copy(node.dbt)
        draft.extra_ctes = []
        if any(each.to for each in getattr(draft, "all_constraints", ())):  # dbt compiles a foreign key in place.
            draft.constraints, draft.columns = copy.deepcopy((draft.constraints, draft.columns))
        if code is not None:
            draft.raw_code = code
        absent = node.relation if node.materialized == "incremental" else None
        with self._seeing(node, inputs, absent) as context:
            return str(self._dbt._compile_code(draft, self._project.manifest, context).compiled_code)

    def render_unit_test(self, test: Node, inputs: Mapping[Name, Node]) -> str:
        """The tested model's SQL over the test's fixtures."""
        with self._seeing(test, inputs, None) as context:
            manifest = UnitTestManifestLoader(self._project.manifest, self._project.dbt_config, {test.id}).load()
            return str(self._dbt.compile_node(manifest.nodes[test.id], manifest, context, write=False).compiled_code)

    @contextmanager
    def _seeing(self, reader: Node, inputs: Mapping[Name, Node], absent: Relation | None) -> Iterator[dict[str, Any]]:
        adapter, binder = self._adapter, self._binder
        planned = {node.relation: node for node in inputs.values() if node.relation and binder.bind(node).columns}
        stored_relation, stored_columns, execute = (
            adapter.get_relation,
            adapter.get_columns_in_relation,
            adapter.execute,
        )
        self.asked_warehouse, self.last_query = False, ""

        @contextmanager
        def metadata() -> Iterator[None]:
            with swapped(adapter, "execute", execute), self._project.database.unmetered():
                yield

        def get_relation(database: str, schema: str, identifier: str) -> Any:
            place = Relation.of(database, schema, identifier)
            if node := planned.get(place):
                kind = "view" if node.materialized == "view" else "table"
                return adapter.Relation.create_from(adapter.config, node.dbt, type=kind)
            if place == absent:
                return None
            self.asked_warehouse = True
            with metadata():
                return stored_relation(database, schema, identifier)

        def get_columns_in_relation(relation: Any) -> Any:
            place = Relation.of(relation.database, relation.schema, relation.identifier)
            if origin := next((binder.bind(n).named_by for n in inputs.values() if n.relation == place), None):
                raise NamedByPersonalData(origin)
            if node := planned.get(place):
                return [adapter.Column(column.name, column.type) for column in binder.columns(node) or ()]
            self.asked_warehouse = True
            with metadata():
                return stored_columns(relation)

        def vet(sql: str) -> None:
            self.asked_warehouse, self.last_query = True, sql
            followed = {node.id for node in (*inputs.values(), *self._project.parents(reader)) if node.has_columns}
            with swapped(adapter, "execute", execute):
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
            with swapped(adapter, "execute", execute):
                sql = self._stand_ins.inline(sql, inputs)
            return execute(sql, *args, **kwargs)

        self._project.activate()
        self._project.database.connect()
        with ExitStack() as stack:
            stack.enter_context(swapped(adapter, "get_relation", get_relation))
            stack.enter_context(swapped(adapter, "get_columns_in_relation", get_columns_in_relation))
            stack.enter_context(swapped(adapter, "execute", run_query))
            for name in (name for name in _BYPASSING_EXECUTE if hasattr(adapter, name)):
                stack.enter_context(swapped(adapter, name, vetted(getattr(adapter, name))))
            invocation = providers.get_invocation_context

            def seen_by_jinja() -> Any:
                return SimpleNamespace(env=_Environment(invocation().env, self))

            stack.enter_context(swapped(providers, "get_invocation_context", seen_by_jinja))
            stack.enter_context(swapped(adapter.connections, "query_header", None))
            # Many macros look at the warehouse only during a run, and a run is what a plan predicts.
            stack.enter_context(swapped(get_flags(), "WHICH", "run"))
            yield {"get_columns_in_relation": get_columns_in_relation}
