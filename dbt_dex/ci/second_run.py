"""Finds the incremental models that a second run changes, although nothing new has come in."""

from collections.abc import Iterator
from itertools import count

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.throwaway import copy_table
from dbt_dex.plugin_host.manager import hookimpl
from dbt_dex.rows.attribution import reason_in
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.comparison import Comparison, Side


class SecondRun:
    """A plugin, since it needs the connection of the runs. Each table is copied once, and then compared once."""

    def __init__(self) -> None:
        self.watched: set[str] = set()
        self._copies: dict[str, str] = {}
        self._serial = count()

    @hookimpl
    def dex_after_invoke(self, invocation: Invocation) -> Iterator[Finding]:
        project = invocation.project
        if not project or invocation.stopped or project.session.scope.measure is False:
            return
        built = [result.node for result in invocation.results if result.status == "success"]
        for node in (node for node in built if node.id in self.watched):
            try:
                if copy := self._copies.pop(node.relation_name, None):
                    yield from _compared(project, node, copy)
                else:
                    self._copies[node.relation_name] = copy_table(project, node, f"dex_first_run_{next(self._serial)}")
            except QueryError as error:
                self.watched.remove(node.id)
                subject = f"What a second run does to the {node.label}"
                yield Finding.unchecked("second_run", subject, f"{reason_in(error)}.", **project.locate(node))


def _compared(project: Project, node: Node, copy: str) -> Iterator[Finding]:
    database = project.database
    sides = [
        Side(f"select * from {name}", database.describe(f"select * from {name}")) for name in (copy, node.relation_name)
    ]
    origins = Origins(project, lambda each: each.compiled_code or project.bind(each).sql, database.stored_columns)
    found = Comparison(database, sides[0], sides[1], ignore=origins.reading_the_clock(node)).run()
    if found.moved:
        how = f"takes it from {found.rows_before:,} to {found.rows_after:,} rows"
        if not found.delta:
            columns = some([f"`{name}`" for name in found.columns])
            how = f"changes {columns} in {found.added:,} of its {found.rows_after:,} rows"
        message = f"A second run of the {node.label} {how}, although the review gave it no new input."
        fix = "Have its incremental filter take whole groups, and give it a `unique_key` that is never null."
        yield Finding(
            "incremental_diverges",
            "warning",
            message,
            fix,
            data={"rows": found.added + found.removed},
            **project.locate(node),
        )
