"""Renders the hooks of a node as dbt would, in its order, and says what stands in their way."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Column, Node
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.binding.binder import Binder
from dbt_dex.engine.binding.diagnosis import diagnose
from dbt_dex.engine.binding.grants import Grants
from dbt_dex.engine.binding.hook_statements import HookStatements, Scope
from dbt_dex.engine.binding.results import Binding, Problem, Stop
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Effects, Name, read_effects
from dbt_dex.sql.statement_needs import Needs, needs_of
from dbt_dex.sql.tokens import Unreadable

_BLOCK = re.compile(r"(?i)(declare|if|begin(?!\s*(transaction|work)?$))\b")


class Hook(NamedTuple):
    kind: str
    """`pre-hook`, `post-hook`, `on-run-start` or `on-run-end`."""
    code: str
    in_transaction: bool


@dataclass(frozen=True)
class Obstacle:
    """Why a hook will fail, or why that is `unchecked`."""

    hook: Hook
    sql: str
    problem: Problem | None
    unchecked: str | None


def hooks_of(node: Node) -> list[Hook]:
    """In the order in which they run."""
    if node.kind == "operation":
        return [Hook("on-run-end" if "on-run-end" in node.tags else "on-run-start", node.code, False)]
    if not (node.hooks and node.relation) or node.kind in ("source", "test"):
        return []
    before = [Hook("pre-hook", each.sql, each.transaction) for each in node.dbt.config.pre_hook]
    after = [Hook("post-hook", each.sql, each.transaction) for each in node.dbt.config.post_hook]
    return sorted(before, key=lambda h: h.in_transaction) + sorted(after, key=lambda h: not h.in_transaction)


class Hooks:
    def __init__(
        self,
        project: ProjectGraph,
        binder: Binder,
        grants: Grants,
        opinions: Callable[[str, Node, Effects], list[Finding]],
    ) -> None:
        self._project, self._binder, self._opinions = project, binder, opinions
        self._dialect, self._statements = project.database.warehouse.dialect, HookStatements(project, binder, grants)
        self._rendered: dict[tuple[str, str, bool], Binding] = {}

    def refusal(self, node: Node) -> Problem | None:
        """A macro that its hooks lack, or what the guards say of their statements."""
        for hook in hooks_of(node):
            rendered = self._render(node, hook, exists=True)
            # A hook's macro may expect what only the run provides; a missing macro is certain.
            if rendered.problem and rendered.problem.code != "compile_failed":
                return rendered.problem
            sql = rendered.sql or ""
            for finding in self._opinions(sql, node, read_effects(sql, self._dialect)) if sql else ():
                if finding.severity == "error":
                    return Problem(finding.code, finding.message, finding.fix)
        return None

    def obstacles(self, node: Node, had: Sequence[Column] | None, *, is_new: bool) -> list[Obstacle]:
        """Bind a node's hooks. Its pre-hooks find the columns that it `had`, or no table if it `is_new`."""
        found = list(self._walk(node, [], had, is_new=is_new))
        # Rendering the project's own hooks may ask the warehouse, so it waits until something is missing.
        if any(each.problem or "not exist" in (each.unchecked or "") for each in found):
            found = list(self._walk(node, self._before(node), had, is_new=is_new))
        return list(dict.fromkeys(found))

    def fingerprints(self, node: Node) -> dict[Hook, str]:
        """For each hook, a text that changes when it does, or a macro or a var that it uses."""
        variables = {**self._project.vars, **(self._project.vars.get(self._project.name) or {})}
        texts = {hook: self._binder.steps.faults.with_macros(hook.code) for hook in hooks_of(node)}
        return {
            hook: repr([hook, text, [variables.get(name) for name in re.findall(r"""var\(\s*['"](\w+)""", text)]])
            for hook, text in texts.items()
        }

    def _walk(
        self, node: Node, earlier: list[Needs], had: Sequence[Column] | None, *, is_new: bool
    ) -> Iterator[Obstacle]:
        """Once as a later run has it, and once as a first run or a full refresh does if that differs."""
        hooks, seen = hooks_of(node), set[tuple[Hook, str | None]]()
        for exists in (True, False) if is_new or node.materialized == "incremental" else (True,):
            scope = Scope(node, self._inputs(node, exists=True))
            for needs in earlier:
                scope.follow(needs, self._dialect)
            for hook in hooks:
                rendered = self._render(node, hook, exists=exists)
                first_run = is_new and not exists and hook.kind == "pre-hook"
                repeated = (hook, rendered.sql) in seen and not first_run
                seen.add((hook, rendered.sql))
                if not rendered.sql:
                    reason = rendered.unchecked or (rendered.problem and rendered.problem.message)
                    yield from [Obstacle(hook, "", None, reason.rstrip(".!"))] if reason else []
                    continue
                for needs in self._needs(rendered.sql):
                    if repeated:
                        found = None
                    elif first_run:
                        found = self._before_first_build(needs, scope, hook)
                    else:
                        found = self._check(needs, scope, hook)
                        found = self._against_stored(found, needs, scope, hook, had) if exists else found
                    scope.follow(needs, self._dialect)
                    if found and rendered.unchecked:
                        found = Binding(unchecked=rendered.unchecked)
                    yield from [Obstacle(hook, needs.sql, found.problem, found.unchecked)] if found else []
                    if found and found.problem:
                        return

    def _check(self, needs: Needs, scope: Scope, hook: Hook) -> Binding | None:
        try:
            self._statements.check(needs, scope, in_transaction=hook.in_transaction)
        except Stop as stop:
            return stop.binding
        return None

    def _before_first_build(self, needs: Needs, scope: Scope, hook: Hook) -> Binding | None:
        found = self._check(needs, replace(scope, inputs=self._inputs(scope.node, exists=False)), hook)
        missing = diagnose(found.problem.message) if found and found.problem else None
        own = [part.lower() for part in scope.node.place if part]
        if missing and missing.kind == "unknown_relation" and (missing.name or "").lower() in own:
            fix = "Put it inside `{% if is_incremental() %}` or `{% if load_relation(this) %}`."
            return Binding(problem=Problem("bind_failed", "`{{ this }}` does not exist before the first build", fix))
        return found

    def _against_stored(
        self, planned: Binding | None, needs: Needs, scope: Scope, hook: Hook, had: Sequence[Column] | None
    ) -> Binding | None:
        """On the next run a pre-hook finds the old columns, and only after that the planned ones."""
        node, database = scope.node, self._project.database
        if hook.kind != "pre-hook" or not had or tuple(had) == self._binder.bind(node).columns:
            return planned
        if not database.warehouse.exact_types or (planned and not planned.problem):
            return planned
        nulls = ", ".join(f"{database.warehouse.typed_null(each.type)} as {database.quote(each.name)}" for each in had)
        tables = {self._project.name_in_sql(node): f"(select {nulls})", **scope.tables}
        stored = self._check(needs, replace(scope, tables=tables), hook)
        if planned and planned.problem and not (stored and stored.problem):
            return Binding(unchecked=f"it fits the stored table, but once that is rebuilt {planned.problem.message}")
        if stored and stored.problem and not planned:
            message = f"it runs before the table gets its new columns, and {stored.problem.message}"
            return Binding(problem=replace(stored.problem, message=message, fix="Change the hook after the next run."))
        return planned

    def _needs(self, sql: str) -> list[Needs]:
        try:
            found = list(needs_of(sql, self._dialect))
        except Unreadable as error:
            return [Needs("", sql, unknown=str(error))]
        if any(_BLOCK.match(each.sql) for each in found[:-1]):  # Then its statements may use variables.
            return [Needs("do", "", unknown="it is a block of code")]
        return found or ([Needs("", sql)] if sql else [])

    def _inputs(self, node: Node, *, exists: bool) -> Mapping[Name, Node]:
        own = {self._project.name_in_sql(node): node} if exists and node.has_columns else {}
        return {**self._binder.stand_ins.inputs(node), **own}

    def _render(self, node: Node, hook: Hook, *, exists: bool) -> Binding:
        """Beside `sql`, `unchecked` says that it is not quite what dbt will send."""
        key, compiler = (node.id, hook.code, exists), self._binder.compiler
        if key not in self._rendered:
            try:
                with swapped(compiler, "hides_secrets", True), swapped(compiler, "secrets_read", read := set[str]()):
                    inputs = self._inputs(node, exists=exists)
                    sql = self._binder.steps.render(node, inputs, hook.code, batched=True).strip()
                self._rendered[key] = Binding(sql=sql, unchecked=f"it reads the secret `{min(read)}`" if read else None)
            except Stop as stop:
                self._rendered[key] = stop.binding
        return self._rendered[key]

    def _before(self, node: Node) -> list[Needs]:
        """The statements of the project's own hooks that run before a node."""
        operations = self._operations
        first = operations[: operations.index(node)] if node in operations else operations
        first = [each for each in first if node.kind == "operation" or "on-run-end" not in each.tags]
        scripts = (self._render(each, hooks_of(each)[0], exists=True).sql or "" for each in first)
        return [needs for sql in scripts for needs in self._needs(sql)]

    @cached_property
    def _operations(self) -> list[Node]:
        project = self._project
        found = [node for node in project.nodes.values() if node.kind == "operation"]
        return sorted(found, key=lambda n: ("on-run-end" in n.tags, n.package == project.name, n.package, n.dbt.index))
