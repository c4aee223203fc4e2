"""Binds a microbatch model as dbt runs it: each input that has an `event_time` is a subquery over one batch."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.compiler import runs_in_batches
from dbt_dex.engine.binding.results import Binding, Bindings, Problem, Stop
from dbt_dex.engine.binding.steps import Steps
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name
from dbt_dex.sql.type_families import family


class Batches:
    def __init__(self, project: ProjectGraph, binder: Bindings, steps: Steps) -> None:
        self._project, self._binder, self._steps = project, binder, steps

    def bind(self, node: Node, unfiltered: str, inputs: Mapping[Name, Node]) -> tuple[str, tuple[Column, ...]]:
        """A select of all the model's rows, and its columns."""
        sql = self._steps.render(node, inputs, batched=True)
        if sql == unfiltered:
            return sql, self._steps.describe(node, sql, inputs)
        filtered = [parent for parent in self._project.parents(node) if self._is_filtered(parent, sql)]
        try:
            columns = self._steps.describe(node, sql, inputs)
        except Stop as stop:
            if not stop.binding.problem:
                raise
            self._steps.describe(node, unfiltered, inputs)  # A fault of its own is plainer without the filters.
            raise Stop(Binding(problem=_blamed_on_filter(stop.binding.problem, filtered))) from None
        if problem := next(filter(None, map(self._holds_no_time, filtered)), None):
            raise Stop(Binding(problem=problem))
        with suppress(Stop):  # The SQL may use the alias that dbt gives a subquery.
            return unfiltered, self._steps.describe(node, unfiltered, inputs)
        return sql, columns

    def config_problem(self, node: Node) -> Problem | None:
        """Why the adapter's strategy would refuse a bound model, once its table exists."""
        if not runs_in_batches(self._project, node):
            return None
        try:
            check = self._project.database.warehouse.microbatch_check
            self._steps.render(node, {self._project.name_in_sql(node): node}, check)
        except Stop as stop:
            # Any other error is about the arguments that only a run has.
            problem = stop.binding.problem
            if problem and problem.code == "compile_failed" and re.search(r"microbatch\W* \w", problem.message):
                named = re.search(r"unique_key|partition_by", problem.message)
                return Problem(problem.code, problem.message, name=named[0] if named else None)
        return self._holds_no_time(node)

    def _is_filtered(self, parent: Node, sql: str) -> bool:
        name = parent.relation_name or ".".join(self._project.name_in_sql(parent))
        return bool(parent.config.get("event_time")) and f"from {name} where ".lower() in sql.lower()

    def _holds_no_time(self, node: Node) -> Problem | None:
        """DuckDB compares a number with the text of a time until the first row comes."""
        name = str(node.config["event_time"]).strip('"`').lower()
        for column in self._binder.columns(node) or ():
            if column.name.lower() == name and family(column.type) in ("number", "float", "boolean"):
                message = f"the `event_time` of `{node.name}` is `{column.name}`, whose type is {column.type}"
                return Problem("bind_failed", message, "Make it a timestamp or a date.", column.name)
        return None


def _blamed_on_filter(problem: Problem, filtered: list[Node]) -> Problem:
    for parent in filtered:
        if problem.code == "unknown_column" and (problem.name or "").lower() in parent.config["event_time"].lower():
            message = f"dbt filters `{parent.name}` by its `event_time` for each batch, and {problem.message}"
            return replace(problem, message=message, fix=problem.fix or f"Correct the `event_time` of `{parent.name}`.")
    names = " and ".join(f"`{parent.name}`" for parent in filtered) or "an input"
    message = f"for each batch dbt puts a subquery in place of {names}, and then: {problem.message}"
    fix = "Select from it in a CTE, and use the CTE's name or alias. To read all its rows, add `.render()` to the call."
    return replace(problem, message=message, fix=fix)
