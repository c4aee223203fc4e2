"""Turns a warehouse's error about a node into a cause and a fix, or into the reason that it is unchecked."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from dbt_dex.base.errors import Unreachable
from dbt_dex.base.findings import did_you_mean, some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.binding.compiler import Compiler
from dbt_dex.engine.binding.diagnosis import Diagnosis, diagnose
from dbt_dex.engine.binding.results import Binding, Bindings, Problem, Stop
from dbt_dex.engine.binding.surroundings import UNREAD, Surroundings
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name
from dbt_dex.sql.positions import source_line
from dbt_dex.sql.queries import subqueries_on

_BINDING_CODES = {"unknown_column": "unknown_column", "ambiguous_column": "ambiguous_column"}
_UNEVEN_BRANCHES = re.compile(
    r"(?i)(?:set operations?|union|intersect|except)\b.*\b(?:number of (?:\w+ )?(?:columns|fields)|column count)"
)
_SET_OPERATOR = re.compile(r"(?i)\s*(?:union|intersect|except)\b")
ADDS_A_COLUMN = re.compile(r"(?is)\balter\b.*\b(?:add|rename)\b")


def mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text))


def missing_objects(found: Diagnosis, sql: str) -> list[str]:
    """The table or function that an error misses. Where it misses a schema, also what the SQL wants from there."""
    if not found.name or found.kind not in ("unknown_relation", "unknown_function"):
        return []
    return [found.name, *re.findall(rf'(?i)(?<!\w){re.escape(found.name)}["`]?\.["`]?(\w+)["`]?\s*\(', sql)]


class Faults:
    def __init__(self, project: ProjectGraph, binder: Bindings, compiler: Compiler, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self._project, self._binder, self._compiler, self._database = project, binder, compiler, project.database

    def explain(
        self, node: Node, sql: str, inputs: Mapping[Name, Node], error: str, lines_before: int, *, of_hook: bool
    ) -> Binding:
        found = diagnose(error)
        if "syntax error" not in error.lower() and (
            reason := self.blind_spot(node) or (None if of_hook else self._set_up_by(node, sql, found))
        ):
            return Binding(unchecked=reason)
        if found.kind == "unknown_relation" and found.name and self._sees_by_bare_name(node, sql, found.name):
            return Binding(
                unchecked=f"it reads `{found.name}` without `ref` or a schema, which only its own view can do"
            )
        if self._compiler.asked_warehouse and (reason := self.blind_spot(node)):
            return Binding(unchecked=reason)
        if reason := None if of_hook else self._only_as_built(node, inputs, error, found):
            return Binding(unchecked=reason)
        compiled_line = found.line - lines_before if found.line and found.line > lines_before else None
        compiled_line = compiled_line if self._database.rewriting.keeps_lines(sql) else None
        text = "" if of_hook else self.own_text(node)
        line = source_line(text, sql, compiled_line, found.name) if text else None
        message, fix = found.headline, did_you_mean(found.name, found.suggested) if found.name else None
        if found.kind == "unknown_column" and found.name:
            readable = [
                *inputs.values(),
                *(parent for parent in self._project.parents(node) if parent.kind == "source"),
            ]
            names = [column.name for parent in readable for column in self._binder.columns(parent) or ()]
            names += re.findall(r"(?i)\bas\s+(\w+)\s*(?:,|\n|from\b)", sql)
            others = [name for name in names if name.lower() != found.name.lower()]
            message, fix = f"there is no column `{found.name}`", did_you_mean(found.name, others) or fix
        elif found.kind == "ambiguous_column":
            message = f"more than one table has a column `{found.name}`"
            fix = "Put its table's name in front of it."
        elif _UNEVEN_BRANCHES.search(message):
            line = line or next((at for at, row in enumerate(text.splitlines(), 1) if _SET_OPERATOR.match(row)), None)
            counts = [f"`{each.name}` has {len(self._binder.columns(each) or ())}" for each in inputs.values()]
            fix = "Give each branch the same columns, in the same order."
            fix += f" Of its inputs, {some(counts)}." if counts else ""
        return Binding(problem=Problem(_BINDING_CODES.get(found.kind, "bind_failed"), message, fix, found.name, line))

    def blind_spot(self, node: Node) -> str | None:
        """Why a failure here may be no fault of the node: something that it reads is unknown."""
        if reason := self._database.why_unreachable():
            return reason
        for parent in self._project.parents(node):
            if parent.has_columns and self._binder.columns(parent) is None:
                binding = self._binder.bind(parent)
                cause = f" ({binding.problem.message.rstrip('.!')})" if binding.problem else ""
                return binding.unchecked or f"it reads the {parent.label}, which does not build{cause}"
            if node.kind == "unit_test" and (reason := self.blind_spot(parent)):
                return reason
        return None

    def _only_as_built(self, node: Node, inputs: Mapping[Name, Node], error: str, found: Diagnosis) -> str | None:
        """Why the select may fail in our query, and not in dbt's statement."""
        warehouse, name = self._database.warehouse, found.name or ""
        if (code := self._surroundings.own_materialization(node)) and (
            "syntax" in error.lower() or (name and mentions(self.with_macros(code), name) and "_" in name)
        ):
            return f"the materialization `{node.materialized}` may rewrite its SQL"
        if inputs and (hidden := next((each for each in warehouse.hidden_columns if each in error), None)):
            return f"only a stored table has `{hidden}`"
        if node.materialized in UNREAD and warehouse.filter_wanted(error):
            return "what it reads can be read only with a filter"
        return None

    def _sees_by_bare_name(self, node: Node, sql: str, name: str) -> bool:
        """DuckDB looks for a view's tables in the view's schema too. A query of ours has no such schema."""
        bare = re.search(rf'(?i)(?<![\w."])"?{re.escape(name)}"?(?![\w."])', sql)
        if not (
            self._database.warehouse.views_see_own_schema and node.materialized == "view" and bare and node.relation
        ):
            return False
        parts = (node.dbt.database, node.dbt.schema, name)
        return name.lower() != node.relation.name and bool(
            self._database.columns_of(".".join(map(self._database.quote, parts)))
        )

    def _set_up_by(self, node: Node, sql: str, found: Diagnosis) -> str | None:
        """A run may create a function, a table or a column before the node needs it; a plan cannot."""
        parents = self._project.parents(node)
        # A unit test runs its model's SQL, and an ephemeral model's runs in its readers.
        readers = self._project.children(node) if node.materialized == "ephemeral" else [node]
        own, headed = self._surroundings.header(node), parents[:1] if node.kind == "unit_test" else readers
        header = " ".join(str(each.config.get("sql_header") or "") for each in headed if not (own and each is node))
        if found.name and found.kind in ("unknown_column", "unknown_variable"):
            earlier = header if found.kind == "unknown_column" else self.with_macros(" ".join([header, *node.hooks]))
            declared = own and node.materialized != "view" and found.name.lower() in own.variables
            if declared or mentions(earlier, found.name.lstrip("$")):
                return f"`{found.name}` may be a variable, which its header or a hook sets"
        if found.kind == "unknown_column" and found.name:
            hooks = (hook for parent in parents if parent.kind != "source" for hook in parent.hooks)
            adding = [text for text in map(self.with_macros, hooks) if ADDS_A_COLUMN.search(text)]
            added = mentions(" ".join(adding), found.name)
            return f"`{found.name}` does not exist yet, and a parent's hook may add it" if added else None
        startup = [other.code for other in self._project.nodes.values() if other.kind in ("operation", "function")]
        startup += [other.place.name for other in parents if other.kind == "function"]
        text = self.with_macros(" ".join([*startup, *node.hooks, header]))
        name = next((name for name in missing_objects(found, sql) if mentions(text, name)), None)
        return f"`{name}` does not exist yet, and a hook, header or function may create it" if name else None

    def with_macros(self, text: str) -> str:
        """Jinja, and the code of the project's macros that it may call."""
        calls = self._project.macro_calls
        return " ".join([text, *(calls.code[key] for key in calls.mentioned(text) if key not in calls.built_in)])

    def placed(self, node: Node, stop: Stop) -> Stop:
        """The same, on the line of the node's file that has the problem's name."""
        if not (problem := stop.binding.problem):
            return stop
        return Stop(Binding(problem=replace(problem, line=source_line(self.own_text(node), None, None, problem.name))))

    def own_text(self, node: Node) -> str:
        own_sql_file = node.package == self._project.name and node.path.endswith(".sql")
        return self._project.read(node.path) if own_sql_file else ""

    def missing_from_this(self, node: Node, sql: str, problem: Problem) -> Problem | None:
        """A subquery takes a column that its table lacks from the outer query, and the error is then about that."""
        if problem.code != "unknown_column" and "aggregate" not in problem.message.lower():
            return None
        for subquery in subqueries_on(sql, self._project.name_in_sql(node), self._database.warehouse.dialect):
            with suppress(Unreachable):
                found = self._binder.probe_select(node, subquery)
                if not (found and found.code == "unknown_column" and found.name):
                    continue
                if problem.code == "unknown_column" and problem.name != found.name:
                    continue
                names = [column.name for column in self._binder.columns(node) or ()]
                alias = re.search(rf"(?i)\b{re.escape(found.name)}\s+as\s+(\w+)", sql)
                fix = f"The model selects it as `{alias[1]}`." if alias else did_you_mean(found.name, names)
                message = f"`{{{{ this }}}}` has no column `{found.name}`"
                return Problem(found.code, message, fix or "Add it to the select list.", found.name, problem.line)
        return None
