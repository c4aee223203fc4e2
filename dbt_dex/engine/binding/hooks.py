"""Renders the hooks of a node as dbt would, in its order, and says what stands in their way."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Column, Node
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.binding.binder import Binder
from dbt_dex.engine.binding.diagnosis import diagnose
from dbt_dex.engine.binding.grants import Grants
from dbt_dex.engine.binding.hook_scope import Scope
from dbt_dex.engine.binding.hook_statements import HookStatements
from dbt_dex.engine.binding.results import Binding, Problem, Stop
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.privacy import MASK
from dbt_dex.sql.effects import Effects, Name, read_effects
from dbt_dex.sql.needs import Needs
from dbt_dex.sql.statement_needs import needs_of
from dbt_dex.sql.tokens import Unreadable, dotted_name, tokenize

_BLOCK = re.compile(r"(?i)(declare|if|begin(?!\s*(transaction|work)?$))\b")
_OWN_RESULT = re.compile(r"""\bload_result\(\s*(name\s*=\s*)?['"]main['"]""")
_WORD = re.compile(r"\w+")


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


@dataclass(frozen=True)
class Stored:
    """What an earlier run left of the relations that a change reshapes. Hooks that run before them find that."""

    columns: Mapping[Node, Sequence[Column]]
    new: Collection[Node]


def hooks_of(node: Node) -> list[Hook]:
    """In the order in which they run."""
    if node.kind == "operation":
        return [Hook("on-run-end" if "on-run-end" in node.tags else "on-run-start", node.code, False)]
    if not (node.hooks and node.relation) or node.kind in ("source", "test"):
        return []
    before = [Hook("pre-hook", each.sql, each.transaction) for each in node.dbt.config.pre_hook]
    after = [Hook("post-hook", each.sql, each.transaction) for each in node.dbt.config.post_hook]
    return sorted(before, key=lambda h: h.in_transaction) + sorted(after, key=lambda h: not h.in_transaction)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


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

    def obstacles(self, node: Node, had: Mapping[Node, Sequence[Column]], new: Collection[Node]) -> list[Obstacle]:
        """Bind a node's hooks, given the columns that reshaped relations `had`, and the relations that are `new`."""
        stored = Stored(had, new)
        found = list(self._walk(node, [], stored))
        # Rendering the project's own hooks may ask the warehouse, so it waits until something is missing.
        if any(each.problem or "not exist" in (each.unchecked or "") for each in found):
            found = list(self._walk(node, self._before(node), stored))
        return list(dict.fromkeys(self._without_values(node, each) for each in found))

    def naming(self, relations: Collection[Node]) -> list[Node]:
        """The nodes whose hooks may name one of these, with or without `ref`."""
        names = {each.place.name.lower() for each in relations}
        nodes = [node for node in self._project.nodes.values() if hooks_of(node)] if names else []
        texts = {hook.code for node in nodes for hook in hooks_of(node)}
        naming = {code for code in texts if names & _words(self._binder.steps.faults.with_macros(code))}
        return [node for node in nodes if any(hook.code in naming for hook in hooks_of(node))]

    def fingerprints(self, node: Node) -> dict[Hook, str]:
        """For each hook, a text that changes when it does, or a macro or a var that it uses."""
        variables = {**self._project.vars, **(self._project.vars.get(self._project.name) or {})}
        texts = {hook: self._binder.steps.faults.with_macros(hook.code) for hook in hooks_of(node)}
        return {
            hook: repr([hook, text, [variables.get(name) for name in re.findall(r"""var\(\s*['"](\w+)""", text)]])
            for hook, text in texts.items()
        }

    def _walk(self, node: Node, earlier: list[Needs], stored: Stored) -> Iterator[Obstacle]:
        """Once as a later run has it, and once as a first run or a full refresh does if that differs."""
        hooks, seen = hooks_of(node), set[tuple[Hook, str | None]]()
        absent = self._absent(node, stored)
        for exists in (True, False) if absent or node.materialized == "incremental" else (True,):
            scope = Scope(node, self._inputs(node, exists=True))
            for needs in earlier:
                scope.follow(needs, self._dialect)
            for hook in hooks:
                rendered = self._render(node, hook, exists=exists, absent=() if exists else absent)
                first_run = absent and not exists and hook.kind != "post-hook"
                repeated = (hook, rendered.sql) in seen and not first_run
                seen.add((hook, rendered.sql))
                if late := self._known_only_later(hook):
                    rendered = Binding(sql=rendered.sql, unchecked=late)
                if late or not rendered.sql:
                    reason = rendered.unchecked or (rendered.problem and rendered.problem.message)
                    yield from [Obstacle(hook, "", None, reason.rstrip(".!"))] if reason else []
                for needs in self._needs(rendered.sql) if rendered.sql else ():
                    if repeated:
                        found = None
                    elif first_run and hook.kind == "on-run-start":
                        found = self._before_any_build(needs, scope, absent, stored) or self._check(needs, scope, hook)
                    elif first_run:
                        found = self._before_first_build(needs, scope, hook)
                    else:
                        found = self._check(needs, scope, hook)
                        found = self._against_stored(found, needs, scope, hook, stored) if exists else found
                    scope.follow(needs, self._dialect)
                    if found and rendered.unchecked:
                        found = Binding(unchecked=rendered.unchecked)
                    yield from [Obstacle(hook, needs.sql, found.problem, found.unchecked)] if found else []
                    if found and found.problem:
                        return

    def _absent(self, node: Node, stored: Stored) -> list[Node]:
        """The relations that a node's hooks may find missing on the next run."""
        if node.kind != "operation" or "on-run-end" in node.tags:
            return [node] if node in stored.new else []
        named = self._named(self._render(node, hooks_of(node)[0], exists=True).sql or "")
        database = self._project.database
        absent = [each for each in named if each in stored.new or not database.stored_columns(each)]
        return [] if absent and database.why_unreachable() else absent

    def _named(self, sql: str) -> list[Node]:
        """The relations of the project that SQL names with their schema."""
        try:
            tokens = tokenize(sql, self._dialect, jinja=False)
        except Unreadable:
            return []
        names = (dotted_name(tokens, at, self._dialect)[0] for at in range(len(tokens)))
        nodes = (self._binder.macro_reads.node_at(name) for name in names if name[1:])
        return list(dict.fromkeys(node for node in nodes if node and node.kind != "source"))

    def _known_only_later(self, hook: Hook) -> str | None:
        if hook.code == "{{ dbt_dex.after_run(results) }}":
            return None  # Ours, which only logs.
        text = self._project.macro_calls.with_own_macros(hook.code)
        if hook.kind == "post-hook" and _OWN_RESULT.search(text):
            return "it reads `load_result('main')`, which only the run provides"
        if hook.kind == "on-run-end" and re.search(r"\bin\s+results\b|\bresults\s*[\[|]", text):
            return None if re.search(r"\bset\s+results\b", text) else "it reads `results`, which only the run provides"
        return None

    def _without_values(self, node: Node, found: Obstacle) -> Obstacle:
        """A macro may have put a row's value into the SQL. So mask each word of that which the project lacks."""
        project, code = self._project, found.hook.code
        if not (found.sql and project.macro_calls.may_query(code)):
            return found
        relations = [each for each in (node, *project.parents(node)) if each.has_columns]
        names = [(each.relation_name, self._binder.columns(each)) for each in relations]
        said = f"{self._binder.steps.faults.with_macros(code)} {project.vars} {node.place} {names}"
        unsaid = _words(found.sql) - _words(said)

        def masked(text: str) -> str:
            return _WORD.sub(lambda word: MASK if word[0].lower() in unsaid else word[0], text)

        if not (problem := found.problem):
            return replace(found, unchecked=masked(found.unchecked or ""))
        name, fix = (None, None) if _words(problem.name or "") & unsaid else (problem.name, problem.fix)
        return replace(found, problem=Problem(problem.code, masked(problem.message), fix and masked(fix), name))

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

    def _before_any_build(self, needs: Needs, scope: Scope, absent: list[Node], stored: Stored) -> Binding | None:
        """An `on-run-start` hook runs before dbt has built anything."""
        read = self._named(" ".join([*needs.selects, *(f"{a.target} {a.source}" for a in needs.assignments)]))
        made = {name[-1] for name in scope.tables}
        for node in (node for node in read if node in absent and node.place.name.lower() not in made):
            unbuilt = not (self._project.database.stored_columns(node) or scope.may_have_changed(node.place.name))
            message = f"it runs first, and the {node.label} does not exist"
            if node in stored.new and unbuilt and not self._project.macro_calls.may_query(scope.node.code):
                fix = f"Put it inside `{{% if load_relation({node.call}) %}}`, or make it an `on-run-end` hook."
                return Binding(problem=Problem("bind_failed", f"{message} before its first build", fix))
            return Binding(unchecked=f"{message} wherever it has not been built")
        return None

    def _against_stored(
        self, planned: Binding | None, needs: Needs, scope: Scope, hook: Hook, stored: Stored
    ) -> Binding | None:
        """On the next run a hook that precedes a table finds its old columns, and only after that the planned ones."""
        database = self._project.database
        early = {"pre-hook": [scope.node], "on-run-start": self._named(needs.sql)}.get(hook.kind, [])
        had = {node: stored.columns[node] for node in early if node in stored.columns}
        if not had or not database.warehouse.exact_types or (planned and not planned.problem):
            return planned
        tables: dict[Name, str] = {}
        for node, columns in had.items():
            nulls = (f"{database.warehouse.typed_null(each.type)} as {database.quote(each.name)}" for each in columns)
            name = self._project.name_in_sql(node)
            tables |= dict.fromkeys((name, name[-2:]), f"(select {', '.join(nulls)})")
        old = self._check(needs, replace(scope, tables=tables | scope.tables), hook)
        if planned and planned.problem and not (old and old.problem):
            return Binding(unchecked=f"it fits the stored table, but once that is rebuilt {planned.problem.message}")
        if old and old.problem and not planned:
            message = f"it runs before the table gets its new columns, and {old.problem.message}"
            return Binding(problem=replace(old.problem, message=message, fix="Change the hook after the next run."))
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

    def _render(self, node: Node, hook: Hook, *, exists: bool, absent: Collection[Node] = ()) -> Binding:
        """Beside `sql`, `unchecked` says that it is not quite what dbt will send."""
        key, compiler = (node.id, hook.code, exists), self._binder.compiler
        if key not in self._rendered:
            try:
                with swapped(compiler, "hides_secrets", True), swapped(compiler, "secrets_read", read := set[str]()):
                    inputs = {k: v for k, v in self._inputs(node, exists=exists).items() if v not in absent}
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
