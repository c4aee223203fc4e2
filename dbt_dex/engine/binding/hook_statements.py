"""Checks the statements of hooks in their order, each against what those before it leave. None is run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import counted, did_you_mean
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.binder import Binder
from dbt_dex.engine.binding.diagnosis import diagnose
from dbt_dex.engine.binding.faults import mentions, missing_objects
from dbt_dex.engine.binding.grants import Grants
from dbt_dex.engine.binding.hook_scope import Scope, refuse
from dbt_dex.engine.binding.hook_targets import HookTargets
from dbt_dex.engine.binding.results import Binding, Problem, Stop
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.warehouse.masking import silenced
from dbt_dex.sql.effects import Name
from dbt_dex.sql.needs import Assignment, Needs
from dbt_dex.sql.queries import replace_relations
from dbt_dex.sql.tokens import dotted_name, tokenize
from dbt_dex.sql.type_families import family

_OF_A_NAME = ("unknown_column", "ambiguous_column")
_HIDDEN_COLUMNS = ("ctid", "xmin", "xmax", "tableoid", "rowid", "_partitiontime", "_partitiondate")
_QUERYING = r"\b(run_query|statement|execute)\s*\("


class HookStatements:
    def __init__(self, project: ProjectGraph, binder: Binder, grants: Grants) -> None:
        self._project, self._binder, self._grants = project, binder, grants
        self._database, self._warehouse = project.database, project.database.warehouse
        self._targets = HookTargets(project, binder)

    def check(self, needs: Needs, scope: Scope, *, in_transaction: bool) -> None:
        """Raises `Stop` unless the statement is shown to work."""
        self._require_syntax(needs)
        pattern = self._warehouse.outside_transactions
        if pattern and in_transaction and re.match(pattern, needs.sql):
            committed = any(each.verb == "commit" for each in scope.unread)
            if not committed and self._warehouse.has_transactions(self._database):
                refuse(f"its `{needs.verb}` cannot run inside a transaction", "Give the hook `transaction: false`.")
        try:
            doubts = list(self._bind(needs, scope))
        except QueryError as error:
            raise Stop(Binding(unchecked=str(error))) from None
        if needs.privileges:
            self._grants.require_privileges(needs.privileges)
        if needs.roles:
            self._grants.require_roles(needs.roles)
        if other := next((name[-1] for name in needs.schemas if name and not self._is_made(name[-1], scope)), None):
            raise Stop(Binding(unchecked=f"the schema `{other}` does not exist unless something else has made it"))
        if doubt := needs.unknown or next(iter(doubts), None):
            raise Stop(Binding(unchecked=doubt))
        if needs.claims and needs.claims[-1] not in scope.dropped:
            reason = (
                f"it creates `{needs.claims[-1]}` without `if not exists`, so it fails where an earlier run left one"
            )
            raise Stop(Binding(unchecked=reason))

    def _require_syntax(self, needs: Needs) -> None:
        verbs = self._warehouse.statement_verbs
        if not needs.verb and not needs.unknown and verbs:
            refuse("it holds only comments, and the driver refuses an empty query", "Make them Jinja comments.")
        if verbs and needs.verb and needs.verb not in verbs:
            refuse(f"no statement starts with `{needs.verb}`", did_you_mean(needs.verb, verbs), needs.verb)
        if error := self._warehouse.syntax_error(needs.sql):
            found = diagnose(self._database.redact(error))
            refuse(found.headline, None, found.name)

    def _is_made(self, schema: str, scope: Scope) -> bool:
        """By an earlier hook, or by dbt."""
        built = (node.relation for node in self._project.nodes.values() if node.has_columns and node.kind != "source")
        return schema in scope.schemas or any(place.schema == schema for place in built if place)

    def _bind(self, needs: Needs, scope: Scope) -> Iterator[str]:
        """Yields why it may still fail, and goes on, since a later step may show that it must."""
        yield from self._targets.doubts(needs, scope)
        for select in needs.selects:
            columns = self._describe(select, scope)
            yield from self._targets.defining(needs, scope, columns) if needs.creates else ()
        for key in self._describe(needs.keys, scope) if needs.keys else ():
            if family(key.type) == "other":
                yield f"only running it shows whether `{key.name}`, whose type is {key.type}, can be indexed"
        for assignment in needs.assignments:
            yield from self._assign(assignment, needs, scope)

    def _assign(self, assignment: Assignment, needs: Needs, scope: Scope) -> Iterator[str]:
        columns, values = (self._describe(sql, scope) for sql in (assignment.target, assignment.source))
        if assignment.by_name:
            names = ", ".join(self._database.quote(value.name) for value in values)
            columns = self._describe(f"select {names} from ({assignment.target}) as dex_target", scope)
        short = len(values) < len(columns) and assignment.may_be_short and self._warehouse.pads_inserts
        if any(each.verb == "alter" and each.table == needs.table for each in scope.unread):
            raise Stop(Binding(unchecked="an earlier hook alters the table that it writes to"))
        if len(values) != len(columns) and not short:
            refuse(f"it inserts {counted(len(values), 'value')} into {counted(len(columns), 'column')}")
        known = assignment.literals if assignment.literals and len(assignment.literals) == len(values) else None
        stored = list(zip(columns, values, known or [None] * len(values), strict=False))
        casts: dict[Column, str] = {}
        for column, value, literal in stored:
            if literal and literal.lower() != "null" and family(column.type) != "text":
                casts[column] = f"cast({literal} as {column.type}) as v{len(casts)}"
            elif not literal:
                self._require_storable(value, column, certain=bool(known) or family(value.type) != "text")
        if casts and self._warehouse.exact_types and not self._converts(", ".join(casts.values())):
            # The warehouse's own message quotes the value, which a macro may have read from a row.
            column = next((column for column, cast in casts.items() if not self._converts(cast)), next(iter(casts)))
            refuse(f"its text does not convert for `{column.name}`, whose type is {column.type}", None, column.name)
        yield from self._targets.storing(needs, scope, assignment, stored)

    def _converts(self, casts: str) -> bool:
        select = f"select {casts}"
        try:  # DuckDB converts a constant only when it is asked for the value.
            with silenced(self._database.thread):
                self._database.rows(select) if not self._warehouse.metered else self._database.describe(select)
        except QueryError:
            self._database.rows("select 1")  # It raises if the connection was lost.
            return False
        return True

    def _require_storable(self, value: Column, column: Column, *, certain: bool) -> None:
        fits = self._warehouse.can_store(self._database, value.type, column.type)
        what = f"{value.type} in `{column.name}`, whose type is {column.type}"
        if fits is False and certain:
            refuse(f"it stores {what}", "Cast the value.", column.name)
        if not fits and (family(value.type) != family(column.type) or family(value.type) == "other"):
            raise Stop(Binding(unchecked=f"only running it shows whether it can store {what}"))

    def _describe(self, select: str, scope: Scope) -> Sequence[Column]:
        dialect = self._warehouse.dialect
        sql = replace_relations(select, scope.tables, dialect)[0]
        tokens = tokenize(sql, dialect)
        whole, end = dotted_name(tokens, 3, dialect)
        planned = scope.inputs.get(whole) if sql.startswith("select * from ") and end == len(tokens) else None
        if planned and (columns := self._binder.bind(planned).columns):
            return columns
        names = (dotted_name(tokens, at + 1, dialect)[0] for at, t in enumerate(tokens) if t.key in ("from", "join"))
        named = {name: self._binder.macro_reads.node_at(name) for name in names if len(name) > 1}
        known = [*scope.inputs.values()]
        others = {
            name: node
            for name, node in named.items()
            if node and node.kind != "source" and (node is not scope.node or node in known)
        }
        inputs = {**others, **scope.inputs}
        try:
            return self._binder.steps.describe(scope.node, sql, inputs, of_hook=True)
        except Stop as stop:
            problem = stop.binding.problem
            if problem and (reason := self._excuse(problem, sql, scope, inputs)):
                raise Stop(Binding(unchecked=reason)) from None
            raise Stop(replace(stop.binding, problem=problem and replace(problem, line=None))) from None

    def _excuse(self, problem: Problem, sql: str, scope: Scope, inputs: Mapping[Name, Node]) -> str | None:
        """Why the statement may work though our select does not."""
        missing = missing_objects(diagnose(problem.message), sql)
        names = missing or ([problem.name] if problem.name and problem.code in _OF_A_NAME else [])
        if any(map(scope.may_have_changed, names)):
            return f"it needs `{names[-1]}`, which an earlier hook may make"
        for node in inputs.values():
            if mentions(sql, node.place.name) and self._binder.bind(node).columns is None:
                return f"the columns of the {node.label} are not known"
        if name := next((name for name in missing if self._made_elsewhere(name, scope.node)), None):
            return f"`{name}` does not exist yet, and another node or its hook may create it"
        if re.search(r"(?i)permission denied|access denied|insufficient privileges", problem.message):
            return "this target may not read what it writes to"
        if (problem.name or "").lower() in _HIDDEN_COLUMNS:
            return f"`{problem.name}` exists only in the stored table"
        parsed = "syntax error" in problem.message and not self._warehouse.statement_verbs
        if (parsed or not self._warehouse.plain_statements) and problem.code not in _OF_A_NAME:
            return f"as a select it does not bind ({problem.message.rstrip('.!')})"
        return None

    def _made_elsewhere(self, name: str, node: Node) -> bool:
        others = [each for each in self._project.nodes.values() if each is not node and each.kind != "source"]
        hooks = {hook for each in others for hook in ([each.code] if each.kind == "operation" else each.hooks)}
        texts = map(self._binder.steps.faults.with_macros, [*hooks, node.config.get("sql_header") or ""])
        # A macro may create a table with `run_query`, and give only the statement that uses it.
        own = [text for text in map(self._binder.steps.faults.with_macros, node.hooks) if re.search(_QUERYING, text)]
        functions = [each.place.name for each in others if each.kind == "function"]
        return name in functions or any(mentions(text, name) and mentions(text, "create") for text in (*texts, *own))
